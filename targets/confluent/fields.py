"""The fields of values that partitioners go by: as text, or as times."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from tailrace.core.columns import Data, Mixed
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.schemas import JSON, TEMPORAL
from tailrace.formats.json import quote
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.times import parse_iso
from tailrace.formats.json.values import ARRAY, NULL, NUMBER, OBJECT, STRING, Values
from tailrace.formats.transforms.instants import instants, integers, time_name
from tailrace.formats.typed.decimals import scale_of
from tailrace.formats.typed.nesting import valid_rows
from tailrace.formats.typed.table_values import has_value, readable_json
from tailrace.formats.typed.text import java_text

_STEP = r'"[^"]+"|[^."]+'
_NOT_SCALAR = "is not a string, a number or a boolean"
_NOT_TIME = "is not a timestamp, a number of milliseconds or an ISO 8601 time"


def _check_path(path: str) -> str:
    if not re.fullmatch(rf"({_STEP})(\.({_STEP}))*", path):
        raise ValueError(f'{path!r} is not a field such as a, a.b or "name.with.dots"')
    return path


FieldPath = Annotated[str, AfterValidator(_check_path)]


def field_texts(values: pa.Array | Mixed, path: str) -> pa.Array:
    """Null where the field is, or what would hold it. Raises `Rejected`."""

    def text(field: Data | Values) -> pa.Array:
        if isinstance(field, Values):
            refuse((field.kinds == OBJECT) | (field.kinds == ARRAY), f"field {path} {_NOT_SCALAR}")
            return field.text(f"field {path}")
        if field.schema.type in ("struct", "array", "map", "bytes") and not _is_decimal(field):
            refuse(valid_rows(field.array), f"field {path} {_NOT_SCALAR}")
            return pa.nulls(len(field), pa.string())
        return java_text(field)

    return _each(values, path, pa.string(), lambda field, _: text(field))


def field_times(values: pa.Array | Mixed, path: str, of_tombstones: Int64s) -> Int64s:
    """Milliseconds since the epoch. Raises `Rejected`."""

    def times(field: Data | Values, is_live: Flags) -> pa.Array:
        millis, is_time = _json_times(field) if isinstance(field, Values) else _typed_times(field)
        refuse(is_live & ~is_time, f"field {path} {_NOT_TIME}")
        return pa.array(millis, mask=~is_live)

    found = _each(values, path, pa.int64(), times)
    return (pc.coalesce(found, of_tombstones) if found.null_count else found).to_numpy()


def _each(
    values: pa.Array | Mixed,
    path: str,
    kind: pa.DataType,
    convert: Callable[[Data | Values, Flags], pa.Array],
) -> pa.Array:
    """`convert` gets the field, and which of its rows are not tombstones."""
    steps = [step.strip('"') for step in re.findall(_STEP, path)]

    def of_group(data: Data) -> pa.Array:
        if data.schema.type in ("bytes", "string"):
            data = Data(checked(data.array))
        return convert(_descend(data, steps, f"the value has no field {path}"), has_value(data))

    return (values if isinstance(values, Mixed) else Mixed.of(Data(values))).join(kind, of_group)


def _descend(data: Data, steps: Sequence[str], absence: str) -> Data | Values:
    while steps and data.schema.type == "struct":
        names = [name for name, _ in data.schema.fields]
        if steps[0] not in names:
            refuse(valid_rows(data.array), absence)
            return Values.of(pa.nulls(len(data), JSON))
        index, steps = names.index(steps[0]), steps[1:]
        data = Data(pc.struct_field(data.array, [index]), data.schema.fields[index][1])
    if not steps and data.schema.type != "json":
        return data
    found = Values.of(data.array if data.schema.type == "json" else readable_json(data))
    for step in steps:
        has_parent, members = found.kinds != NULL, found.split(OBJECT)
        names, codes = members.distinct_names()
        [found] = members.columns(codes, [0 if name == step else -1 for name in names], 1)
        refuse(has_parent & (found.ends == 0), absence)
    return found


def _is_decimal(field: Data) -> bool:
    return scale_of(field.schema) is not None


def _typed_times(field: Data) -> tuple[Int64s, Flags]:
    name, valid = time_name(field.schema), valid_rows(field.array)
    if name and not pa.types.is_time(TEMPORAL.get(name, pa.null())):
        return instants(field)[0], valid
    if field.schema.type.startswith("int") and not name:
        return integers(field.array), valid
    if field.schema.type == "string":
        return _json_times(Values.of(quote(field.array)))
    return np.zeros(len(field), np.int64), np.zeros(len(field), np.bool_)


def _json_times(field: Values) -> tuple[Int64s, Flags]:
    millis, is_time = np.zeros(len(field), np.int64), field.kinds == NUMBER
    if len(rows := np.flatnonzero(is_time)):
        # A double holds every millisecond of the calendar exactly.
        numbers = field.take(rows).text("a number").cast(pa.float64()).to_numpy()
        millis[rows] = np.clip(numbers, -(2.0**62), 2.0**62)
    for has_clock in (True, False):
        if len(rows := np.flatnonzero((field.kinds == STRING) & ~is_time)):
            quoted = field.take(rows)
            texts = replace(quoted, starts=quoted.starts + 1, ends=quoted.ends - 1)
            micros, is_time[rows], _ = parse_iso(texts, date=True, time=has_clock, to_utc=True)
            millis[rows] = micros // 1000
    return millis, is_time
