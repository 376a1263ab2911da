"""The keys of the MongoDB target."""

from contextlib import AbstractAsyncContextManager

from tailrace.config.keys import key
from tailrace.targets.documents.settings import DocumentSettings
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.readback import Reader


class MongoSettings(DocumentSettings):
    database: str | None = key(
        "target.database",
        None,
        "The database of every collection. If unset, each table's namespace.",
        shapes=True,
        pattern=r'^[^/\\. "$\x00]{1,63}$',
    )
    auth_source: str | None = key(
        "target.auth.source", None, "The user's database. If unset, target.database, or admin."
    )
    replica_set: str | None = key("target.replica.set", None, "The replica set's name, to check.")

    # A transaction must fit in a part of the server's cache, and end within a minute.
    step_rows = 50_000
    step_bytes = 8 << 20

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        with needs_extra("mongodb"):
            from tailrace.targets.mongodb.database import connect

        return connect(self)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        with needs_extra("mongodb"):
            from tailrace.targets.mongodb.reading import reading

        return reading(self)
