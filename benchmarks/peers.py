"""What Tailrace is held against, and how each is tuned."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tailrace.testing import sandbox
from tailrace.testing.sandbox.connect import connect_classpath
from tailrace.testing.sandbox.java import classpath
from tests.support.java_plugins import compiled_plugin

_CONNECT_VERSION = "4.0.0"
_CONVERTER = "org.apache.kafka.connect.storage.Converter"

# Read-committed is what Tailrace always does, and it keeps the timed backlog hidden.
_CONSUMER = {
    "isolation.level": "read_committed",
    "max.poll.records": "5000",
    "receive.buffer.bytes": "-1",
}
_WORKER = {
    "offset.flush.timeout.ms": "60000",
    "producer.batch.size": "524288",
    "producer.linger.ms": "50",
    "producer.send.buffer.bytes": "-1",
    **{f"consumer.{key}": value for key, value in _CONSUMER.items()},
}


@dataclass(frozen=True)
class Peer:
    """A Java connector. One without `jars` comes as a plugin folder.

    `converter` is the source of a converter class that is compiled to go with it.
    """

    name: str
    jars: tuple[str, ...] = ()
    converter: Path | None = None
    heap_gb: int = 2
    jvm_flags: tuple[str, ...] = ()
    distributed: bool = False
    worker_keys: Mapping[str, str] = field(default_factory=dict)
    connector_keys: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CopyLoop:
    """`flags` are those of franz/main.go."""

    flags: Mapping[str, object]
    name: str = "franz-go 1.22.3 loop"


@dataclass(frozen=True)
class Script:
    """A side that is no worker. Its job's `runs` time it."""

    name: str


def mirror_maker(codec: str, tuning: Mapping[str, object]) -> Peer:
    """`tuning` holds `producer.` and `consumer.` keys."""
    keys = {
        **{f"consumer.{key}": value for key, value in _CONSUMER.items()},
        "producer.compression.type": codec,
        # Connect's default is one request at a time. Idempotence keeps five in order.
        "producer.enable.idempotence": "true",
        "producer.max.in.flight.requests.per.connection": "5",
        **{key: str(value) for key, value in tuning.items()},
    }
    return Peer(
        "MirrorMaker 2 4.0.0",
        jars=("org.apache.kafka:connect-mirror:4.0.0",),
        worker_keys={key: value for key, value in keys.items() if key.startswith("producer.")},
        connector_keys={
            "offset-syncs.topic.replication.factor": "1",
            "offset.lag.max": "10000",
            **{
                f"source.{key}": value for key, value in keys.items() if key.startswith("consumer.")
            },
        },
    )


def roomy_mirror_maker(codec: str, tuning: Mapping[str, object]) -> Peer:
    """For jobs that keep many bytes under way."""
    room = {"producer.buffer.memory": 256 << 20, "producer.max.request.size": 16 << 20}
    # In G1's usual regions, each large buffer would take its slow path.
    flags = ("-XX:G1HeapRegionSize=16m",)
    return replace(mirror_maker(codec, room | dict(tuning)), heap_gb=3, jvm_flags=flags)


def prompt_mirror_maker(codec: str, exactly_once: bool) -> Peer:
    """Tuned for delay."""
    peer = mirror_maker(
        codec,
        {
            "producer.batch.size": 64 << 10,
            # A commit ends the wait, so lingering only gathers a poll into one request.
            "producer.linger.ms": 5 if exactly_once else 0,
            "producer.retry.backoff.ms": 1,
        },
    )
    peer = replace(peer, jvm_flags=("-XX:MaxGCPauseMillis=10",))
    if not exactly_once:
        return replace(peer, name=f"{peer.name}, at least once")
    return replace(
        peer,
        name=f"{peer.name}, exactly once",
        distributed=True,
        worker_keys={**peer.worker_keys, "exactly.once.source.support": "enabled"},
        connector_keys={
            **peer.connector_keys,
            "exactly.once.support": "required",
            "transaction.boundary": "poll",
        },
    )


# After a flush that outlasts the interval, a sink polls once and flushes again. With thousands
# of files a flush, it gets on only if that one poll is large.
_LARGE_POLLS = {
    "consumer.max.poll.records": "1000000",
    "consumer.max.partition.fetch.bytes": str(16 << 20),
}

AIVEN = Peer("Aiven S3 sink", heap_gb=6)
AIVEN_LARGE_POLLS = replace(AIVEN, worker_keys=_LARGE_POLLS)

ICEBERG = Peer(
    "Iceberg sink 1.12.0",
    jars=(
        "org.apache.iceberg:iceberg-kafka-connect:1.12.0",
        "org.apache.iceberg:iceberg-parquet:1.12.0",
        "org.apache.iceberg:iceberg-orc:1.12.0",
        "org.apache.iceberg:iceberg-aws:1.12.0",
        "org.apache.iceberg:iceberg-aws-bundle:1.12.0",
        # What Iceberg asks for. The resolver would settle on an older one.
        "org.apache.avro:avro:1.12.2",
        "org.apache.hadoop:hadoop-client-api:3.4.1",
        "org.apache.hadoop:hadoop-client-runtime:3.4.1",
        "org.xerial:sqlite-jdbc:3.46.1.0",
    ),
    # This flushes nothing here. It is how often an idle task answers the coordinator.
    worker_keys={"offset.flush.interval.ms": "100"},
)
ICEBERG_AVRO = replace(
    ICEBERG,
    converter=Path(__file__).with_name("FramedAvroConverter.java"),
    connector_keys={"value.converter": "FramedAvroConverter"},
)
# Each task keeps a Parquet writer open for every partition of the table.
ICEBERG_MANY_FILES = replace(
    ICEBERG, heap_gb=12, worker_keys={**ICEBERG.worker_keys, **_LARGE_POLLS}
)


class ConnectWorker(sandbox.ConnectWorker):
    def __init__(
        self,
        bootstrap: str,
        group: str,
        properties: Mapping[str, object],
        peer: Peer,
        plugin: Path | None,
    ) -> None:
        if peer.jars:
            jars = [Path(jar) for jar in classpath(*peer.jars).split(os.pathsep)]
        else:
            jars = list(plugin.rglob("*.jar")) if plugin else []
        if peer.converter:
            libraries = [connect_classpath(_CONNECT_VERSION), *map(str, jars)]
            jars.append(compiled_plugin(peer.converter, _CONVERTER, os.pathsep.join(libraries)))
        settings = {**_WORKER, **properties, **peer.worker_keys}
        flags = (f"-Xmx{peer.heap_gb}g", "-XX:+UseG1GC", *peer.jvm_flags)
        super().__init__(
            bootstrap, settings, jars, flags, _CONNECT_VERSION, group if peer.distributed else None
        )
