"""A MongoDB server."""

import secrets
import socket
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.downloads import import_extra
from tailrace.testing.sandbox.server import HOST, Server


class MongoDb(Server):
    """A replica set of one member, or a standalone server. `tls` is a PEM key and certificate."""

    user = "tailrace"

    def __init__(self, *, standalone: bool = False, tls: str | None = None) -> None:
        super().__init__()
        self.standalone = standalone
        self.address = f"{HOST}:{self.port}"
        self.password = secrets.token_hex(16)
        self._tls = tls
        self._initiated = standalone
        self._has_user = False

    def client(self, **options: Any) -> Any:
        """A `MongoClient` with all rights."""
        login = {"username": self.user, "password": self.password} if self._has_user else {}
        return import_extra("pymongo").MongoClient(
            self.address, directConnection=True, **login, **options
        )

    def _prepare(self) -> list[str | Path]:
        (data := self.folder / "data").mkdir(exist_ok=True)
        command: list[str | Path] = [
            conda.installed("mongodb", "8.3.7") / "bin" / "mongod",
            *("--dbpath", data, "--bind_ip", HOST, "--port", str(self.port), "--nounixsocket"),
            *("--auth", "--quiet", "--wiredTigerCacheSizeGB", "1"),
        ]
        if not self.standalone:
            command += ["--replSet", "rs", "--keyFile", self._secret("members", self.password)]
        if self._tls:
            command += [
                *("--tlsMode", "allowTLS", "--tlsAllowConnectionsWithoutCertificates"),
                *("--tlsCertificateKeyFile", self._secret("server.pem", self._tls)),
                *("--tlsCAFile", self.folder / "server.pem"),
            ]
        return command

    def _secret(self, name: str, text: str) -> Path:
        (path := self.folder / name).touch(0o600)
        path.write_text(text)
        return path

    def _is_ready(self) -> bool:
        socket.create_connection((HOST, self.port)).close()
        with self.client() as client:
            if not self._initiated:
                members = [{"_id": 0, "host": self.address}]
                client.admin.command("replSetInitiate", {"_id": "rs", "members": members})
                self._initiated = True
            if not client.admin.command("hello")["isWritablePrimary"]:
                return False
            if not self._has_user:
                client.admin.command("createUser", self.user, pwd=self.password, roles=["root"])
                self._has_user = True
        return True
