"""Position-delete files: writing one for one data file, and reading anyone's. It blocks."""

from collections.abc import Iterable
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY
from pyiceberg.table import Table

from tailrace.core.columns import Rows
from tailrace.targets.iceberg.protocol import Metrics
from tailrace.targets.iceberg.reading import BATCH_ROWS, open_parquet
from tailrace.targets.iceberg.upkeep.marks import marked

PATH_ID, POSITION_ID = 2147483546, 2147483545
_SCHEMA = pa.schema(
    pa.field(name, kind, nullable=False, metadata={PYARROW_PARQUET_FIELD_ID_KEY: str(field_id)})
    for name, kind, field_id in (
        ("file_path", pa.dictionary(pa.int32(), pa.string()), PATH_ID),
        ("pos", pa.int64(), POSITION_ID),
    )
)


def write_positions(table: Table, data_path: str, positions: Rows) -> tuple[str, Metrics]:
    """Upload a file that deletes these ascending positions, and return its path and metrics.

    It belongs under its data file's partition spec and partition.
    """
    size, content = len(positions), pa.BufferOutputStream()
    paths = pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [data_path], safe=False)
    pq.write_table(
        pa.table([paths, positions], schema=_SCHEMA),
        content,
        compression="zstd",
        use_dictionary=["file_path"],
        column_encoding={"pos": "DELTA_BINARY_PACKED"},
        write_statistics=["pos"],
        store_schema=False,
    )
    name = marked(f"{uuid4()}-deletes.parquet", table.metadata.table_uuid)
    path = table.location_provider().new_data_location(name)
    written = content.getvalue()
    with table.io.new_output(path).create(overwrite=True) as output:
        output.write(written)

    def bounds(position: int) -> dict[int, bytes]:
        """The whole path as both bounds tells readers that no other data file is meant."""
        return {PATH_ID: data_path.encode(), POSITION_ID: position.to_bytes(8, "little")}

    return path, Metrics(
        record_count=size,
        file_size_in_bytes=written.size,
        lower_bounds=bounds(int(positions[0])),
        upper_bounds=bounds(int(positions[-1])),
    )


def deleted_positions(io: FileIO, data_path: str, delete_paths: Iterable[str]) -> Rows:
    """The positions of a data file that these position-delete files list, ascending, each once."""
    found = [np.empty(0, np.int64)]
    for path in delete_paths:
        with open_parquet(io, path, read_dictionary=["file_path"]) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=_SCHEMA.names, use_threads=False):
                targets = batch.column("file_path")
                code = pc.index(targets.dictionary, data_path).as_py()
                found.append(batch.column("pos").to_numpy()[targets.indices.to_numpy() == code])
    positions = np.sort(np.concatenate(found), kind="stable")
    return positions[np.diff(positions, prepend=-1) > 0]
