"""The Java connectors, in a standalone Kafka Connect worker that is tuned for throughput."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.testing import sandbox
from tailrace.testing.sandbox.java import classpath

_CONNECT_VERSION = "4.0.0"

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
    """A peer without `jars` comes as a plugin folder."""

    name: str
    jars: tuple[str, ...] = ()
    heap_gb: int = 2
    worker_keys: Mapping[str, str] = field(default_factory=dict)
    connector_keys: Mapping[str, str] = field(default_factory=dict)


def mirror_maker(codec: str) -> Peer:
    return Peer(
        "MirrorMaker 2 4.0.0",
        jars=("org.apache.kafka:connect-mirror:4.0.0",),
        worker_keys={"producer.compression.type": codec},
        connector_keys={
            "offset-syncs.topic.replication.factor": "1",
            **{f"source.consumer.{key}": value for key, value in _CONSUMER.items()},
        },
    )


AIVEN = Peer("Aiven S3 sink", heap_gb=6)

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


class ConnectWorker(sandbox.ConnectWorker):
    def __init__(
        self, bootstrap: str, properties: Mapping[str, object], peer: Peer, plugin: Path | None
    ) -> None:
        if peer.jars:
            jars = [Path(jar) for jar in classpath(*peer.jars).split(os.pathsep)]
        else:
            jars = list(plugin.rglob("*.jar")) if plugin else []
        settings = {**_WORKER, **properties, **peer.worker_keys}
        flags = (f"-Xmx{peer.heap_gb}g", "-XX:+UseG1GC")
        super().__init__(bootstrap, settings, jars, flags, _CONNECT_VERSION)
