"""Prints of a table's rows, from which any one column can be taken out again. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.agents.verify.prints import Prints, of_column, of_rows, salted
from tailrace.core.kernels import Int32s
from tailrace.targets.iceberg.reading import field_id


class Digests(NamedTuple):
    #: The sum of a print for each column that is not null. A struct's fields count as columns.
    whole: Prints
    #: The sum of each of those prints times its field id.
    weighted: Prints
    #: The highest of those ids.
    newest: Int32s


def digests(table: str, rows: pa.RecordBatch) -> Digests:
    whole = np.repeat(salted(np.zeros(1, np.uint64), table), len(rows))
    weighted, newest = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.int32)
    for number, column in sorted(_flattened(rows.schema, rows.columns), key=lambda pair: pair[0]):
        is_struct = pa.types.is_struct(column.type)
        prints = salted(
            np.zeros(len(rows), np.uint64) if is_struct else of_column(column), str(number)
        )
        is_valid = np.asarray(column.is_valid()) if column.null_count else True
        prints *= is_valid
        whole += prints
        weighted += prints * np.uint64(number)
        np.copyto(newest, number, where=is_valid)
    return Digests(whole, weighted, newest)


def without(column: int, whole: Prints, weighted: Prints) -> Prints:
    """Equal for rows that differ at most in the column with this field id."""
    return weighted - whole * np.uint64(column)


def key_prints(table: str, keys: Sequence[pa.Array]) -> Prints:
    return salted(of_rows({str(place): column for place, column in enumerate(keys)}), table)


def _flattened(
    fields: Iterable[pa.Field], columns: Iterable[pa.Array]
) -> Iterator[tuple[int, pa.Array]]:
    for field, column in zip(fields, columns, strict=True):
        if column.null_count < len(column):
            yield field_id(field) or 0, column
            if pa.types.is_struct(field.type):
                yield from _flattened(field.type, column.flatten())
