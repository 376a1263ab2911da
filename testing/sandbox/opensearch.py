"""An OpenSearch node. conda-forge's build has no security plugin, and so no TLS or logins."""

import json
import os
import pwd
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.server import HOST, Server, free_port


class OpenSearch(Server):
    def __init__(self, settings: Mapping[str, str] | None = None, java_options: str = "") -> None:
        super().__init__()
        self.address = f"{HOST}:{self.port}"
        self.url = f"http://{self.address}"
        self._java_options = java_options
        self._settings = {
            "discovery.type": "single-node",
            "network.host": HOST,
            "http.port": self.port,
            "transport.port": free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            **(settings or {}),
        }
        # OpenSearch refuses to run as root.
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The answer's JSON, whatever its status."""
        sent = None if body is None else json.dumps(body).encode()
        return json.loads(self._http(method, path, sent)[2])

    @cached_property
    def _prefix(self) -> Path:
        # It writes in its own folders, and root's cache is closed to other accounts.
        prefix = conda.clone(conda.installed("opensearch", "3.5.0"), self.folder / "programs")
        home = prefix / "libexec" / "opensearch"
        owned = [self.folder, self.folder / "tmp"]
        owned += [home / name for name in ("plugins", "config", "logs", "data")]
        for folder in owned:
            folder.mkdir(exist_ok=True)
            if self._account is not None:
                os.chown(folder, self._account.pw_uid, self._account.pw_gid)
        return prefix

    def _prepare(self) -> list[str | Path]:
        program = self._prefix / "libexec" / "opensearch" / "bin" / "opensearch"
        return [program, *(f"-E{name}={value}" for name, value in self._settings.items())]

    def _process_options(self) -> dict[str, Any]:
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(self._prefix / "lib" / "jvm"),
            "OPENSEARCH_JAVA_OPTS": f"-Xms1g -Xmx1g -XX:-AlwaysPreTouch {self._java_options}",
            "OPENSEARCH_TMPDIR": str(self.folder / "tmp"),
        }
        if self._account is None:
            return {"env": environment}
        account = {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        return {"env": environment, **account}

    def _is_ready(self) -> bool:
        return self._http("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")[0] == 200
