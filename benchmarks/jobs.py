"""The jobs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import encodings, files, tables
from benchmarks.backlog import Shape
from benchmarks.buckets import GcsBucket
from benchmarks.files import Files
from benchmarks.mirrored import MirroredTopics, Route
from benchmarks.outputs import Output
from benchmarks.peers import (
    AIVEN,
    AIVEN_LARGE_POLLS,
    ICEBERG,
    ICEBERG_AVRO,
    ICEBERG_MANY_FILES,
    CopyLoop,
    Peer,
    Script,
    mirror_maker,
    prompt_mirror_maker,
    roomy_mirror_maker,
)
from benchmarks.rig import Listener, Rig

TAILRACE = "tailrace"
PEER = "peer"
AT_LEAST_ONCE = "at-least-once"
FRANZ = "franz"
DRIVER = "driver"
SIDES = (PEER, AT_LEAST_ONCE, FRANZ, DRIVER, TAILRACE)

_LZ4 = Shape("lz4", batch_bytes=64 << 10)
_PLAIN = Shape("none", batch_bytes=16 << 10)
_PAIRS = Shape("lz4", batch_bytes=64 << 10, batch_records=2)
_DIRECT = Route()
_FAR_FETCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Options:
    records: int | None
    scale: float
    interval_ms: int
    aiven: Path | None


@dataclass(frozen=True)
class Job:
    """`peer_share` is the part of `records` that a peer gets if all would take it minutes.

    A job with no peer is held against Tailrace's own rate on the job that `baseline` names.
    One with a `steady_rate` has no backlog: it is fed so many records a second.
    One that `restores` times the way back from its output.
    One that `commits` makes as many commits as it has `records`, with no worker.
    One that `idles` runs as many connectors as it has `records`, on topics that stay empty.
    A side that is in `runs` is measured by that function, which gives a `Run`.
    """

    name: str
    shape: Shape
    output: Callable[[Rig, str], Output]
    peers: Mapping[str, Peer | CopyLoop | Script]
    records: int
    peer_share: float = 1
    baseline: str | None = None
    steady_rate: int = 0
    warm_up_share: float = 0.3
    restores: bool = False
    commits: bool = False
    idles: bool = False
    runs: Mapping[str, Callable[[Rig, "Job", str, Options], Any]] = field(default_factory=dict)


def _mirror(
    name: str,
    shape: Shape,
    records: int,
    peer_share: float = 1,
    route: Route = _DIRECT,
    peer: Peer | None = None,
    loop_flags: Mapping[str, int] | None = None,
) -> Job:
    peers = {
        PEER: peer or mirror_maker(shape.codec, {}),
        FRANZ: CopyLoop({"linger": "50ms", **(loop_flags or {})}),
    }
    output = partial(MirroredTopics, shape=shape, route=route)
    return Job(f"mirror-{name}", shape, output, peers, records, peer_share)


_MIRRORS = (
    _mirror("lz4", _LZ4, 10_000_000, 0.8),
    _mirror("plain", _PLAIN, 7_000_000),
    _mirror("small", _PAIRS, 5_000_000),
    _mirror(
        "wide",
        replace(_LZ4, topics=100, partitions=20),
        8_000_000,
        0.75,
        peer=roomy_mirror_maker("lz4", {}),
    ),
    _mirror("100b", replace(_LZ4, value_bytes=100), 22_000_000, 0.45),
    _mirror(
        "500k",
        replace(_LZ4, value_bytes=500_000),
        8_000,
        0.6,
        peer=roomy_mirror_maker(
            "lz4", {"consumer.max.partition.fetch.bytes": 4 << 20, "consumer.max.poll.records": 50}
        ),
        loop_flags={"partition-fetch-bytes": 4 << 20},
    ),
    _mirror("zstd", replace(_LZ4, codec="zstd"), 9_000_000, 0.55),
    _mirror("transactional", replace(_LZ4, transactional=True), 10_000_000, 0.7),
    _mirror("tls", _LZ4, 8_000_000, 0.8, Route(Listener.TLS, Listener.TLS)),
    _mirror(
        "delay",
        _LZ4,
        8_000_000,
        0.8,
        Route(source=Listener.FAR),
        roomy_mirror_maker("lz4", {"consumer.max.partition.fetch.bytes": _FAR_FETCH_BYTES}),
        {"partition-fetch-bytes": _FAR_FETCH_BYTES // 2},
    ),
    _mirror(
        "delay-target",
        _LZ4,
        8_000_000,
        0.8,
        Route(target=Listener.FAR),
        roomy_mirror_maker("lz4", {}),
        {"buffered-records": 500_000},
    ),
    _mirror("transforms", _LZ4, 6_000_000, 0.8, Route(transformed=True)),
    replace(
        _mirror("latency", _LZ4, 150_000),
        peers={
            PEER: prompt_mirror_maker("lz4", exactly_once=True),
            AT_LEAST_ONCE: prompt_mirror_maker("lz4", exactly_once=False),
            FRANZ: CopyLoop({"linger": "0"}),
        },
        steady_rate=10_000,
    ),
)


def _variants(plain: Job, prefix: str, avro_peers: Mapping[str, Peer]) -> list[Job]:
    """Confluent's converters are not on Maven Central, so their formats mostly have no peer."""
    return [
        replace(
            plain,
            name=f"{prefix}-{suffix}",
            shape=replace(plain.shape, encoding=encoding),
            peers=peers,
            peer_share=plain.peer_share * share,
            baseline=plain.name,
        )
        for suffix, encoding, peers, share in (
            ("envelopes", encodings.ENVELOPES, plain.peers, 1 / 2),
            ("avro", encodings.AVRO, avro_peers, 1),
            ("protobuf", encodings.PROTOBUF, {}, 1),
            ("transforms", encodings.TRANSFORMED, plain.peers, 1 / 2),
            ("bad", encodings.SOME_BAD, plain.peers, 1 / 2),
        )
    ]


