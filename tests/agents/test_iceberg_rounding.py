"""A value with more digits than its column holds is never shortened in silence."""

import pyarrow as pa
import pytest

from tailrace.core.columns import Data, Mixed
from tailrace.core.schemas import JSON, TEMPORAL, Schema
from tailrace.formats.typed.table import to_table
from tests.support.iceberg_sink import Lake

MOMENT, CENTS = pa.timestamp("us", "UTC"), pa.decimal128(9, 2)


@pytest.mark.parametrize(
    ("kind", "exact", "finer"),
    [
        (CENTS, "1.250", "1.255"),
        (MOMENT, '"2024-01-02T03:04:05.123456000Z"', '"2024-01-02T03:04:05.123456001Z"'),
        (MOMENT, "5000", "5001"),
        (pa.time64("us"), '"03:04:05.123456"', '"03:04:05.1234567"'),
    ],
)
def test_json_says_which_columns_lost_digits(kind, exact, finer):
    schema = pa.schema([("s", pa.struct([("c", kind)]))])
    for text, rounded in (exact, set()), (finer, {"s.c"}):
        values = Mixed.of(Data(pa.array(["{}", f'{{"s":{{"c":{text}}}}}'], JSON)))
        assert to_table(values, schema, epoch_unit="ns").rounded == rounded


def test_so_do_values_with_a_schema():
    name = next(name for name, kind in TEMPORAL.items() if kind == pa.timestamp("ns", "UTC"))
    schema = Schema("struct", fields=(("c", Schema("int64", name=name)),))
    for nanos, rounded in (5000, set()), (5001, {"c"}):
        values = Mixed.of(Data(pa.array([{"c": nanos}], schema.arrow), schema))
        assert to_table(values, pa.schema([("c", MOMENT)])).rounded == rounded


async def test_the_log_names_a_column_once(minio, bucket, tmp_path, caplog):
    lake = Lake(minio, bucket, tmp_path)
    lake.config["iceberg.tables.default-partition-by"] = "day(at)"
    lake.send([{"id": n, "at": "2024-01-02T03:04:05.123456789Z"} for n in range(3)])
    await lake.drain()
    assert lake.ids() == [0, 1, 2]
    assert caplog.text.count("column 'at' holds fewer digits") == 1
