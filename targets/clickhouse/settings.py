"""The keys of a transfer into ClickHouse."""

from contextlib import AbstractAsyncContextManager

from tailrace.config.keys import key
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.readback import Reader
from tailrace.targets.transfer.url_settings import UrlSettings


class ClickHouseSettings(UrlSettings):
    database: str = key("target.database", "default", "The database, which must exist.")
    user: str = key("target.user", "default", "The user.")
    password: str = key("target.password", "", "The user's password.", secret=True)
    flush_bytes: int = key(
        "transfer.flush.bytes",
        32 << 20,
        "Rows are written once they take this much memory. Each insert makes a part to merge.",
        ge=1,
        le=256 << 20,
    )

    def rewind_effect(self) -> str:
        return "Changes are applied again. An appended row that is there already stays as it is."

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        with needs_extra("clickhouse"):
            from tailrace.targets.clickhouse.database import open_clickhouse
        return open_clickhouse(self)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        with needs_extra("clickhouse"):
            from tailrace.targets.clickhouse.reading import reading

        return reading(self)
