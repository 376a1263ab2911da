"""The six jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.backlog import Shape
from benchmarks.outputs import IcebergTable, JsonLines, MirroredTopic, Output, RawLines
from benchmarks.peers import AIVEN, ICEBERG, Peer, mirror_maker
from benchmarks.rig import Rig

_LZ4 = Shape("lz4", batch_bytes=64 << 10)
_PLAIN = Shape("none", batch_bytes=16 << 10)
_PAIRS = Shape("lz4", batch_bytes=64 << 10, batch_records=2)


@dataclass(frozen=True)
class Job:
    """`peer_share` is the part of `records` that a peer gets if all would take it minutes."""

    name: str
    shape: Shape
    output: Callable[[Rig, str], Output]
    peer: Peer
    records: int
    peer_share: float = 1


def _mirror(name: str, shape: Shape, records: int) -> Job:
    output = partial(MirroredTopic, codec=shape.codec)
    return Job(name, shape, output, mirror_maker(shape.codec), records)


JOBS = {
    job.name: job
    for job in (
        _mirror("mirror-lz4", _LZ4, 10_000_000),
        _mirror("mirror-plain", _PLAIN, 6_000_000),
        _mirror("mirror-small", _PAIRS, 5_000_000),
        Job("s3-jsonl", _LZ4, JsonLines, AIVEN, 8_000_000, peer_share=1 / 8),
        Job("s3-raw", _LZ4, RawLines, AIVEN, 7_000_000),
        Job("iceberg", _LZ4, IcebergTable, ICEBERG, 5_000_000),
    )
}
