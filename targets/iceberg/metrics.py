"""A data file's column metrics, by which readers skip it, from its Parquet footer.

pyiceberg's own version gives bounds that are too narrow when only some row groups have them,
and counts an empty list as a null element.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import MetricModeTypes, compute_statistics_plan
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, DecimalType, PrimitiveType, StringType
from pyiceberg.utils.decimal import unscaled_to_decimal
from pyiceberg.utils.truncate import (
    truncate_upper_bound_binary_string,
    truncate_upper_bound_text_string,
)

from tailrace.targets.iceberg.protocol import Metrics


def file_metrics(
    footer: pq.FileMetaData, size: int, schema: Schema, properties: Mapping[str, str]
) -> Metrics:
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    firsts = (group.column(0) for group in groups)
    metrics = Metrics(
        record_count=footer.num_rows,
        file_size_in_bytes=size,
        split_offsets=[first.dictionary_page_offset or first.data_page_offset for first in firsts],
    )
    # The plan lists the leaves in the order of the file's columns.
    plan = compute_statistics_plan(schema, dict(properties))
    for index, (field_id, leaf) in enumerate(plan.items()):
        chunks = [group.column(index) for group in groups]
        metrics.column_sizes[field_id] = sum(chunk.total_compressed_size for chunk in chunks)
        if (
            leaf.mode.type == MetricModeTypes.NONE
            or footer.schema.column(index).max_repetition_level
            or not all(chunk.is_stats_set and chunk.statistics.has_null_count for chunk in chunks)
        ):
            continue
        statistics = [chunk.statistics for chunk in chunks]
        metrics.value_counts[field_id] = footer.num_rows
        metrics.null_value_counts[field_id] = sum(each.null_count for each in statistics)
        if leaf.mode.type != MetricModeTypes.COUNTS:
            lower, upper = _bounds(statistics, leaf.iceberg_type, leaf.mode.length)
            if lower is not None:
                metrics.lower_bounds[field_id] = to_bytes(leaf.iceberg_type, lower)
            if upper is not None:
                metrics.upper_bounds[field_id] = to_bytes(leaf.iceberg_type, upper)
    return metrics


def _bounds(
    statistics: Sequence[pq.Statistics], kind: PrimitiveType, length: int | None
) -> tuple[Any, Any]:
    filled = [each for each in statistics if each.num_values]
    # Parquet leaves the bounds out of a row group whose least or greatest value is long.
    if not filled or not all(each.has_min_max for each in filled):
        return None, None
    lower = min(_value(each.min_raw, kind) for each in filled)
    upper = max(_value(each.max_raw, kind) for each in filled)
    if isinstance(kind, BinaryType):
        return lower[:length], truncate_upper_bound_binary_string(upper, length)
    if isinstance(kind, StringType):
        upper = truncate_upper_bound_text_string(upper, length)
        # Rounding U+D7FF up gives a surrogate, which has no UTF-8 form.
        return lower[:length], upper and upper.replace("\ud800", "\ue000")
    return lower, upper


def _value(raw: Any, kind: PrimitiveType) -> Any:
    if isinstance(kind, DecimalType):
        unscaled = int.from_bytes(raw, signed=True) if isinstance(raw, bytes) else raw
        return unscaled_to_decimal(unscaled, kind.scale)
    return raw.decode() if isinstance(kind, StringType) else raw
