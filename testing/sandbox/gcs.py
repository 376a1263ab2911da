"""A stand-in for Google Cloud Storage. It checks no credentials."""

import json
import os
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlencode

from tailrace.testing.sandbox import go
from tailrace.testing.sandbox.server import HOST, Server


def program() -> Path:
    # The tags leave out parts of gRPC that only a client of Google's needs.
    tags = ("disable_grpc_modules", "grpcnotrace")
    return go.built("github.com/fsouza/fake-gcs-server", "v1.56.1", tags)


class FakeGcs(Server):
    """Objects in `memory` are lost when it stops. On the `filesystem`, listings are slow."""

    def __init__(self, backend: Literal["memory", "filesystem"] = "memory") -> None:
        super().__init__()
        self.endpoint = f"http://{HOST}:{self.port}"
        self._backend = backend

    def create_bucket(self, name: str) -> None:
        self._ask("POST", "/storage/v1/b", json.dumps({"name": name}).encode())

    def listing(self, bucket: str, prefix: str = "") -> list[dict[str, Any]]:
        """What the store says of each object: its `name`, `size`, `metadata` and more."""
        query = urlencode({"prefix": prefix, "maxResults": 1_000_000})
        return json.loads(self._ask("GET", f"/storage/v1/b/{bucket}/o?{query}")).get("items", [])

    def read(self, bucket: str, name: str) -> bytes:
        return self._ask("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media")

    def objects(self, bucket: str, prefix: str = "") -> dict[str, bytes]:
        names = [item["name"] for item in self.listing(bucket, prefix)]
        return {name: self.read(bucket, name) for name in names}

    def _ask(self, method: str, path: str, body: bytes | None = None) -> bytes:
        status, _, answer = self._http(method, path, body)
        if status != 200:
            raise self.failure(f"answered {method} {path} with {status}")
        return answer

    def _prepare(self) -> list[str | Path]:
        return [
            program(),
            *("-scheme", "http", "-host", HOST, "-port", str(self.port)),
            *("-external-url", self.endpoint, "-public-host", f"{HOST}:{self.port}"),
            *("-backend", self._backend, "-filesystem-root", self.folder / "data"),
            *("-data", self.folder / "no-initial-data", "-log-level", "error"),
        ]

    def _process_options(self) -> dict[str, Any]:
        return {"env": {"PATH": os.defpath, "HOME": str(self.folder)}}

    def _is_ready(self) -> bool:
        return self._http("GET", "/_internal/healthcheck")[0] == 200
