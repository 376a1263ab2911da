"""What each table had of a partition, kept with the group's position.

A table that is dropped, or whose catalog is restored from a backup, takes its own offsets with it.
Only this then shows that it lacks rows below the position.
"""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from tailrace.core.errors import require_format

FORMAT_VERSION = 1
#: The most recently written are kept, as a group's offset has room for 4,096 characters.
MAX_TABLES = 120


class Receipts:
    """For one source partition."""

    def __init__(self, stored: Mapping[str, Any], log: str, accepted_ms: int | None) -> None:
        """A new value of `accepted_ms` voids what was stored."""
        require_format("a position's receipts", stored.get("version", 1), FORMAT_VERSION)
        self._stored = stored
        self._log = log
        self._accepted_ms = accepted_ms or stored.get("accepted")
        is_void = self._accepted_ms != stored.get("accepted")
        self._offsets: dict[str, int] = {} if is_void else dict(stored.get("tables", {}))

    def of(self, table: str, branch: str) -> int:
        return self._offsets.get(self._key(table, branch), 0)

    def note(self, table: str, branch: str, offset: int) -> None:
        if offset > self._offsets.get(key := self._key(table, branch), 0):
            self._offsets.pop(key, None)
            self._offsets[key] = offset

    def to_store(self, floor: int) -> dict[str, Any]:
        """Rows from `floor` on are read again, so they cannot be lost."""
        recent = list(self._offsets.items())[-MAX_TABLES:]
        tables = {key: min(offset, floor) for key, offset in recent}
        known = {"version": FORMAT_VERSION, "accepted": self._accepted_ms, "tables": tables}
        return {**self._stored, **known}

    def _key(self, table: str, branch: str) -> str:
        name = f"{self._log} {table} {branch}".encode()
        return b64encode(blake2b(name, digest_size=6).digest()).decode()
