"""The Java connectors, in a standalone Kafka Connect worker that is tuned for throughput."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.outputs import BYTES_CONVERTER
from tailrace.testing.sandbox import Worker
from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.server import HOST, write_properties

_CONNECT_JARS = ("org.apache.kafka:connect-runtime:4.0.0", "org.slf4j:slf4j-simple:1.7.36")

# Read-committed is what Tailrace always does, and it keeps the timed backlog hidden.
_CONSUMER = {
    "isolation.level": "read_committed",
    "max.poll.records": "5000",
    "receive.buffer.bytes": "-1",
}
_WORKER = {
    "key.converter": BYTES_CONVERTER,
    "value.converter": BYTES_CONVERTER,
    "plugin.discovery": "service_load",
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


class ConnectWorker(Worker):
    def __init__(
        self, bootstrap: str, properties: Mapping[str, object], peer: Peer, plugin: Path | None
    ) -> None:
        super().__init__(bootstrap)
        self._peer = peer
        self._plugin = plugin
        self._settings = {
            "bootstrap.servers": bootstrap,
            "listeners": self.url,
            "rest.advertised.host.name": HOST,
            **_WORKER,
            **properties,
            **peer.worker_keys,
        }

    def _prepare(self) -> list[str]:
        plugins = self.folder / "plugins"
        (plugins / "peer").mkdir(parents=True)
        for jar in self._plugin_jars():
            (plugins / "peer" / jar.name).symlink_to(jar.resolve())
        config = write_properties(
            self.folder / "worker.properties",
            {
                "plugin.path": plugins,
                "offset.storage.file.filename": self.folder / "offsets",
                **self._settings,
            },
        )
        return [
            java(),
            f"-Xmx{self._peer.heap_gb}g",
            "-XX:+UseG1GC",
            "--enable-native-access=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", classpath(*_CONNECT_JARS)),
            "org.apache.kafka.connect.cli.ConnectStandalone",
            str(config),
        ]

    def _plugin_jars(self) -> list[Path]:
        if self._peer.jars:
            return [Path(jar) for jar in classpath(*self._peer.jars).split(os.pathsep)]
        return list(self._plugin.rglob("*.jar")) if self._plugin else []

    def _process_options(self) -> dict[str, Any]:
        # The user's own cloud credentials and JVM options stay out of it.
        return {"env": {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}
