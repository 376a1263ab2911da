"""Tailrace's columns in the notation that DumpSink.java has for Connect's objects.

A scalar is its type and its exact value, as in "int8 5"; a float is its bits, and all NaNs are
one. A struct or map is a dict, so that a hash table's order counts for nothing: the order of
fields is in the schema.
"""

import base64
import json
import math
import struct

from tailrace.core.schemas import DATE, DECIMAL, TIME, TIMESTAMP, Schema

_MILLIS = {DATE: 86_400_000, TIME: 1, TIMESTAMP: 1}
_JSON_TYPES = {bool: "boolean", int: "int64", float: "float64", str: "string"}


def float32(number):
    return f"float32 {struct.pack('>f', math.nan if math.isnan(number) else number).hex()}"


def float64(number):
    return f"float64 {struct.pack('>d', math.nan if math.isnan(number) else number).hex()}"


def column(mixed):
    """The schema and the value of each row."""
    found = {}
    for rows, data in mixed.groups:
        data.array.validate(full=True)
        assert data.array.type == data.schema.arrow
        described = _schema(data.schema)
        for row, value in zip(rows.tolist(), data.array.to_pylist(), strict=True):
            found[row] = described, _value(data.schema, value)
    return [found[row] for row in range(len(found))]


def json_header(text):
    """Only its spelling is lost: spaces, escapes, the order of members, and how a float is put."""
    return None if text is None else _schemaless(Schema("json"), json.loads(text))


def _schema(schema):
    if schema.type == "json":
        return None
    fields = [[name, _schema(field)] for name, field in schema.fields]
    described = {
        "type": schema.type,
        "optional": schema.optional,
        "name": schema.name,
        "version": schema.version,
        "doc": schema.doc,
        "parameters": dict(schema.parameters) or None,
        "default": schema.default and _value(schema, json.loads(schema.default)),
        "fields": fields if schema.type == "struct" else None,
        "keys": schema.keys and _schema(schema.keys),
        "values": schema.values and _schema(schema.values),
    }
    return {name: part for name, part in described.items() if part is not None}


def _value(schema, value):
    """Of an Arrow value, or of the same as JSON."""
    if value is None:
        return None
    match schema.type:
        case "json":
            return _schemaless(schema, json.loads(value))
        case "struct":
            return {name: _value(field, value[name]) for name, field in schema.fields}
        case "array":
            return [_value(schema.values, item) for item in value]
        case "map":
            pairs = value.items() if isinstance(value, dict) else value
            entries = {_value(schema.keys, key): _value(schema.values, v) for key, v in pairs}
            assert len(entries) == len(value)
            return entries
        case "bytes":
            raw = base64.b64decode(value) if isinstance(value, str) else value
            if schema.name == DECIMAL:
                unscaled = int.from_bytes(raw, signed=True)
                return f"decimal {unscaled}e{-int(schema.parameter('scale'))}"
            return f"bytes {raw.hex()}"
        case "float32":
            return float32(float(value))
        case "float64":
            return float64(float(value))
        case "boolean":
            return f"boolean {json.dumps(value)}"
    if schema.name in _MILLIS:
        return f"millis {value * _MILLIS[schema.name]}"
    return f"{schema.type} {value}"


def _schemaless(note, value):
    """`note` holds the types that transforms have given."""
    if note.type != "json":
        return _value(note, value)
    if kind := note.parameter("tailrace.noted.type"):
        return _value(Schema(kind, name=note.parameter("tailrace.noted.name")), value)
    plain = Schema("json")
    if isinstance(value, dict):
        notes = dict(note.fields)
        return {f"string {k}": _schemaless(notes.get(k, plain), v) for k, v in value.items()}
    if isinstance(value, list):
        return [_schemaless(plain, item) for item in value]
    return None if value is None else _value(Schema(_JSON_TYPES[type(value)]), value)
