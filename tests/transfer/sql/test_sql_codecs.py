"""Seeded random columns go through binary COPY and MySQL's literals, and the server reads them."""

import json
import random
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.schemas import JSON
from tailrace.targets.sql import binary_copy, mysql_rows
from tailrace.targets.sql.stored import DAY
from tests.transfer.sql.support import changes_to, is_mysql, opened, store

ROWS = 120
PIECES = ["", "a", " ", "'", '"', "\\", "\\N", "NULL", "{,}", "%s", "\t\r\n", "\\.\n", "я", "🌊"]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 40])))


def integer(kind):
    limits = np.iinfo(kind.to_pandas_dtype())
    low, high = int(limits.min), int(limits.max)
    return lambda rng: rng.choice([low, high, 0, rng.randint(low, high) >> rng.randrange(64)])


def floating(form):
    def draw(rng):
        [number] = struct.unpack(form, rng.randbytes(struct.calcsize(form)))
        return number if np.isfinite(number) else 0.0

    return draw


def moment(rng):
    return datetime.min + timedelta(microseconds=rng.randrange(DAY, 3_652_058 * DAY))


INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
SCALARS = {
    **{kind: integer(kind) for kind in INTEGERS},
    pa.bool_(): lambda rng: rng.random() < 0.5,
    pa.float32(): floating("f"),
    pa.float64(): floating("d"),
    pa.string(): text,
    pa.binary(): lambda rng: rng.randbytes(rng.choice([0, 1, 300])),
    pa.decimal128(38, 10): lambda rng: Decimal(f"{rng.randint(-(10**37), 10**37) >> 9}e-10"),
    pa.decimal128(20, 20): lambda rng: Decimal(f"{rng.randint(-99, 99)}e-20"),
    pa.date32(): lambda rng: moment(rng).date(),
    pa.time64("us"): lambda rng: moment(rng).time(),
    pa.timestamp("us"): moment,
    pa.timestamp("us", "UTC"): lambda rng: moment(rng).replace(tzinfo=UTC),
    JSON: lambda rng: json.dumps({text(rng): [text(rng), rng.randrange(2**63), None]}),
}


def maybe(rng, draw):
    return None if rng.random() < 0.2 else draw(rng)


def column(rng, kind, draw, is_list):
    """A slice, so that it does not start where its buffers do."""
    items = [maybe(rng, draw) for _ in range((ROWS + 3) * (3 if is_list else 1))]
    array = pa.array(items, pa.string()).cast(kind) if kind == JSON else pa.array(items, kind)
    if is_list:
        ends = np.cumsum([0, *(rng.randrange(4) for _ in range(ROWS + 3))])
        nulls = pa.array([rng.random() < 0.2 for _ in range(ROWS + 3)])
        array = pa.ListArray.from_arrays(ends, array, mask=nulls)
    return array.slice(3)


def comparable(value, kind):
    if value is None:
        return None
    if pa.types.is_list(kind):
        return [comparable(item, kind.value_type) for item in value]
    if kind == JSON:
        return json.loads(value) if isinstance(value, str) else value
    if isinstance(value, timedelta):
        return (datetime.combine(date.min, time()) + value).time()
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    return np.float32(value) if kind == pa.float32() else value


@pytest.mark.parametrize("seed", range(3))
async def test_random_columns_read_back_the_same(db, seed, monkeypatch):
    monkeypatch.setattr(binary_copy, "PIECE_BYTES", 10_000 << seed)
    monkeypatch.setattr(mysql_rows, "PIECE_BYTES", 10_000 << seed)
    monkeypatch.setattr(mysql_rows, "STATEMENT_BYTES", 3000 << seed)
    rng = random.Random(seed)
    # Decimals and lists go by way of a temporary table. Without them, rows are copied straight in.
    shapes = [(kind, False) for kind in SCALARS if seed or not pa.types.is_decimal(kind)]
    shapes += [(kind, True) for kind in SCALARS if seed and not is_mysql(db)]
    async with opened(db) as database:
        for _insert_then_update in range(2):
            columns = {
                f"c{number}": column(rng, kind, SCALARS[kind], is_list)
                for number, (kind, is_list) in enumerate(shapes)
            }
            await store(database, changes_to("t", {"id": range(ROWS), **columns}))
            # MySQL prints only six digits of a float.
            wide = {n for n, c in columns.items() if is_mysql(db) and c.type == pa.float32()}
            names = (f"CAST({n} AS DOUBLE) AS {n}" if n in wide else n for n in columns)
            rows = db.sql(f"SELECT {', '.join(names)} FROM t ORDER BY id")
            for name, sent in columns.items():
                stored = [comparable(row[name], sent.type) for row in rows]
                assert stored == [comparable(v, sent.type) for v in sent.to_pylist()], sent.type
