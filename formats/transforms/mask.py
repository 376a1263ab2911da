"""The transform that hides the values of fields."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.keys import REQUIRED, key
from tailrace.core.columns import Data
from tailrace.core.parts import Part
from tailrace.core.schemas import DECIMAL, JSON, Schema
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.json.values import Values
from tailrace.formats.transforms.checks import naming
from tailrace.formats.transforms.instants import is_java_date
from tailrace.formats.transforms.objects import fields_of, key_and_value, require_values
from tailrace.formats.transforms.schemaless import by_type
from tailrace.formats.transforms.settings import FieldSettings, SomeNames
from tailrace.formats.transforms.unlisted import rename_unlisted
from tailrace.formats.typed.decimals import MAX_DIGITS, from_text, scale_of
from tailrace.formats.typed.nesting import is_instant, nested, valid_rows
from tailrace.formats.typed.render import to_json

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_EMPTY = {"boolean": False, "string": ""}
_INT64 = Schema("int64", True)


class MaskFieldSettings(FieldSettings):
    may_be_blank = ("replacement",)

    fields: SomeNames = key("fields", REQUIRED, "The fields to mask.")
    replacement: str | None = key(
        "replacement",
        None,
        "What strings and numbers become. Unset, each type gets its zero or empty value.",
        min_length=1,
    )


def _mask_value(schema: Schema, replacement: str | None) -> Any:
    """Raises `ValueError` if values of this type cannot be masked so."""
    scale = scale_of(schema)
    is_number = "int" in schema.type or "float" in schema.type or scale is not None
    if replacement is None:
        if is_instant(schema):
            return {"seconds": 0, "nanos": 0}
        if schema.type in _EMPTY:
            return _EMPTY[schema.type]
        if not is_number:
            raise ValueError(f"the type {schema.type} cannot be masked")
    elif schema.type == "string":
        return replacement
    elif is_java_date(schema) or not is_number:
        raise ValueError("only strings and numbers can be masked with a replacement")
    elif not _NUMBER.fullmatch(replacement) or len(replacement) > MAX_DIGITS:
        raise ValueError("the replacement is not a number")
    number = Decimal(replacement or 0)
    if scale is not None:
        if (stored := from_text(str(number), scale)) is None:
            raise ValueError("the replacement has more decimal places than the field")
        return stored
    if "float" in schema.type:
        return float(number or 0)
    return np.uint64(int(number) % 2**64).astype(schema.type)


@lru_cache(256)
def _mask(schema: Schema, replacement: str | None, as_json: bool) -> pa.Array:
    if as_json and schema.name == DECIMAL:  # An integer of over 64 bits.
        schema = _INT64
    if schema.values and replacement is None:
        nothing = [pa.nulls(0, inner.arrow) for inner in (schema.keys, schema.values) if inner]
        mask = nested(schema.arrow, np.ones(1, np.bool_), nothing, np.zeros(2, np.int32))
    else:
        mask = pa.array([_mask_value(schema, replacement)], schema.arrow)
    return to_json(Data(mask, schema)) if as_json else mask


def _masked(data: Data, replacement: str | None) -> Data:
    as_json = data.schema.type == "json"
    if as_json:
        groups = by_type(Values.of(data.array), data.schema)
    else:
        groups = [(np.flatnonzero(valid_rows(data.array)), data.schema)]
    masks, choices = [pa.nulls(1, JSON if as_json else data.array.type)], np.zeros(len(data), int)
    for rows, schema in groups:
        if schema:
            choices[rows] = choice = len(masks)
            try:
                masks.append(_mask(schema, replacement, as_json))
            except ValueError as error:
                refuse(choices == choice, str(error))
    return Data(pa.concat_arrays(masks).take(choices), data.schema)


def _mask_fields(settings: MaskFieldSettings, data: Data, _part: Part) -> Data:
    require_values(data)
    fields, faults = fields_of(data, settings.defaults), Faults()
    for name in filter(fields.has, settings.fields):
        with faults, naming(name):
            fields.put(name, _masked(fields.get(name), settings.replacement))
    with faults:
        rename_unlisted(fields, data.schema, lambda name: None if name in settings.fields else name)
    faults.check()
    return fields.close(data.schema)


MASK_FIELD_KEY, MASK_FIELD_VALUE = key_and_value(MaskFieldSettings, _mask_fields)
