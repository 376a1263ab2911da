"""The transforms that add and drop headers."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core import headers
from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON
from tailrace.formats.converters.literals import read_literal
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.checks import flags, naming
from tailrace.formats.transforms.objects import Side, fields_of, opened, require_values
from tailrace.formats.transforms.schemaless import arrow_nulls
from tailrace.formats.transforms.settings import FieldSettings, SomeNames, TransformSettings
from tailrace.formats.transforms.text import header_text
from tailrace.formats.typed.render import to_json


def _value_type(part: Part) -> pa.DataType:
    return part.headers.type.value_type.field("value").type


def _header_values(data: Data, kind: pa.DataType) -> pa.Array:
    return to_json(arrow_nulls(data)) if kind == JSON else header_text(data).cast(kind)


class InsertHeaderSettings(TransformSettings):
    may_be_blank = ("value.literal",)

    name: str = key("header", REQUIRED, "The header's name.")
    literal: str = key("value.literal", REQUIRED, "The header's value, whose type is inferred.")


@lru_cache(256)
def _literal(text: str, kind: pa.DataType) -> pa.Array:
    return _header_values(read_literal(text), kind)


def _insert_header(settings: InsertHeaderSettings, part: Part) -> Part:
    values = _literal(settings.literal, _value_type(part)).take(np.zeros(len(part), int))
    return replace(part, headers=headers.add_headers(part.headers, {settings.name: values}))


class DropHeadersSettings(TransformSettings):
    names: SomeNames = key("headers", REQUIRED, "The names of the headers to drop.")


def _drop_headers(settings: DropHeadersSettings, part: Part) -> Part:
    _, names, _ = headers.opened(part.headers)
    kept = ~flags(pc.is_in(names, pa.array(settings.names, pa.binary())))
    return replace(part, headers=headers.keep_headers(part.headers, kept))


class HeaderFromSettings(FieldSettings):
    fields: SomeNames = key("fields", REQUIRED, "The fields that become headers.")
    names: SomeNames = key("headers", REQUIRED, "A header's name for each of the fields.")
    operation: Literal["move", "copy"] = key(
        "operation", REQUIRED, "Whether the fields leave their object."
    )

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.fields) != len(self.names):
            raise InvalidConfig({"headers": "should have as many items as fields"})
        return self


def _header_from(side: Side, settings: HeaderFromSettings, part: Part) -> Part:
    require_values(getattr(part, side))
    data = opened(getattr(part, side))
    fields, result = fields_of(data, settings.defaults), part.headers
    added: dict[str, pa.Array] = {}
    for name, header in zip(settings.fields, settings.names, strict=True):
        if header in added:
            result, added = headers.add_headers(result, added), {}
        field = fields.get(name)
        with naming(name):
            added[header] = _header_values(field, _value_type(part))
    if settings.operation == "move":
        fields.rename(lambda name: None if name in settings.fields else name)
        data = fields.close()
    changes: dict[str, Any] = {side: data}
    return replace(part, headers=headers.add_headers(result, added), **changes)


INSERT_HEADER = Transform(InsertHeaderSettings, _insert_header, {"header"}, {"header"})
DROP_HEADERS = Transform(DropHeadersSettings, _drop_headers, {"header"}, {"header"})
HEADER_FROM_KEY = Transform(
    HeaderFromSettings, partial(_header_from, "key"), {"key", "header"}, {"key", "header"}
)
HEADER_FROM_VALUE = Transform(
    HeaderFromSettings, partial(_header_from, "value"), {"value", "header"}, {"value", "header"}
)
