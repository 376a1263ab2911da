"""A data file's column metrics, by which readers skip it, from its Parquet footer.

pyiceberg's own version gives bounds that are too narrow when only some row groups have them,
and counts an empty list as a null element.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, MetricsMode, compute_statistics_plan
from pyiceberg.schema import Schema
from pyiceberg.types import (
    BinaryType,
    DecimalType,
    DoubleType,
    FloatType,
    PrimitiveType,
    StringType,
)
from pyiceberg.utils.decimal import unscaled_to_decimal
from pyiceberg.utils.truncate import (
    truncate_upper_bound_binary_string,
    truncate_upper_bound_text_string,
)

from tailrace.targets.iceberg.partitions import column_at, path_to
from tailrace.targets.iceberg.protocol import Metrics


class Leaf(NamedTuple):
    field_id: int
    kind: PrimitiveType
    mode: MetricsMode
    to_bytes: Callable[[PrimitiveType, Any], bytes]


def leaves_of(schema: Schema, properties: Mapping[str, str]) -> list[Leaf]:
    """In the order of a file's columns."""
    return [
        Leaf(field_id, each.iceberg_type, each.mode, to_bytes.dispatch(type(each.iceberg_type)))
        for field_id, each in compute_statistics_plan(schema, dict(properties)).items()
    ]


def float_paths(schema: Schema, leaves: Sequence[Leaf]) -> dict[int, list[int]]:
    """By field id, the columns whose NaNs are counted."""
    return {
        leaf.field_id: path
        for leaf in leaves
        if isinstance(leaf.kind, FloatType | DoubleType)
        and leaf.mode.type != MetricModeTypes.NONE
        and (path := path_to(schema.as_struct(), leaf.field_id))
    }


def count_nans(rows: pa.Table, paths: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Bounds leave NaNs out. With no count, Java assumes none, and may delete a file whole."""
    return {
        field_id: sum(chunk.true_count for chunk in pc.is_nan(column_at(rows, path)).chunks)
        for field_id, path in paths.items()
    }


def file_metrics(
    footer: pq.FileMetaData, size: int, leaves: Sequence[Leaf], nans: Mapping[int, int]
) -> Metrics:
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    columns, rows = footer.schema, footer.num_rows
    sizes, values, nulls, lowers, uppers = {}, {}, {}, {}, {}
    for index, (field_id, kind, mode, encode) in enumerate(leaves):
        chunks = [group.column(index) for group in groups]
        sizes[field_id] = sum([chunk.total_compressed_size for chunk in chunks])
        if mode.type == MetricModeTypes.NONE or columns.column(index).max_repetition_level:
            continue
        statistics = [chunk.statistics for chunk in chunks]
        counts = [None if each is None else each.null_count for each in statistics]
        if None in counts:
            continue
        values[field_id], nulls[field_id] = rows, sum(filter(None, counts))
        if mode.type != MetricModeTypes.COUNTS:
            lower, upper = _bounds(statistics, kind, mode.length)
            if lower is not None:
                lowers[field_id] = encode(kind, lower)
            if upper is not None:
                uppers[field_id] = encode(kind, upper)
    firsts = (group.column(0) for group in groups)
    return Metrics(
        record_count=rows,
        file_size_in_bytes=size,
        split_offsets=[first.dictionary_page_offset or first.data_page_offset for first in firsts],
        column_sizes=sizes,
        value_counts=values,
        null_value_counts=nulls,
        nan_value_counts=dict(nans),
        lower_bounds=lowers,
        upper_bounds=uppers,
    )


def _bounds(
    statistics: Sequence[pq.Statistics], kind: PrimitiveType, length: int | None
) -> tuple[Any, Any]:
    lower = upper = None
    for each in statistics:
        if each.has_min_max:
            least, most = _value(each.min_raw, kind), _value(each.max_raw, kind)
            lower = least if lower is None or least < lower else lower
            upper = most if upper is None or most > upper else upper
        elif each.num_values:
            # Parquet leaves the bounds out of a row group whose least or greatest value is long.
            return None, None
    if lower is None or upper is None:
        return None, None
    if type(kind) is BinaryType:
        return lower[:length], truncate_upper_bound_binary_string(upper, length)
    if type(kind) is StringType:
        upper = truncate_upper_bound_text_string(upper, length)
        # Rounding U+D7FF up gives a surrogate, which has no UTF-8 form.
        return lower[:length], upper and upper.replace("\ud800", "\ue000")
    return lower, upper


def _value(raw: Any, kind: PrimitiveType) -> Any:
    if type(kind) is DecimalType:
        unscaled = int.from_bytes(raw, signed=True) if isinstance(raw, bytes) else raw
        return unscaled_to_decimal(unscaled, kind.scale)
    return raw.decode() if type(kind) is StringType else raw
