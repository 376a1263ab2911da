"""Reading MySQL back, with every value as bytes."""

from collections.abc import Sequence

import pyarrow as pa
from pymysql.cursors import SSCursor

from tailrace.targets.sql.mysql import MysqlSession
from tailrace.targets.sql.readback import Pages, ReadingSession
from tailrace.targets.sql.stored import Column, Stored, Type, quoted
from tailrace.targets.transfer.readback import PAGE_BYTES

#: About what Python takes for a value beside its bytes.
_VALUE_BYTES = 16
_EXPRESSIONS = {
    "integer": "{0} + 0",
    # A float is printed with only six digits.
    "float": "CAST({0} AS DOUBLE)",
    "text": "CONVERT({0} USING utf8mb4)",
    "date": "DATEDIFF({0}, '1970-01-01')",
    "time": "FLOOR(TIME_TO_SEC({0})) * 1000000 + MICROSECOND({0})",
    "timestamp": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0})",
}


class MysqlReading(ReadingSession, MysqlSession):
    def begin_snapshot(self) -> None:
        self.run("SET SESSION max_execution_time = 0, transaction_isolation = 'REPEATABLE-READ'")
        self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def pages(self, table: Stored, columns: Sequence[Column]) -> Pages:
        chosen = (_EXPRESSIONS.get(c.type.family, "{0}").format(quoted(c.name)) for c in columns)
        with self._translated(), self._connection.cursor(SSCursor) as cursor:
            self._execute_undecoded(cursor, f"SELECT {', '.join(chosen)} FROM {table.name}")
            rows, size = [], 0
            for row in cursor:
                rows.append(row)
                size += sum(map(len, filter(None, row))) + _VALUE_BYTES * len(row)
                if size >= PAGE_BYTES:
                    yield _columns_in(rows, columns)
                    rows, size = [], 0
        if rows:
            yield _columns_in(rows, columns)

    def _execute_undecoded(self, cursor: SSCursor, query: str) -> None:
        """A cast to text on the server would cut the longest doubles."""
        link = self._connection
        decoders, link.decoders, link.use_unicode = link.decoders, {}, False
        try:
            cursor.execute(query)
        finally:
            link.decoders, link.use_unicode = decoders, True


def _columns_in(rows: list[tuple[bytes, ...]], columns: Sequence[Column]) -> list[pa.Array]:
    pairs = zip(zip(*rows, strict=True), columns, strict=True)
    return [_values(pa.array(values, pa.binary()), column.type) for values, column in pairs]


def _values(data: pa.Array, kind: Type) -> pa.Array:
    if kind.family == "binary":
        return data
    text = data.view(pa.string())
    if kind.family in ("date", "time", "timestamp"):
        return text.cast(pa.int64())
    return text.cast(kind.arrow) if kind.arrow else text
