"""The one loss that a target may cause: time that is finer than its column holds."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

logger = logging.getLogger(__name__)


class Rounding:
    """Warns once for each column."""

    def __init__(self, connector: str) -> None:
        self._connector = connector
        self._warned: set[tuple[str, str]] = set()

    def check(self, table: object, column: str, times: pa.Array, micros: int) -> None:
        """`times` are timestamps or times in microseconds. The column holds steps of `micros`."""
        if micros <= 1 or (str(table), column) in self._warned:
            return
        numbers = pc.drop_null(times).view(pa.int64()).to_numpy()
        if (numbers % micros).any():
            self.warn(table, column)

    def warn(self, table: object, column: str) -> None:
        if (str(table), column) not in self._warned:
            self._warned.add((str(table), column))
            logger.warning(
                "connector %s: column %r of table %r holds less precise times than the records do",
                self._connector,
                column,
                str(table),
            )
