"""A claim's key file: a Parquet file, in no snapshot, with a row for each change in their order.

It has the id columns under their field ids, and a place: `DELETED`, or a number that the claim
also gives to the data files of the table partition where the change's row went.
"""

from collections.abc import Iterator, Sequence
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import IntegerType, NestedField

from tailrace.core.kernels import Int32s
from tailrace.targets.iceberg.layouts import Layout
from tailrace.targets.iceberg.reading import read_rows
from tailrace.targets.iceberg.upkeep.marks import marked
from tailrace.targets.iceberg.upserts.ids import Ids

DELETED = -1
#: No table has this id: Iceberg reserves the highest 200.
_PLACE = NestedField(2147483447, "place", IntegerType())


def _schema(ids: Ids) -> Schema:
    return Schema(*ids.flat.fields, _PLACE)


def write(layout: Layout, ids: Ids, keys: Sequence[pa.ChunkedArray], places: Int32s) -> str:
    path = layout.locations.new_data_location(marked(f"{uuid4()}.keys", layout.destination.uuid))
    rows = pa.table([*keys, places], schema=schema_to_pyarrow(_schema(ids)))
    with layout.io.new_output(path).create(overwrite=True) as output:
        pq.write_table(
            rows,
            output,
            compression="lz4",
            use_dictionary=[_PLACE.name],
            write_statistics=False,
            store_schema=False,
        )
    return path


def read(table: Table, path: str, ids: Ids) -> Iterator[tuple[list[pa.Array], Int32s]]:
    for _, batch in read_rows(table, path, _schema(ids)):
        *keys, places = batch.columns
        yield keys, places.to_numpy()
