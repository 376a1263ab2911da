"""Reading JSON as Connect's JsonConverter reads a payload, but refusing what it would corrupt."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import Int32s, readonly, spans
from tailrace.core.schemas import DATE, TIME, TIMESTAMP, Schema
from tailrace.formats.json.faults import CELL_BYTES, Budget, Faults, in_parents
from tailrace.formats.json.numbers import EXACT, ROUNDED, TOO_LARGE, scaled
from tailrace.formats.json.scalars import Column, scalar_buffers
from tailrace.formats.json.values import (
    ARRAY,
    BOOLEAN,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    Items,
    Values,
)
from tailrace.formats.text import MS_PER_DAY, unbase64
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import is_instant, nested
from tailrace.formats.typed.render import to_json

_KINDS = {"boolean": BOOLEAN, "string": STRING, "bytes": STRING, "struct": OBJECT, "array": ARRAY}
_NOT_FINITE = pa.array(["NaN", "Infinity", "-Infinity"])


def from_json(values: pa.Array, schema: Schema, *, null_takes_default: bool) -> pa.Array:
    """A `JSON` column as an array of `schema.arrow`. Absent is the same as null.

    Raises `Rejected`.
    """
    rows = Values.of(values)
    reader = Reader(null_takes_default, Budget(int((rows.ends - rows.starts).sum())))
    return reader.read(rows, schema)


@dataclass(frozen=True, slots=True)
class Reader:
    """For reading several columns within one budget."""

    null_takes_default: bool
    budget: Budget

    def read(self, values: Values, schema: Schema) -> pa.Array:
        return self._every(values, schema, "payload")

    def _read(self, values: Values, schema: Schema, path: str, has_parent: np.ndarray) -> pa.Array:
        missing = has_parent & (values.kinds == NULL)
        if self.null_takes_default and schema.default and missing.any():
            self.budget.charge(int(missing.sum()) * len(schema.default))
            values = with_default(values, missing, schema.default)
            missing = has_parent & (values.kinds == NULL)
        column, faults = Column(values, schema.arrow, path), Faults()
        if not schema.optional:
            with faults:
                column.refuse(missing, "but is required")
        if schema.type != "json":
            with faults:
                column.expect(*(kinds := _kinds_for(schema)))
            if faults:
                column = column.only(*kinds)
        with faults:
            array = self._convert(column, schema)
        faults.check()
        return array

    def _convert(self, column: Column, schema: Schema) -> pa.Array:
        values = column.values
        valid = values.kinds != NULL
        if not valid.any():
            self.budget.charge(len(values) * CELL_BYTES * _inner_fields(schema))
            return pa.nulls(len(values), schema.arrow)
        if is_instant(schema):
            return nested(schema.arrow, valid, _instants(column))
        if schema.type == "struct":
            return nested(schema.arrow, valid, self._fields(column, schema))
        if schema.keys and schema.values:
            return nested(schema.arrow, valid, *self._entries(column, schema.keys, schema.values))
        if schema.values:
            elements = values.split(ARRAY)
            with in_parents(elements.offsets):
                inner = self._every(elements.values, schema.values, column.path)
            return nested(schema.arrow, valid, [inner], elements.offsets)
        if (scale := decimals.scale_of(schema)) is not None:
            return _decimals(column, scale, self.budget)
        return _scalars(column, schema)

    def _every(self, values: Values, schema: Schema, path: str) -> pa.Array:
        return self._read(values, schema, path, np.ones(len(values), np.bool_))

    def _fields(self, column: Column, schema: Schema) -> list[pa.Array]:
        objects = column.values
        self.budget.charge(len(objects) * sum(CELL_BYTES + len(name) for name, _ in schema.fields))
        members = objects.split(OBJECT)
        names, codes = members.distinct_names()
        places = {name: place for place, (name, _) in enumerate(schema.fields)}
        table = members.columns(codes, [places.get(name, -1) for name in names], len(schema.fields))
        present, arrays, faults = objects.kinds != NULL, [], Faults()
        for values, (name, field) in zip(table, schema.fields, strict=True):
            with faults:
                arrays.append(self._read(values, field, f"{column.path}.{name}", present))
        faults.check()
        return arrays

    def _entries(
        self, column: Column, key_schema: Schema, value_schema: Schema
    ) -> tuple[list[pa.Array], Int32s]:
        """Of two entries with one key, the last wins."""
        entries = column.values.split(OBJECT if key_schema.type == "string" else ARRAY)
        faults, key_path = Faults(), f"{column.path} (a key)"
        with in_parents(entries.offsets):
            if key_schema.type == "string":
                names, contents = entries.names(np.arange(len(entries.values))), entries.values
            else:
                names, contents = _pairs(entries, column)
            with faults:
                keys = self._every(names, key_schema, key_path)
                nulls = keys.is_null().to_numpy(zero_copy_only=False)
                Column(names, keys.type, key_path).refuse(nulls, "which a key cannot be")
            with faults:
                values = self._every(contents, value_schema, column.path)
            faults.check()
        plain = keys if key_schema.type == "string" else to_json(Data(keys, key_schema)).storage
        kept = entries.last_of_each(plain.dictionary_encode().indices.to_numpy())
        if len(kept) == len(keys):
            return [keys, values], entries.offsets
        offsets = np.searchsorted(kept, entries.offsets).astype(np.int32)
        return [keys.take(kept), values.take(kept)], offsets


def _kinds_for(schema: Schema) -> tuple[int, ...]:
    if schema.keys:
        return (OBJECT if schema.keys.type == "string" else ARRAY,)
    if schema.type.startswith("float") or decimals.scale_of(schema) is not None:
        return NUMBER, STRING
    return (NUMBER if is_instant(schema) else _KINDS.get(schema.type, NUMBER),)


def _inner_fields(schema: Schema) -> int:
    """How many arrays of a null column's length Arrow makes inside it."""
    return sum(1 + _inner_fields(field) for _, field in schema.fields)


