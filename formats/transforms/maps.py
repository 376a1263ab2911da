"""The transform that reads JSON objects as structs whose inner objects are maps of strings."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from tailrace.config.keys import key
from tailrace.core.columns import Data, Rows, among, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Int32s
from tailrace.core.parts import Part
from tailrace.core.schemas import OPTIONAL_STRING, SCHEMALESS, Schema
from tailrace.formats.json.faults import CELL_BYTES, Budget, refuse
from tailrace.formats.json.inference import MAX_COLUMN_DEPTH, MAX_COLUMNS
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import ARRAY, NULL, OBJECT, STRING, Values
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.checks import refuse_all
from tailrace.formats.transforms.objects import passing_nulls
from tailrace.formats.transforms.settings import TransformSettings
from tailrace.formats.typed.nesting import nested

# A shape is the kind of a value's leaves, plus `_LIST` for each array around them. That of null,
# `[]` and `{}` is `NULL`. Leaves of several kinds become `_TEXT`, and `_PLAIN` ones stay JSON.
_TEXT, _PLAIN, _LIST = 1, 2, 256
_MAP = Schema("map", True, keys=Schema("string"), values=Schema("string"))
_MAP_IN_LIST = Schema("map", True, keys=OPTIONAL_STRING, values=OPTIONAL_STRING)


class JsonToMapSettings(TransformSettings):
    root: bool = key("json.root", False, "Whether the whole object becomes one map, named payload.")


def _to_maps(settings: JsonToMapSettings, part: Part) -> list[Part]:
    objects = _objects(part.value)
    if settings.root:
        return [replace(part, value=_struct({"payload": (objects, _MAP)}, len(part)))]
    members = objects.split(OBJECT)
    names, codes = members.distinct_names()
    if len(names) > MAX_COLUMNS:
        raise Rejected([], f"the object has over {MAX_COLUMNS} members")
    Budget(part.value.array.nbytes).charge(len(part) * len(names) * CELL_BYTES)
    columns = members.columns(codes, range(len(names)), len(names))
    shapes = [_shapes(column, 1) for column in columns]
    for shape in shapes:
        leaves = shape % _LIST
        shape[(leaves > _TEXT) & (leaves != OBJECT)] = _PLAIN
    if "" in names:
        refuse(shapes[names.index("")] != NULL, "a struct's field cannot have an empty name")

    parts = []
    for rows in _alike(shapes, len(part)):
        fields = {}
        for name, column, shape in zip(names, columns, shapes, strict=True):
            if common := int(shape[rows].max()):
                values = replace(column, kinds=column.kinds * (shape != NULL))
                some = values if len(rows) == len(part) else values.take(rows)
                fields[name] = some, _schema(common)
        with among(rows):
            parts.append(replace(part.take(rows), value=_struct(fields, len(rows))))
    return parts


def _objects(data: Data) -> Values:
    if data.schema.type == "json":
        values = Values.of(data.array)
        if (values.kinds == STRING).any():
            values = Values.of(checked(values.text("the value")))
    elif data.schema.type == "string":
        values = Values.of(checked(data.array))
    else:
        kind = data.schema.type
        refuse_all(data, f"expected JSON text, but the type is {kind}: use the string converter")
    refuse(values.kinds != OBJECT, "expected a JSON object")
    return values


def _shapes(values: Values, depth: int) -> Int32s:
    shapes = (values.kinds * values.telling()).astype(np.int32)
    if not len(arrays := np.flatnonzero(shapes == ARRAY)):
        return shapes
    if depth >= MAX_COLUMN_DEPTH:
        raise Rejected(arrays.tolist(), f"arrays are nested {MAX_COLUMN_DEPTH} levels deep or more")
    elements = values.take(arrays).split(ARRAY)
    with among(arrays), elements.blaming_parents():
        inner = _shapes(elements.values, depth + 1)

    def common(labels: np.ndarray, otherwise: int) -> Int32s:
        least = np.minimum.reduceat(labels, elements.offsets[:-1]).astype(np.int32)
        agree = least == np.maximum.reduceat(labels, elements.offsets[:-1])
        return np.where(agree, least, otherwise)

    kinds = common(elements.values.kinds, NULL)
    leaves = np.where(kinds == ARRAY, common(inner, _LIST + _TEXT), kinds)
    leaves[kinds == NULL] = _TEXT
    shapes[arrays] = np.where(leaves == NULL, NULL, _LIST + leaves)
    return shapes


def _alike(shapes: list[Int32s], count: int) -> list[Rows]:
    """Groups of rows in which no member has two shapes. A null fits any."""
    labels = np.zeros(count, np.int64)
    for shape in shapes:
        most = int(shape.max())
        filled = np.where(shape == NULL, most, shape)
        if filled.min() < most:
            labels = np.unique(labels * (most + 1) + filled, return_inverse=True)[1]
    return rows_by(labels)


@cache
def _schema(shape: int, in_list: bool = False) -> Schema:
    if shape >= _LIST:
        return Schema("array", True, values=_schema(shape - _LIST, in_list=True))
    if shape == OBJECT:
        return _MAP_IN_LIST if in_list else _MAP
    return OPTIONAL_STRING if shape == _TEXT else SCHEMALESS


def _struct(fields: dict[str, tuple[Values, Schema]], count: int) -> Data:
    schema = Schema("struct", fields=tuple((name, field) for name, (_, field) in fields.items()))
    children = [_read(values, field) for values, field in fields.values()]
    return Data(nested(schema.arrow, np.ones(count, np.bool_), children), schema)


def _read(values: Values, schema: Schema) -> pa.Array:
    if schema.type == "json":
        return values.json()
    if not schema.values:
        text = values.text("a string")
        return text.fill_null("null") if text.null_count else text
    items = values.split(OBJECT if schema.keys else ARRAY)
    offsets = items.offsets
    with items.blaming_parents():
        children = [_read(items.values, schema.values)]
        if schema.keys:
            children.insert(0, items.names(np.arange(offsets[-1])).text("a member's name"))
    if schema.keys:
        kept = items.last_of_each(children[0].dictionary_encode().indices.to_numpy())
        if len(kept) < offsets[-1]:
            children = [child.take(kept) for child in children]
            offsets = np.searchsorted(kept, offsets).astype(np.int32)
    return nested(schema.arrow, values.kinds != NULL, children, offsets)


JSON_TO_MAP = Transform(JsonToMapSettings, passing_nulls(_to_maps), {"value"}, {"value"})
