"""A server that is a module of ours, in a process of its own."""

import importlib.util
import secrets
import socket
import ssl
import sys
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from aiohttp import web

from tailrace.testing.sandbox.downloads import SandboxError, import_extra
from tailrace.testing.sandbox.server import HOST, Server

USER = "tailrace"
_SECRET_FILE, _TLS_FILE = Path("secret"), Path("server.pem")


class StandIn(Server):
    """It keeps its data across a restart. `tls` is a PEM key and certificate."""

    user = USER
    #: The module that serves, and the driver that it needs.
    module: ClassVar[str]
    needs: ClassVar[str]
    scheme: ClassVar[str] = "http"

    def __init__(self, tls: str | None = None) -> None:
        super().__init__()
        self.url = f"{self.scheme}{'s' if tls else ''}://{HOST}:{self.port}"
        #: The password, and the token.
        self.secret = secrets.token_hex(16)
        self._tls = tls

    def _prepare(self) -> list[str | Path]:
        if not importlib.util.find_spec(self.needs):
            raise SandboxError(
                f"The sandbox needs the module {self.needs}. "
                "In Tailrace's folder, run: pip install '.[dev-targets]'"
            )
        (self.folder / _SECRET_FILE).write_text(self.secret)
        if self._tls:
            (self.folder / _TLS_FILE).write_text(self._tls)
        return [sys.executable, "-m", f"{__package__}.{self.module}", str(self.port)]

    def _is_ready(self) -> bool:
        socket.create_connection((HOST, self.port)).close()
        return True


class ClickHouse(StandIn):
    """ClickHouse's own engine, from chdb, behind an HTTP interface of ours."""

    module, needs = "clickhouse_http", "chdb"

    def client(self) -> Any:
        """A blocking client of clickhouse-connect, with all rights."""
        return import_extra("clickhouse_connect").get_client(
            host=HOST,
            port=self.port,
            username=self.user,
            password=self.secret,
            compress=False,
            autogenerate_session_id=False,
        )


class FakeYdb(StandIn):
    module, needs, scheme = "ydb_grpc", "ydb", "grpc"
    database = "/local"


class FakeYtsaurus(StandIn):
    module, needs = "ytsaurus_http", "yt"


class Launch(NamedTuple):
    """What a `StandIn` has told its process."""

    port: int
    secret: str
    pem: Path | None

    @classmethod
    def read(cls) -> "Launch":
        pem = _TLS_FILE if _TLS_FILE.exists() else None
        return cls(int(sys.argv[1]), _SECRET_FILE.read_text(), pem)

    def serve(self, app: web.Application) -> None:
        context = None
        if self.pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.pem)
        web.run_app(
            app,
            host=HOST,
            port=self.port,
            ssl_context=context,
            shutdown_timeout=1,
            max_line_size=1 << 20,
        )
