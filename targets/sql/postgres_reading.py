"""Reading PostgreSQL and Greenplum back, by binary COPY."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Int32s, column_of, kernel, readonly
from tailrace.formats.json.strings import gather
from tailrace.targets.sql.binary_copy import EPOCH_DAYS, HEADER, array_text
from tailrace.targets.sql.postgres import GreenplumSession, PostgresSession
from tailrace.targets.sql.readback import EARLIEST, LATEST, Pages, ReadingSession
from tailrace.targets.sql.session import LOCK_SECONDS
from tailrace.targets.sql.stored import DAY, Column, Stored, Type, quoted
from tailrace.targets.transfer.readback import PAGE_BYTES

_BEGIN = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TimeZone = 'UTC';"
    f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; SET LOCAL statement_timeout = 0;"
    "SET LOCAL extra_float_digits = 3"
)
_DECLARED = """
SELECT format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attname = %s"""
#: By family, how a value of a fixed size is sent.
_FORMS = {"boolean": "u1", "date": ">i4", "time": ">i8", "timestamp": ">i8"}
_EPOCHS = {"date": EPOCH_DAYS, "timestamp": EPOCH_DAYS * DAY}
_SPELT_BY_SERVER = ("list", "other")


class PostgresReading(ReadingSession, PostgresSession):
    def begin_snapshot(self) -> None:
        self.run(_BEGIN)

    def can_spell(self, kind: Type) -> bool:
        return True

    def spelled(self, table: Stored, column: Column, values: pa.Array) -> pa.Array:
        if column.type.family not in _SPELT_BY_SERVER or values.null_count == len(values):
            return values
        texts = array_text(values) if pa.types.is_list(values.type) else values
        [literal] = array_text(pa.ListArray.from_arrays([0, len(texts)], texts)).to_pylist()
        self.run(_BEGIN)
        try:
            [(kind,)] = self.run(_DECLARED, [table.name, column.name])
            query = f"SELECT v::{kind.replace('%', '%%')}::text FROM unnest(%s::text[]) v"
            rows = self.run(query, [literal])
        except Rejected:
            self.run("ROLLBACK")
            raise
        self.run("ROLLBACK")
        return pa.array([text for (text,) in rows], pa.string())

    def pages(self, table: Stored, columns: Sequence[Column]) -> Pages:
        chosen = ", ".join(quoted(column.name) + _cast(column.type) for column in columns)
        statement = f"COPY (SELECT {chosen} FROM {table.name}) TO STDOUT WITH BINARY"
        with self._cursor() as cursor, cursor.copy(statement.encode()) as copy:
            page, skipped = bytearray(), len(HEADER)
            # Each message is a whole row.
            for row in copy:
                page += row
                if len(page) >= PAGE_BYTES:
                    yield _columns_in(readonly(page)[skipped:], columns)
                    page, skipped = bytearray(), 0
        yield _columns_in(readonly(page)[skipped:], columns)


class GreenplumReading(PostgresReading, GreenplumSession):
    pass


def _cast(kind: Type) -> str:
    if kind.family == "decimal":
        return "::numeric::text"
    return "::text" if kind.family in ("text", "json", *_SPELT_BY_SERVER) else ""


def _columns_in(data: Bytes, columns: Sequence[Column]) -> list[pa.Array]:
    starts, sizes = _fields(data, len(columns))
    triples = zip(starts.T.copy(), sizes.T.copy(), columns, strict=True)
    return [_values(data, at, size, column.type) for at, size, column in triples]


def _values(data: Bytes, starts: Int32s, sizes: Int32s, kind: Type) -> pa.Array:
    valid = sizes >= 0
    joined, bounds, _ = gather(data, starts, starts + sizes.clip(0), valid.view(np.uint8))
    form = f">{kind.family[0]}{kind.arrow.byte_width}" if kind.arrow else _FORMS.get(kind.family)
    if not form:
        arrow = pa.binary() if kind.family == "binary" else pa.string()
        return column_of(arrow, joined, bounds, valid)
    sent = joined[: bounds[-1]].view(form)
    numbers = np.zeros(len(valid), np.float64 if kind.family == "float" else np.int64)
    numbers[valid] = sent
    if kind.family in _EPOCHS:
        limits = np.iinfo(sent.dtype)
        ends = [numbers == limits.min, numbers == limits.max]
        numbers = np.select(ends, [EARLIEST, LATEST], numbers + _EPOCHS[kind.family])
    return pa.array(numbers, mask=~valid)


@kernel
def _fields(data: Bytes, width: int) -> tuple[Int32s, Int32s]:
    """Where each row's fields start, and their sizes, which are -1 for null."""
    most = len(data) // (2 + 4 * width)
    starts, sizes = np.empty((most, width), np.int32), np.empty((most, width), np.int32)
    at = rows = 0
    # The last message holds only a count of -1.
    while at + 2 < len(data):
        at += 2
        for field in range(width):
            size = 0
            for place in range(4):
                size = size << 8 | data[at + place]
            starts[rows, field], sizes[rows, field] = at + 4, size
            at += 4 + max(sizes[rows, field], 0)
        rows += 1
    return starts[:rows], sizes[:rows]
