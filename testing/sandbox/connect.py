"""A worker of Apache Kafka Connect, to compare Tailrace with."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.server import HOST, write_properties
from tailrace.testing.sandbox.worker import Worker

VERSION = "4.4.0"

_BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"


def connect_classpath(version: str = VERSION) -> str:
    return classpath(f"org.apache.kafka:connect-runtime:{version}", "org.slf4j:slf4j-simple:1.7.36")


def _cluster_keys(group: str) -> dict[str, object]:
    keys: dict[str, object] = {"group.id": group}
    for store in ("config", "offset", "status"):
        keys[f"{store}.storage.topic"] = f"{group}-{store}"
        keys[f"{store}.storage.replication.factor"] = 1
    return keys | {"offset.storage.partitions": 1, "status.storage.partitions": 1}


class ConnectWorker(Worker):
    """`plugin` lists the jars of one plugin, and `flags` are for the JVM.

    With a `group` it is a distributed worker, and otherwise a standalone one.
    """

    def __init__(
        self,
        bootstrap: str,
        properties: Mapping[str, object],
        plugin: Sequence[Path],
        flags: Sequence[str],
        version: str = VERSION,
        group: str | None = None,
    ) -> None:
        super().__init__(bootstrap)
        self._plugin = plugin
        self._flags = flags
        self._version = version
        self._group = group
        self._settings = {
            "bootstrap.servers": bootstrap,
            "listeners": self.url,
            "rest.advertised.host.name": HOST,
            "key.converter": _BYTES,
            "value.converter": _BYTES,
            "plugin.discovery": "service_load",
            **(_cluster_keys(group) if group else {}),
            **properties,
        }

    def _prepare(self) -> list[str]:
        plugins = self.folder / "plugins"
        if not plugins.exists():
            (plugins / "plugin").mkdir(parents=True)
            for jar in self._plugin:
                (plugins / "plugin" / jar.name).symlink_to(jar.resolve())
        # A distributed worker would take the file's key for a config of its offsets topic.
        offsets = {} if self._group else {"offset.storage.file.filename": self.folder / "offsets"}
        config = write_properties(
            self.folder / "worker.properties", {"plugin.path": plugins, **offsets, **self._settings}
        )
        return [
            java(),
            *self._flags,
            "--enable-native-access=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", connect_classpath(self._version)),
            f"org.apache.kafka.connect.cli.Connect{'Distributed' if self._group else 'Standalone'}",
            str(config),
        ]

    def _process_options(self) -> dict[str, Any]:
        # The user's own cloud credentials and JVM options stay out of it.
        return {"env": {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}
