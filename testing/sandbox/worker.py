"""A Tailrace worker in a process of its own."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import orjson

from tailrace.testing.sandbox.server import HOST, Server, write_properties


class Worker(Server):
    """`properties` is its worker.properties; `env` adds to its environment."""

    def __init__(
        self,
        bootstrap: str,
        group: str = "tailrace",
        properties: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.url = f"http://{HOST}:{self.port}"
        self._properties = properties
        self._env = {"TAILRACE_BROKER": bootstrap, "TAILRACE_GROUP": group, **(env or {})}

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The status and the answer: parsed if it is JSON, text if not, None if empty."""
        sent = None if body is None else orjson.dumps(body)
        status, content_type, answer = self._http(method, path, sent)
        if not answer:
            return status, None
        is_json = content_type == "application/json"
        return status, orjson.loads(answer) if is_json else answer.decode()

    def _prepare(self) -> list[str]:
        if self._properties:
            config = write_properties(self.folder / "worker.properties", self._properties)
            self._env["TAILRACE_WORKER_CONFIG"] = str(config)
        return [sys.executable, "-m", "faust", "-A", "tailrace.app", "worker", "-p", str(self.port)]

    def _process_options(self) -> dict[str, Any]:
        # The user's own settings could point this worker at a real cluster.
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("TAILRACE_", "KAFKA_"))
        }
        return {"env": {**inherited, "PYTHONUNBUFFERED": "1", **self._env}}

    def _is_ready(self) -> bool:
        return self._http("GET", "/health")[0] == 200
