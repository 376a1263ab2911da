"""Writing one file in place of several, and checking later that it can still take their place."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from tailrace.core.columns import Rows
from tailrace.targets.iceberg.deletes import deleted_positions, write_positions
from tailrace.targets.iceberg.manifests import LiveFile
from tailrace.targets.iceberg.parquet import ParquetFile, WriteOptions
from tailrace.targets.iceberg.protocol import File
from tailrace.targets.iceberg.reading import rows_without
from tailrace.targets.iceberg.storage import Warehouse
from tailrace.targets.iceberg.upkeep.marks import file_name, successor
from tailrace.targets.iceberg.upkeep.survey import Survey

#: What a column of a batch costs beside its buffers.
COLUMN_OVERHEAD_BYTES = 300


class Swap(NamedTuple):
    """Files that hold the same rows as the files that they replace."""

    added: Sequence[File]
    removed: Sequence[LiveFile]
    #: The data sequence number of an added data file.
    sequence_number: int


@dataclass
class _Input:
    file: LiveFile
    #: The positions that were left out.
    dropped: Rows
    #: The delete files that were last read for it, and the positions that they list.
    deletes: set[str]
    deleted: Rows


@dataclass
class Rewrite:
    """A data file with the live rows of its inputs. It has none if they had none."""

    inputs: list[_Input] = field(default_factory=list)
    output: File | None = None
    _carried: tuple[Rows, File] | None = None

    @property
    def held(self) -> int:
        return sum(each.dropped.nbytes for each in self.inputs)

    def swap(self, survey: Survey) -> Swap | None:
        """What to commit at this head, with a delete file for rows that were deleted meanwhile."""
        late: list[Rows] = []
        removed: list[LiveFile] = []
        start = 0
        for each in self.inputs:
            file = survey.data.get(each.file.path)
            if file is None or file.sequence_number != each.file.sequence_number:
                return None
            deletes = survey.deletes(file)
            if (paths := {delete.path for delete in deletes}) != each.deletes:
                if any(delete.file_format != "PARQUET" for delete in deletes):
                    return None
                each.deleted, each.deletes = _deleted(survey.table, file, paths), paths
            fresh = np.setdiff1d(each.deleted, each.dropped, assume_unique=True)
            if len(each.deleted) - len(fresh) < len(each.dropped):
                return None  # A rollback has brought rows back.
            late.append(start + fresh - each.dropped.searchsorted(fresh))
            start += file.record_count - len(each.dropped)
            removed += file, *survey.own_deletes(file)
        added = [self.output] if self.output else []
        if self.output and len(positions := np.concatenate(late)):
            if not self._carried or not np.array_equal(positions, self._carried[0]):
                self._carried = positions, _delete_file(survey.table, self.output, positions)
            added.append(self._carried[1])
        return Swap(added, removed, self.inputs[-1].file.sequence_number)


def rewrite(
    survey: Survey, files: Sequence[LiveFile], options: WriteOptions
) -> Generator[int, None, Rewrite]:
    """Holds the new file and one row group, and gives their size at each step."""
    table, result = survey.table, Rewrite()
    written = ParquetFile(table.schema(), options)
    overhead = COLUMN_OVERHEAD_BYTES * len(table.schema().field_ids)
    batches: list[pa.RecordBatch] = []
    waiting = rows = 0
    for file in files:
        deletes = {each.path for each in survey.deletes(file)}
        dropped = _deleted(table, file, deletes)
        result.inputs.append(_Input(file, dropped, deletes, dropped))
        for batch in rows_without(table, file, dropped):
            batches.append(batch)
            rows += len(batch)
            waiting += batch.get_total_buffer_size() + overhead
            if waiting >= options.row_group_bytes:
                written.write(batches)
                batches, waiting = [], 0
            yield written.size + waiting
    if batches:
        written.write(batches)
    if rows:
        result.output = _upload(table, written, files[-1])
    return result


def _deleted(table: Table, file: LiveFile, deletes: Iterable[str]) -> Rows:
    positions = deleted_positions(table.io, file.path, deletes)
    return positions[(positions >= 0) & (positions < file.record_count)]


def _upload(table: Table, written: ParquetFile, last: LiveFile) -> File:
    """Beside its last input, unless the table's data goes elsewhere now."""
    name, locations = successor(last.path, table.metadata.table_uuid), table.location_provider()
    path = last.path.removesuffix(file_name(last.path)) + name
    if not path.startswith(locations.data_path + "/"):
        path = locations.new_data_location(name)
    content, metrics = written.close()
    assert isinstance(table.io, Warehouse)
    table.io.upload(path, content)
    return File(path=path, spec_id=last.spec_id, partition=last.partition, metrics=metrics)


def _delete_file(table: Table, data: File, positions: Rows) -> File:
    path, metrics = write_positions(table, data.path, positions)
    return File(
        path=path,
        spec_id=data.spec_id,
        partition=data.partition,
        metrics=metrics,
        content=DataFileContent.POSITION_DELETES.value,
        referenced_data_file=data.path,
    )
