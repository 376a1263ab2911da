"""What an Avro definition says of its values: logical types, names, docs and defaults."""

import base64
import json
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    PRECISION_PARAMETER,
    TEMPORAL,
    TIME,
    TIMESTAMP,
    UUID,
    Schema,
    Type,
)
from tailrace.formats.binary.avro_names import Definition
from tailrace.formats.binary.plan import GENERAL_ENUM, GENERAL_UNION, with_parameters

NAMESPACE = "io.confluent.connect.avro"

_TYPES: dict[str, Type] = {
    "boolean": "boolean",
    "int": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "bytes": "bytes",
    "fixed": "bytes",
    "string": "string",
}
_NARROW: dict[str, Type] = {"int8": "int8", "int16": "int16"}
_LOGICAL_NAMES = {
    ("int", "date"): DATE,
    ("int", "time-millis"): TIME,
    ("long", "timestamp-millis"): TIMESTAMP,
    ("string", "uuid"): UUID,
    **{("long", name): name for name in TEMPORAL if "-" in name},
}
#: What Confluent writes for a decimal that has no precision.
ANY_PRECISION = 64


def scalar_schema(definition: Definition) -> Schema:
    kind, logical = definition["type"], str(definition.get("logicalType", "")).lower()
    schema = Schema(_TYPES[kind], name=_LOGICAL_NAMES.get((kind, logical)))
    parameters = {}
    if kind == "int" and not logical:
        schema = Schema(_NARROW.get(str(definition.get("connect.type")), "int32"))
    if schema.type == "bytes" and logical == "decimal":
        schema = Schema("bytes", name=DECIMAL)
        parameters["scale"] = str(_integer(definition, "scale") or 0)
        if (precision := _integer(definition, "precision")) not in (None, ANY_PRECISION):
            parameters[PRECISION_PARAMETER] = str(precision)
    if kind == "fixed":
        parameters["connect.fixed.size"] = str(definition["size"])
    return with_parameters(schema, parameters)


def record_parameters(definition: Definition) -> dict[str, str]:
    docs = {f"{NAMESPACE}.record.doc": definition.get("doc")}
    docs |= {f"{NAMESPACE}.field.doc.{f['name']}": f.get("doc") for f in definition["fields"]}
    return _only_text(docs)


def enum_parameters(definition: Definition, *, metadata: bool, general: bool) -> dict[str, str]:
    short = definition["name"].rpartition(".")[2]
    notes = {
        f"{NAMESPACE}.enum.{note}.{short}": definition.get(note) for note in ("doc", "default")
    }
    prefix = GENERAL_ENUM if general else f"{NAMESPACE}.Enum"
    symbols = {
        f"{prefix}.{symbol}": str(index) if general else symbol
        for index, symbol in enumerate(definition["symbols"])
    }
    return (_only_text(notes) if metadata else {}) | {prefix: definition["name"]} | symbols


def text_parameters(definition: Definition) -> dict[str, str]:
    parameters = definition.get("connect.parameters", {})
    if not isinstance(parameters, dict):
        raise ValueError("connect.parameters is not an object")
    return {name: _as_text(value) for name, value in parameters.items()}


def annotate(schema: Schema, definition: Definition, default: Any, *, metadata: bool) -> Schema:
    """Add a type's `connect.*` properties, and the `default` of the field that has the type."""
    parameters = text_parameters(definition) if metadata else {}
    parameters |= {name: _as_text(v) for name, v in definition.items() if name.startswith("avro")}
    own_default = definition.get("connect.default")
    if metadata and default is not None and own_default is None:
        parameters[f"{NAMESPACE}.field.default"] = "true"
    doc = definition.get("connect.doc") if metadata else None
    return replace(
        with_parameters(schema, parameters),
        name=_name(schema, definition),
        version=_integer(definition, "connect.version"),
        doc=doc if isinstance(doc, str) else None,
        default=_default_text(schema, own_default if default is None else default),
    )


def _name(schema: Schema, definition: Definition) -> str | None:
    if schema.name in (DATE, TIME, TIMESTAMP, DECIMAL):
        return schema.name
    name = definition.get("connect.name", definition.get("name", schema.name))
    if name is not None and not isinstance(name, str):
        raise ValueError("connect.name is not a string")
    return None if name and name.startswith(f"{NAMESPACE}.ConnectDefault") else name


def _integer(definition: Definition, name: str) -> int | None:
    number = definition.get(name)
    if number is not None and (type(number) is not int or abs(number) >= 1 << 31):
        raise ValueError(f"{name} is not a 32-bit integer")
    return number


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _only_text(notes: dict[str, Any]) -> dict[str, str]:
    return {name: note for name, note in notes.items() if isinstance(note, str)}


def _default_text(schema: Schema, default: Any) -> str | None:
    """As in Java, a default that does not fit its type is ignored."""
    if default is None:
        return None
    try:
        value = _connect_value(schema, default, whole=False)
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except (ValueError, OverflowError):
        return None


def _connect_value(schema: Schema, value: Any, *, whole: bool) -> Any:
    """From Avro's JSON form of a default to Connect's. Raises `ValueError`.

    Records in arrays and maps must be `whole`, as filling each in could multiply their size.
    """
    kind = schema.type
    if value is None and schema.optional:
        return None
    if schema.name == f"{NAMESPACE}.Union" or schema.parameter(GENERAL_UNION):
        first, branch = schema.fields[0]
        return {first: _connect_value(replace(branch, optional=False), value, whole=whole)}
    match kind, value:
        case ("boolean", bool()) | ("string", str()):
            return value
        case _, bool():
            pass
        case "int8" | "int16" | "int32" | "int64", int():
            return int(np.dtype(kind).type(value))
        case "float32" | "float64", int() | float():
            return float(value)
        case "bytes", str():
            return base64.b64encode(value.encode("latin-1")).decode()
        case "array", list() if schema.values:
            return [_connect_value(schema.values, item, whole=True) for item in value]
        case "map", dict() if schema.values:
            return {
                name: _connect_value(schema.values, item, whole=True)
                for name, item in value.items()
            }
        case "map", [] if schema.keys:
            return {} if schema.keys.type == "string" else []
        case "struct", dict() if not whole or all(name in value for name, _ in schema.fields):
            return {
                name: json.loads(field.default)
                if field.default and name not in value
                else _connect_value(field, value.get(name), whole=whole)
                for name, field in schema.fields
            }
    raise ValueError("the default does not fit")
