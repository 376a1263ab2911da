"""MirrorMaker 2 in its dedicated mode, to take over from and to compare Tailrace with."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.server import Server, write_properties

JARS = ("org.apache.kafka:connect-mirror:4.0.0", "org.slf4j:slf4j-simple:1.7.36")
MAIN = "org.apache.kafka.connect.mirror.MirrorMaker"
QUICK_START_FLAGS = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

_ONE_NODE = {
    "replication.factor": 1,
    **{f"{store}.storage.replication.factor": 1 for store in ("config", "offset", "status")},
    **{
        f"{topic}.topic.replication.factor": 1
        for topic in ("checkpoints", "heartbeats", "offset-syncs")
    },
}
_STARTED = b"Kafka MirrorMaker started"


class MirrorMaker(Server):
    """`properties` are those of an mm2.properties file, with replication factors of 1 by default.

    `flags` are for the JVM. With `clusters`, only the flows into those run. It is ready some
    seconds before it copies.
    """

    def __init__(
        self,
        properties: Mapping[str, object],
        flags: Sequence[str] = QUICK_START_FLAGS,
        clusters: Sequence[str] = (),
    ) -> None:
        super().__init__()
        aliases = map(str.strip, str(properties["clusters"]).split(","))
        #: A change takes effect at the next start.
        self.properties = {
            **_ONE_NODE,
            **{f"{alias}.plugin.discovery": "service_load" for alias in aliases},
            **properties,
        }
        self._flags = flags
        self._clusters = ("--clusters", *clusters) if clusters else ()
        self._earlier_starts = 0

    def _prepare(self) -> list[str | Path]:
        self._earlier_starts = self._starts()
        return [
            java(),
            *self._flags,
            "--enable-native-access=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"-Dorg.slf4j.simpleLogger.log.{MAIN}=info",
            *("-cp", classpath(*JARS)),
            MAIN,
            write_properties(self.folder / "mm2.properties", self.properties),
            *self._clusters,
        ]

    def _is_ready(self) -> bool:
        return self._starts() > self._earlier_starts

    def _starts(self) -> int:
        return self.log_path.read_bytes().count(_STARTED) if self.log_path.exists() else 0

    def _process_options(self) -> dict[str, Any]:
        # The user's own JVM options stay out of it.
        return {"env": {"PATH": os.defpath}}
