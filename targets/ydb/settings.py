"""The keys of a transfer into YDB."""

from contextlib import AbstractAsyncContextManager
from typing import ClassVar, Self

from pydantic import model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.held_shelf import Scanning, read_threaded
from tailrace.targets.transfer.readback import Reader
from tailrace.targets.transfer.threaded import Blocking, open_threaded
from tailrace.targets.transfer.url_settings import UrlSettings


class YdbSettings(UrlSettings):
    schemes: ClassVar[tuple[str, str]] = ("grpc", "grpcs")
    #: A transaction is held in a node's memory.
    step_bytes: ClassVar[int] = 16 << 20

    database: str = key(
        "target.database", REQUIRED, "The database's path.", pattern=r"^(/[A-Za-z0-9_.-]+)+$"
    )
    path: str = key(
        "target.path",
        "",
        "A directory in it, for the tables.",
        pattern=r"^(/?[A-Za-z0-9_-][A-Za-z0-9_.-]*(/[A-Za-z0-9_-][A-Za-z0-9_.-]*)*/?)?$",
    )
    token: str | None = key(
        "target.token", None, "An access token.", secret=True, pattern=r"^[!-~]+$"
    )
    user: str | None = key("target.user", None, "A user, in place of a token.")
    password: str = key("target.password", "", "The user's password.", secret=True)

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.token and self.user:
            raise InvalidConfig({"target.token": "set only one of target.token and target.user"})
        if self.password and not self.user:
            raise InvalidConfig({"target.user": "is required with target.password"})
        return self

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        def connect() -> Blocking:
            with needs_extra("ydb"):
                from tailrace.targets.ydb.database import Ydb
            return Ydb(self)

        return open_threaded(self.name, connect)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        def connect() -> Scanning:
            with needs_extra("ydb"):
                from tailrace.targets.ydb.reading import YdbReading
            return YdbReading(self)

        return read_threaded(connect)
