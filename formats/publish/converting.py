"""Kafka Connect's converters in the direction that a source needs: from values to bytes."""

from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.kernels import column_of
from tailrace.core.schemas import Schema
from tailrace.formats.converters.json import JsonSettings
from tailrace.formats.files.avro_schema import SchemaOptions
from tailrace.formats.forms import to_bytes
from tailrace.formats.registry.avro import AvroSettings
from tailrace.formats.registry.registering import AvroWriter
from tailrace.formats.steps import Step
from tailrace.formats.typed.nesting import valid_rows
from tailrace.formats.typed.render import to_json

_NUMBERS = {
    "BooleanConverter": "boolean",
    "ShortConverter": "int16",
    "IntegerConverter": "int32",
    "LongConverter": "int64",
    "FloatConverter": "float32",
    "DoubleConverter": "float64",
}
#: With another value, Confluent's converter would choose another schema or subject.
_AVRO_DEFAULTS = {
    "auto.register.schemas": "true",
    "use.schema.id": "-1",
    "key.subject.name.strategy": "topicnamestrategy",
    "value.subject.name.strategy": "topicnamestrategy",
}


class Writer:
    def __init__(self, step: Step, keys: dict[str, str]) -> None:
        """`keys` are those of the converter, as the config spells them. Raises `InvalidConfig`."""
        self._column, self._settings = step.label, step.settings
        self._produces = step.plugin.produces
        self._number = _NUMBERS.get(step.class_name.rpartition(".")[2])
        self._avro: AvroWriter | None = None
        name, settings = f"{step.label}.converter", step.settings
        if isinstance(settings, AvroSettings):
            for option, usual in _AVRO_DEFAULTS.items():
                if not keys.get(f"{name}.{option}", usual).strip().lower().endswith(usual):
                    problem = "a schema is always registered as <topic>-key or <topic>-value"
                    raise InvalidConfig({f"{name}.{option}": problem})
            self._avro = AvroWriter(settings, SchemaOptions(settings.enhanced, settings.metadata))
        elif getattr(settings, "encoding", "utf-8") != "utf-8":
            raise InvalidConfig({f"{name}.converter.encoding": "a source writes only UTF-8"})
        elif not (
            self._number
            or isinstance(settings, JsonSettings)
            or step.plugin.convert.__module__.endswith("converters.plain")
        ):
            problem = "a source writes with the string, bytes, JSON, Avro and number converters"
            raise InvalidConfig({name: problem})

    def __call__(self, topic: str, data: Data) -> pa.Array:
        """Raises `Rejected` or `Unready`."""
        array, schema = data.array, data.schema
        if array.null_count == len(array):
            return pa.nulls(len(array), pa.binary())
        if self._avro:
            required = Data(array, replace(schema, optional=False))
            return self._avro.write(f"{topic}-{self._column}", required)
        if isinstance(self._settings, JsonSettings):
            text = to_json(data).storage
            if self._settings.schemas and not self._settings.content:
                described = None if schema.type == "json" else _described(schema)
                opening = f'{{"schema":{orjson.dumps(described).decode()},"payload":'
                text = pc.binary_join_element_wise(opening, text, "}", "")
            return text.view(pa.binary())
        if self._number:
            return _big_endian(data, self._number)
        return _java_string(data) if self._produces == "string" else to_bytes(data)


def _big_endian(data: Data, wanted: str) -> pa.Array:
    if data.schema.type != wanted:
        reason = f"the converter takes {wanted}, and was given {data.schema.type}"
        raise Rejected(range(len(data)), reason)
    numbers = data.array.fill_null(pa.scalar(0).cast(data.array.type)).to_numpy(False)
    bounds = np.arange(len(data) + 1, dtype=np.int32) * numbers.itemsize
    return column_of(pa.binary(), numbers.byteswap().view(np.uint8), bounds, valid_rows(data.array))


def _java_string(data: Data) -> pa.Array:
    """A struct as Java's `Struct{a=1,b=2}`, which leaves nulls out."""
    if data.schema.type != "struct":
        return to_bytes(data)
    members = [
        pc.binary_join_element_wise(f",{name}=".encode(), _java_string(Data(child, field)), b"")
        for child, (name, field) in zip(data.array.flatten(), data.schema.fields, strict=True)
    ]
    nothing = pa.repeat(b"", len(data))
    inner = pc.binary_join_element_wise(nothing, *members, b"", null_handling="replace")
    text = pc.binary_join_element_wise(b"Struct{", pc.binary_slice(inner, 1, 2**31 - 1), b"}", b"")
    return pc.if_else(data.array.is_valid(), text, None)


def _described(schema: Schema) -> dict[str, Any]:
    """With its members in the order that Java writes them."""
    node: dict[str, Any] = {
        "type": {"float32": "float", "float64": "double"}.get(schema.type, schema.type)
    }
    if schema.type == "struct":
        node["fields"] = [_described(field) | {"field": name} for name, field in schema.fields]
    elif schema.keys and schema.values:
        node |= {"keys": _described(schema.keys), "values": _described(schema.values)}
    elif schema.values:
        node["items"] = _described(schema.values)
    rest = {
        "optional": schema.optional,
        "name": schema.name,
        "version": schema.version,
        "doc": schema.doc,
        "parameters": dict(schema.parameters) or None,
        "default": schema.default and orjson.Fragment(schema.default),
    }
    return node | {name: value for name, value in rest.items() if value is not None}
