"""The jobs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import encodings
from benchmarks.backlog import Shape
from benchmarks.outputs import IcebergTable, JsonLines, MirroredTopic, Output, RawLines
from benchmarks.peers import AIVEN, ICEBERG, Peer, mirror_maker
from benchmarks.rig import Rig

_LZ4 = Shape("lz4", batch_bytes=64 << 10)
_PLAIN = Shape("none", batch_bytes=16 << 10)
_PAIRS = Shape("lz4", batch_bytes=64 << 10, batch_records=2)


@dataclass(frozen=True)
class Job:
    """`peer_share` is the part of `records` that a peer gets if all would take it minutes.

    A job with no peer is held against Tailrace's own rate on the job that `baseline` names.
    """

    name: str
    shape: Shape
    output: Callable[[Rig, str], Output]
    peer: Peer | None
    records: int
    peer_share: float = 1
    baseline: str | None = None


def _mirror(name: str, shape: Shape, records: int) -> Job:
    output = partial(MirroredTopic, codec=shape.codec)
    return Job(name, shape, output, mirror_maker(shape.codec), records)


def _variants(plain: Job, prefix: str) -> list[Job]:
    """Confluent's converters are not on Maven Central, so their formats have no peer."""
    return [
        replace(
            plain,
            name=f"{prefix}-{suffix}",
            shape=replace(plain.shape, encoding=encoding),
            peer=plain.peer if has_peer else None,
            peer_share=plain.peer_share / 2,
            baseline=plain.name,
        )
        for suffix, encoding, has_peer in (
            ("envelopes", encodings.ENVELOPES, True),
            ("avro", encodings.AVRO, False),
            ("protobuf", encodings.PROTOBUF, False),
            ("transforms", encodings.TRANSFORMED, True),
            ("bad", encodings.SOME_BAD, True),
        )
    ]


_JSONL = Job("s3-jsonl", _LZ4, JsonLines, AIVEN, 8_000_000, peer_share=1 / 8)
_ICEBERG = Job("iceberg", _LZ4, IcebergTable, ICEBERG, 5_000_000)

JOBS = {
    job.name: job
    for job in (
        _mirror("mirror-lz4", _LZ4, 10_000_000),
        _mirror("mirror-plain", _PLAIN, 6_000_000),
        _mirror("mirror-small", _PAIRS, 5_000_000),
        _JSONL,
        Job("s3-raw", _LZ4, RawLines, AIVEN, 7_000_000),
        _ICEBERG,
        *_variants(_JSONL, "s3"),
        *_variants(_ICEBERG, "iceberg"),
    )
}
