"""A Kafka node: a cluster by itself, or one more broker of another node's cluster."""

import base64
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path

from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.server import HOST, Server, free_port, write_properties

JARS = ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")

_QUICK_START_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

_ONE_NODE = {
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": False,
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # Or else retention would first run half a minute in, when a test is under way.
    "log.initial.task.delay.ms": 100,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # A killed broker cannot register again until its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


class Kafka(Server):
    """`settings` are broker properties. `full_jit` starts slower and runs faster.

    With `joins`, the node is a further broker of that one's cluster, and needs its own `node.id`.
    If it also `votes`, it is one of the controllers: make all of those before starting any, and
    start them side by side.
    """

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        heap_mb: int = 512,
        full_jit: bool = False,
        joins: "Kafka | None" = None,
        votes: bool = False,
    ) -> None:
        super().__init__()
        self.bootstrap = f"{HOST}:{self.port}"
        controller = f"{HOST}:{free_port()}" if votes or not joins else None
        self.cluster_id: str = joins.cluster_id if joins else _new_cluster_id()
        listeners = f"PLAINTEXT://{self.bootstrap}"
        self._settings = {
            **_ONE_NODE,
            "process.roles": "broker,controller" if controller else "broker",
            "listeners": f"{listeners},CONTROLLER://{controller}" if controller else listeners,
            "advertised.listeners": listeners,
            **(settings or {}),
        }
        self._voters: list[str] = joins._voters if joins else []
        if controller:
            self._voters.append(f"{self._settings['node.id']}@{controller}")
        self._flags = [f"-Xmx{heap_mb}m", *(() if full_jit else _QUICK_START_FLAGS)]

    def add_listener(self, name: str, port: int, advertised: str) -> None:
        """Before the start. Its clients are sent to `advertised`, such as a relay's address."""
        self._settings["listeners"] = f"{self._settings['listeners']},{name}://{HOST}:{port}"
        known = self._settings["advertised.listeners"]
        self._settings["advertised.listeners"] = f"{known},{name}://{advertised}"

    def _prepare(self) -> list[str | Path]:
        data = self.folder / "data"
        own = {"log.dirs": data, "controller.quorum.voters": ",".join(self._voters)}
        config = write_properties(self.folder / "server.properties", own | self._settings)
        jvm = [
            java(),
            *self._flags,
            "--enable-native-access=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            *("-cp", classpath(*JARS)),
        ]
        if not data.exists():
            arguments = ["format", f"--cluster-id={self.cluster_id}", f"--config={config}"]
            self._run([*jvm, "kafka.tools.StorageTool", *arguments])
        return [*jvm, "kafka.Kafka", config]

    def _is_ready(self) -> bool:
        # The broker opens this port last, once the controller has let it in.
        socket.create_connection((HOST, self.port), timeout=5).close()
        return True


def _new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
