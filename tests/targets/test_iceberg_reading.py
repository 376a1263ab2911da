"""Data files read by field id, and position-delete files."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import LongType, NestedField, StringType, StructType, UUIDType

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.deletes import deleted_positions, write_positions
from tailrace.targets.iceberg.reading import read_rows

POINT = pa.struct([("x", pa.int32()), ("y", pa.string())])
COLUMNS = pa.schema(
    [
        ("id", pa.int32()),
        ("at", POINT),
        ("route", pa.list_(POINT)),
        ("stops", pa.map_(pa.string(), POINT)),
    ]
)
ROWS = [
    {"id": 1, "at": {"x": 1, "y": "a"}, "route": [{"x": 2, "y": "b"}], "stops": None},
    {"id": 2, "at": None, "route": None, "stops": [("k", {"x": 3, "y": "c"})]},
    {"id": 3, "at": {"x": None, "y": None}, "route": [], "stops": []},
]


@pytest.fixture
def table(tmp_path):
    catalog = InMemoryCatalog("lake", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", COLUMNS)


def write(tmp_path, schema):
    path = str(tmp_path / "data.parquet")
    pq.write_table(pa.Table.from_pylist(ROWS, schema), path, row_group_size=2)
    return path


def read(table, path, *arguments):
    return [row for _, batch in read_rows(table, path, *arguments) for row in batch.to_pylist()]


def test_columns_follow_their_ids_through_renames_promotions_drops_and_additions(table, tmp_path):
    path = write(tmp_path, schema_to_pyarrow(table.schema()))
    with table.update_schema() as update:
        update.rename_column("id", "key").update_column("at.x", LongType())
        update.delete_column("route.element.y").rename_column("stops.value.y", "name")
    with table.update_schema() as update:
        update.add_column("id", StringType()).add_column(("route", "element", "y"), UUIDType())
        update.add_column("more", StructType(NestedField(99, "n", LongType(), required=True)))
    added = {"id": None, "more": None}
    assert read(table, path) == [
        {"key": 1, "at": {"x": 1, "y": "a"}, "route": [{"x": 2, "y": None}], "stops": None} | added,
        {"key": 2, "at": None, "route": None, "stops": [("k", {"x": 3, "name": "c"})]} | added,
        {"key": 3, "at": {"x": None, "y": None}, "route": [], "stops": []} | added,
    ]
    assert [at for at, _ in read_rows(table, path)] == [0, 2]
    batches = [batch for _, batch in read_rows(table, path)]
    pq.write_table(pa.Table.from_batches(batches), tmp_path / "again.parquet")
    assert read(table, str(tmp_path / "again.parquet")) == read(table, path)


def test_a_selection_takes_missing_columns_from_the_partition(table, tmp_path):
    path = write(tmp_path, schema_to_pyarrow(table.schema()))
    table.update_schema().add_column("shop", UUIDType()).commit()
    shop, schema = uuid.uuid4(), table.schema().select("at.y", "shop")
    assert read(table, path, schema, {schema.find_field("shop").field_id: shop}) == [
        {"at": row["at"] and {"y": row["at"]["y"]}, "shop": shop} for row in ROWS
    ]


def test_a_file_without_field_ids_needs_the_name_mapping(table, tmp_path):
    path = write(tmp_path, COLUMNS)
    with pytest.raises(Fatal, match="no field ids"):
        read(table, path)
    mapping = {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    table.transaction().set_properties(mapping).commit_transaction()
    assert read(table, path) == ROWS


def test_deleted_positions_join_the_files_that_name_the_data_file(table):
    paths = [
        write_positions(table, target, np.array(positions))[0]
        for target, positions in (("a", [1, 5]), ("b", [2]), ("a", [0, 5, 9]))
    ]
    assert deleted_positions(table.io, "a", paths).tolist() == [0, 1, 5, 9]
    assert deleted_positions(table.io, "c", paths).tolist() == []
