"""From a field of a Debezium schema to a table's column."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Meaning, counted_field, text_field
from tailrace.core.columns import Data, among, interleave, rows_by
from tailrace.core.schemas import PRECISION_PARAMETER, UUID, Schema
from tailrace.formats.json.faults import Budget, in_parents, refuse
from tailrace.formats.json.syntax import checked
from tailrace.formats.parsers.debezium import times
from tailrace.formats.typed import decimals
from tailrace.formats.typed.logical import logical_type
from tailrace.formats.typed.nesting import items, nested, valid_rows
from tailrace.formats.typed.render import to_json

VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"

_MEANINGS: dict[str, Meaning] = {
    UUID: "uuid",
    "io.debezium.data.Uuid": "uuid",
    "io.debezium.data.Xml": "xml",
    "io.debezium.time.ZonedTime": "timetz",
    "io.debezium.time.Interval": "interval",
}
#: The digits of a second's fraction in each.
_DURATIONS = {"io.debezium.time.MicroDuration": 6, "io.debezium.time.NanoDuration": 9}
_COUNTS = ("int32", "int64")
_VARIABLE_PARTS = {"scale": "int32", "value": "bytes"}


def to_column(name: str, data: Data, on_cut: times.OnCut) -> tuple[pa.Field, pa.Array]:
    """Raises `Rejected`. A name that is unknown, or on the wrong type, is passed over."""
    array, item = data.array, data.schema.values
    if data.schema.type == "array" and item and item.type != "array":
        offsets, inner = items(array)
        with in_parents(offsets):
            field, inner = to_column("item", Data(inner, item), on_cut)
        kind = pa.list_(field)
        return pa.field(name, kind), nested(kind, valid_rows(array), [inner], offsets)
    array, meaning = _scalars(data, on_cut)
    if data.schema.type in _COUNTS and (counted := times.COUNTED.get(data.schema.name or "")):
        return counted_field(name, *counted), array
    return text_field(name, meaning) if meaning else pa.field(name, array.type), array


def _scalars(data: Data, on_cut: times.OnCut) -> tuple[pa.Array, Meaning | None]:
    array, schema, name = data.array, data.schema, data.schema.name or ""
    if (scale := decimals.scale_of(schema)) is not None:
        return _decimals(array, schema, scale)
    if name == VARIABLE_DECIMAL and {n: f.type for n, f in schema.fields} == _VARIABLE_PARTS:
        return _variable_decimals(array), "decimal"
    if schema.type in ("struct", "map", "array"):
        return to_json(data), None
    if schema.type in _COUNTS:
        if name in times.DAYS:
            return times.from_days(array), None
        if name in times.COUNTED:
            return times.from_counts(array, *times.COUNTED[name], on_cut), None
        if name in _DURATIONS:
            return _durations(array, _DURATIONS[name]), "interval"
    if schema.type != "string":
        return array, None
    if name in times.WRITTEN:
        return times.from_text(array, times.WRITTEN[name], on_cut), None
    if name == "io.debezium.data.Json":
        values = checked(array)
        refuse(valid_rows(array) & ~valid_rows(values), "blank text is not JSON")
        return values, None
    return array, _MEANINGS.get(name)


def _decimals(array: pa.Array, schema: Schema, scale: int) -> tuple[pa.Array, Meaning | None]:
    kind = logical_type(schema)
    if schema.parameter(PRECISION_PARAMETER) and scale >= 0 and pa.types.is_decimal128(kind):
        return decimals.to_arrow_decimal(array, kind), None
    Budget(array.nbytes).charge((len(array) - array.null_count) * abs(scale))
    return _plain(decimals.to_text(array, scale)), "decimal"


def _variable_decimals(array: pa.Array) -> pa.Array:
    parts = dict(zip(array.type.names, array.flatten(), strict=True))
    scales, unscaled = parts["scale"].fill_null(0).to_numpy().astype(np.int64), parts["value"]
    whole = valid_rows(parts["scale"]) & valid_rows(unscaled)
    refuse(valid_rows(array) & ~whole, "a decimal lacks its scale or its value")
    refuse(np.abs(scales) > decimals.MAX_DIGITS, f"a scale is past {decimals.MAX_DIGITS}")
    groups, texts = rows_by(scales), []
    for rows in groups:
        with among(rows):
            texts.append(decimals.to_text(unscaled.take(rows), int(scales[rows[0]])))
    return _plain(interleave(pa.string(), groups, texts))


def _plain(texts: pa.Array) -> pa.Array:
    """Without exponents, which only very small numbers and negative scales have."""
    odd = pc.match_substring(texts, "E").fill_null(False)
    if not odd.true_count:
        return texts
    written = [f"{Decimal(text):f}" for text in texts.filter(odd).to_pylist()]
    return pc.replace_with_mask(texts, odd, pa.array(written, pa.string()))


def _durations(counts: pa.Array, digits: int) -> pa.Array:
    seconds = counts.cast(pa.decimal128(38)).view(pa.decimal128(38, digits)).cast(pa.string())
    return pc.binary_join_element_wise("PT", _plain(seconds), "S", "")
