"""A PostgreSQL connection that gives up on a server which is frozen, or waits for a lock."""

from contextlib import suppress
from typing import Any

import psycopg
from psycopg.errors import _WaitTimeout

ANSWER_SECONDS = 30
CANCEL_SECONDS = 2


class Connection(psycopg.Connection):
    """`statement_timeout` needs a server that runs, and a pooler refuses it as an option."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or ANSWER_SECONDS)
        except _WaitTimeout:
            # Else each try would leave one more of the server's connections waiting.
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=CANCEL_SECONDS)
            self.close()
            raise psycopg.OperationalError(
                f"nothing for {ANSWER_SECONDS} s: it is frozen, or another session holds a lock"
            ) from None


def connect(_dialect: Any, _record: Any, arguments: Any, options: Any) -> Connection:
    """For SQLAlchemy's `do_connect` event."""
    return Connection.connect(*arguments, **options)