def with_default(values: Values, missing: np.ndarray, default: str) -> Values:
    """The missing values all point at one copy of the default's text."""
    joined = pa.concat_arrays([values.json().storage, pa.array([default])])
    rows = np.where(missing, len(values), np.arange(len(values)))
    return Values.of(joined).take(rows)


def _pairs(entries: Items, column: Column) -> tuple[Values, Values]:
    pairs = entries.values.split(ARRAY)
    unpaired = np.diff(pairs.offsets) != 2
    Column(entries.values, column.type, column.path).refuse(unpaired, "for a [key, value] pair")
    firsts = pairs.offsets[:-1]
    return pairs.values.take(firsts), pairs.values.take(firsts + 1)


def _scalars(column: Column, schema: Schema) -> pa.Array:
    if schema.type == "json":
        return column.values.json()
    if schema.type == "string":
        return column.text()
    if schema.type == "bytes":
        return _binaries(column)
    kinds = column.values.kinds
    if schema.type.startswith("float") and (kinds == STRING).any():
        named = pc.is_in(column.text(), _NOT_FINITE).to_numpy(zero_copy_only=False)
        column.refuse((kinds == STRING) & ~named)
    [buffer] = scalar_buffers(column)
    if schema.type.startswith("float"):
        # Java reads numbers as BigDecimal, which has no negative zero.
        buffer = pa.py_buffer(readonly(buffer, np.dtype(schema.type).type) + 0)
    elif schema.name in (DATE, TIME, TIMESTAMP) and schema.type.startswith("int"):
        column.refuse(column.values.fractional(), "that is not written as an integer")
        if schema.name == TIME:
            counts = readonly(buffer, np.dtype(schema.type).type)
            column.refuse((counts < 0) | (counts > MS_PER_DAY), "that is not a time of day")
    bitmap = None if kinds.all() else pa.py_buffer(np.packbits(kinds, bitorder="little"))
    return pa.Array.from_buffers(schema.arrow, len(kinds), [bitmap, buffer])


def _binaries(column: Column) -> pa.Array:
    decoded, sound = unbase64(column.text())
    column.refuse(~sound, "that is not padded base64")
    return decoded


def _decimals(column: Column, scale: int, budget: Budget) -> pa.Array:
    """From base64 of the unscaled value, or from a number that the scale holds exactly."""
    numeric = column.values.kinds == NUMBER
    encoded = decimals.shortest(_binaries(column.only(STRING)))
    if not numeric.any():
        return encoded
    numbers = column.only(NUMBER)
    words, outcomes = scaled(numbers.values, scale, decimals.DECIMAL128_DIGITS)
    array = pc.coalesce(encoded, decimals.from_words(words, numeric))
    unfit = outcomes == ROUNDED
    if (wide := outcomes == TOO_LARGE).any():
        budget.charge(int(wide.sum()) * decimals.MAX_BYTES)
        texts = numbers.text().filter(wide).to_pylist()
        exact = pa.array([decimals.from_text(text, scale) for text in texts], pa.binary())
        array = pc.replace_with_mask(array, wide, exact)
        unfit |= wide & ~spans(array)[2]
    column.refuse(unfit, f"that needs a scale over {scale}, or over {decimals.MAX_DIGITS} digits")
    return array


def _instants(column: Column) -> list[pa.Array]:
    """From milliseconds. Only defaults come this way, so there are few."""
    words, outcomes = scaled(column.values, 6, 24)
    column.refuse(outcomes != EXACT, "that is out of range or finer than a nanosecond")
    parts = [divmod(int.from_bytes(pair.tobytes(), "little", signed=True), 10**9) for pair in words]
    seconds, nanos = zip(*parts, strict=True)
    return [pa.array(seconds, pa.int64()), pa.array(nanos, pa.int32())]