def _files(layout: files.Layout) -> Callable[[Rig, str], Output]:
    return partial(Files, layout=layout)


_JSONL = Job("s3-jsonl", _LZ4, _files(files.JSONL), {PEER: AIVEN}, 8_000_000, peer_share=1 / 8)
_ICEBERG = Job("iceberg", _LZ4, tables.IcebergTable, {PEER: ICEBERG}, 5_000_000)
_TABLES = (
    Job(
        "iceberg-wide",
        replace(_LZ4, encoding=encodings.WIDE, pool=8000),
        tables.IcebergTable,
        {PEER: ICEBERG},
        2_000_000,
        peer_share=0.4,
    ),
    Job(
        "iceberg-tables",
        replace(_LZ4, encoding=encodings.ROUTED),
        tables.RoutedTables,
        {PEER: replace(ICEBERG, heap_gb=3)},
        10_000_000,
        peer_share=0.4,
    ),
    Job(
        "iceberg-partitions",
        _LZ4,
        tables.PartitionedTable,
        {PEER: ICEBERG_MANY_FILES},
        3_000_000,
        peer_share=1 / 3,
    ),
    Job(
        "iceberg-upsert",
        replace(_LZ4, ids=tables.UPSERTED_ROWS),
        tables.UpsertedTable,
        {PEER: ICEBERG},
        5_000_000,
    ),
    Job("commits", _LZ4, tables.IcebergTable, {}, 1000, commits=True),
)


def _without_peer(name: str, output: Callable[[Rig, str], Output], records: int) -> Job:
    return Job(f"files-{name}", _LZ4, output, {}, records, baseline=_JSONL.name)


def _keyed(name: str, output: Callable[[Rig, str], Output]) -> Job:
    """The time goes into uploads, so the warm-up meets only some of the keys."""
    shape = replace(_LZ4, keys=files.KEYS_PER_PARTITION)
    peers = {PEER: AIVEN_LARGE_POLLS}
    return Job(f"files-{name}", shape, output, peers, 200_000, warm_up_share=0.005)


_BACKUP = _without_peer("backup", _files(files.BACKUP), 3_000_000)
_FILES = (
    Job("files-csv", _LZ4, _files(files.CSV), {PEER: AIVEN}, 7_500_000, peer_share=1 / 3),
    Job("files-json", _LZ4, _files(files.JSON_ARRAY), {PEER: AIVEN}, 3_000_000, peer_share=1 / 6),
    _without_peer("parquet", _files(files.PARQUET), 3_000_000),
    _without_peer("avro", _files(files.AVRO), 3_000_000),
    _without_peer("gcs", partial(Files, layout=files.JSONL, store=GcsBucket), 3_000_000),
    _BACKUP,
    replace(_BACKUP, name="files-restore", baseline=_BACKUP.name, restores=True),
    _keyed("keys", _files(files.BY_KEY)),
    _keyed("latest", files.LatestFiles),
    Job(
        "files-hours",
        replace(_LZ4, hours=files.HOURS_PER_PARTITION),
        _files(files.BY_HOUR),
        {PEER: AIVEN_LARGE_POLLS},
        1_000_000,
        peer_share=1 / 2,
    ),
)

JOBS = {
    job.name: job
    for job in (
        *_MIRRORS,
        _JSONL,
        Job("s3-raw", _LZ4, _files(files.RAW), {PEER: AIVEN}, 7_000_000),
        _ICEBERG,
        *_variants(_JSONL, "s3", {}),
        *_variants(_ICEBERG, "iceberg", {PEER: ICEBERG_AVRO}),
        *_TABLES,
        *_FILES,
        replace(_MIRRORS[0], name="idle", peers={}, records=200, idles=True),
    )
}
