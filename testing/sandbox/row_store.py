"""Tables with keys and optimistic transactions, for the stand-ins of YDB and YTsaurus."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Key = tuple[Any, ...]
Row = dict[str, Any]


class Conflict(Exception):
    """Another transaction has changed a row since this one began."""


@dataclass
class Transaction:
    start: int
    #: It fails if another changes one of these rows first.
    guarded: set[tuple[str, Key]] = field(default_factory=set)
    #: Some columns of a row, or None to delete it.
    writes: list[tuple[str, Key, Row | None]] = field(default_factory=list)


class RowStore:
    """Every change is in its journal, in the working folder, before it shows."""

    def __init__(self) -> None:
        #: By path, in whatever form the stand-in likes.
        self.definitions: dict[str, Any] = {}
        self.rows: dict[str, dict[Key, Row]] = {}
        self._changed: dict[tuple[str, Key], int] = {}
        self._clock = 0
        self._journal = Path("journal").open("a+b")  # noqa: SIM115
        self._journal.seek(end := 0)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._apply(*pickle.load(self._journal))
                end = self._journal.tell()
        self._journal.truncate(end)

    def define(self, path: str, definition: Any) -> None:
        self._record({path: definition}, [])

    def begin(self) -> Transaction:
        return Transaction(self._clock)

    def commit(self, transaction: Transaction) -> None:
        if any(self._changed.get(row, 0) > transaction.start for row in transaction.guarded):
            raise Conflict
        if transaction.writes:
            self._record({}, transaction.writes)

    def _record(self, *entry: Any) -> None:
        self._journal.write(pickle.dumps(entry))
        self._journal.flush()
        self._apply(*entry)

    def _apply(self, definitions: dict[str, Any], writes: list[Any]) -> None:
        self._clock += 1
        self.definitions |= definitions
        for path in definitions:
            self.rows.setdefault(path, {})
        for path, key, columns in writes:
            self._changed[path, key] = self._clock
            if columns is None:
                self.rows[path].pop(key, None)
            else:
                self.rows[path].setdefault(key, {}).update(columns)
