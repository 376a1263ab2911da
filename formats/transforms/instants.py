"""The logical types of time, on one scale."""

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.kernels import Int64s
from tailrace.core.schemas import DATE, INSTANT, TEMPORAL, TIME, TIMESTAMP, Schema
from tailrace.formats.text import MS_PER_DAY
from tailrace.formats.typed.nesting import NANOS_PER_MS, is_instant

_PER_MS = {"ms": 1, "us": 1000, "ns": NANOS_PER_MS}
_INT64 = np.iinfo(np.int64)


def time_name(schema: Schema) -> str | None:
    """The schema's name, if it is that of a type of time which the schema fits."""
    kind = TEMPORAL.get(schema.name or "")
    fits = schema.type == f"int{kind.bit_width}" if kind else is_instant(schema)
    return schema.name if fits else None


def is_java_date(schema: Schema) -> bool:
    """To Connect, the finer types of time are plain integers."""
    return time_name(schema) in (DATE, TIME, TIMESTAMP, INSTANT)


def integers(array: pa.Array) -> Int64s:
    """A null is 0."""
    return (array.fill_null(0) if array.null_count else array).to_numpy().astype(np.int64)


def saturated(counts: Int64s, factor: int, extra: Int64s | int = 0) -> Int64s:
    """Multiply and add as Java converts units of time: an overflow gives the nearest integer."""
    result = counts * factor + extra
    result[counts > (_INT64.max - extra) // factor] = _INT64.max
    result[counts < -(_INT64.max // factor)] = _INT64.min
    return result


def instants(data: Data) -> tuple[Int64s, Int64s | int]:
    """Milliseconds since the epoch, and nanoseconds past them, of a type of time."""
    name = data.schema.name or ""
    if name == INSTANT:
        seconds, nanos = map(integers, data.array.flatten())
        return saturated(seconds, 1000, nanos // NANOS_PER_MS), nanos % NANOS_PER_MS
    counts = integers(data.array)
    if name == DATE:
        return counts * MS_PER_DAY, 0
    per_ms = _PER_MS[TEMPORAL[name].unit]
    millis, rest = np.divmod(counts, per_ms)
    return millis, rest * (NANOS_PER_MS // per_ms)
