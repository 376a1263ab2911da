"""Inferring the type of one value from its text, by the rules of Connect's `Values`."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    JSON,
    MAX_SCHEMA_DEPTH,
    SCHEMALESS,
    TIME,
    TIMESTAMP,
    Schema,
    Type,
)
from tailrace.formats.typed.decimals import MAX_DIGITS
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json

_TOKEN = re.compile(
    r"""\s*("(?:\\.|[^"\\])*"                        # a quoted string
    |(?:\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d\.\d{3}Z     # a time, whose colons do not end it
    |(?:\\.|[^:,{}\[\]"\\])+
    |.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NUMBER = re.compile(r"([+-]?\d+(\.\d*)?|[+-]\.\d+)([eE][+-]?\d+)?", re.ASCII)
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d\.\d{3}Z"
# The form of each, how to complete it to an instant, and the unit that it counts.
_TEMPORAL = [
    (_DAY, "{}T00:00Z", timedelta(days=1), Schema("int32", name=DATE, version=1)),
    (_CLOCK, "1970-01-01T{}", _MILLISECOND, Schema("int32", name=TIME, version=1)),
    (f"{_DAY}T{_CLOCK}", "{}", _MILLISECOND, Schema("int64", name=TIMESTAMP, version=1)),
]
_WIDENING: list[Type] = ["int8", "int16", "int32", "int64", "float32", "float64"]
_STRING = Schema("string")


@dataclass(frozen=True, slots=True)
class _Value:
    schema: Schema
    json: str

    def data(self) -> Data:
        column = pa.array([self.json], JSON)
        return Data(from_json(column, self.schema, null_takes_default=False), self.schema)


def read_literal(text: str) -> Data:
    """One row: null, a boolean, a number, a date or time, an array, a map, or else a string.

    An array or map whose items share no type has no schema. Text that only begins as a value,
    such as `1,2`, is a string, where Connect would drop the rest.
    """
    tokens = [token.strip() for token in _TOKEN.findall(text.strip())][::-1]
    try:
        if tokens and not tokens[-1].startswith('"'):
            value = _parse(tokens, 0)
            if not tokens:
                return value.data()
    except (ValueError, IndexError, InvalidOperation, Rejected):
        pass
    return Data(pa.array([text]), _STRING)


def _parse(tokens: list[str], depth: int) -> _Value:
    """Take one value off the end of the reversed tokens."""
    token = tokens.pop()
    if depth > MAX_SCHEMA_DEPTH:
        raise ValueError("nested too deep")
    if token == "[":
        elements = []
        while tokens[-1] != "]":
            elements.append(_parse(tokens, depth + 1))
            if tokens[-1] != "]":
                _expect(tokens, ",")
        tokens.pop()
        schema, texts = _unify(elements)
        array = Schema("array", values=schema) if schema else SCHEMALESS
        return _Value(array, f"[{','.join(texts)}]")
    if token == "{":
        keys, values = [], []
        while tokens[-1] != "}":
            keys.append(_parse(tokens, depth + 1))
            _expect(tokens, ":")
            values.append(_parse(tokens, depth + 1))
            if tokens[-1] == ",":
                tokens.pop()
        tokens.pop()
        return _map(keys, values)
    if token in ("null", "true", "false"):
        return _Value(SCHEMALESS if token == "null" else Schema("boolean"), token)
    if len(token) > 1 and token.startswith('"'):
        return _temporal(token[1:-1]) or _Value(_STRING, json.dumps(token[1:-1]))
    return _temporal(token) or _number(token)


def _expect(tokens: list[str], wanted: str) -> None:
    if tokens.pop() != wanted:
        raise ValueError(f"expected {wanted}")


def _map(keys: list[_Value], values: list[_Value]) -> _Value:
    if any(key.json == "null" for key in keys):
        raise ValueError("a null key")
    (key_schema, names), (value_schema, texts) = _unify(keys), _unify(values)
    entries = dict(zip(names, texts, strict=True)).items()
    if all(key.schema == _STRING for key in keys):
        text = "{" + ",".join(f"{name}:{value}" for name, value in entries) + "}"
    else:
        text = "[" + ",".join(f"[{name},{value}]" for name, value in entries) + "]"
    if key_schema and value_schema:
        return _Value(Schema("map", keys=key_schema, values=value_schema), text)
    return _Value(SCHEMALESS, text)


def _unify(values: list[_Value]) -> tuple[Schema | None, list[str]]:
    """The schema that all share or widen to, if any, and their JSON."""
    schemas = {value.schema for value in values if value.json != "null"}
    if schemas and all(each.type in _WIDENING and not each.name for each in schemas):
        schemas = {max(schemas, key=lambda each: _WIDENING.index(each.type))}
    if len(schemas) == 1 and SCHEMALESS not in schemas:
        if any(value.json == "null" for value in values):
            raise ValueError("a null among values whose schema is required")
        return schemas.pop(), [value.json for value in values]
    return None, [to_json(value.data())[0].as_py() or "null" for value in values]


def _temporal(token: str) -> _Value | None:
    token = token.replace("\\:", ":")
    for form, completed, unit, schema in _TEMPORAL:
        if re.fullmatch(form, token, re.ASCII):
            try:
                instant = datetime.fromisoformat(completed.format(token))
            except ValueError:
                return None
            return _Value(schema, str((instant - _EPOCH) // unit))
    return None


def _number(token: str) -> _Value:
    """The narrowest integer that holds it, else a float, and a decimal for long runs of digits."""
    if not _NUMBER.fullmatch(token) or abs((number := Decimal(token)).adjusted()) >= MAX_DIGITS:
        raise ValueError("not a number")
    if number == int(number):
        for kind in _WIDENING[:4]:
            if np.iinfo(kind).min <= number <= np.iinfo(kind).max:
                return _Value(Schema(kind), str(int(number)))
    scale = -int(number.as_tuple().exponent)
    for kind in _WIDENING[4:] if scale else ():
        if abs(float(number)) <= float(np.finfo(kind).max):
            return _Value(Schema(kind), str(number))
    schema = Schema("bytes", name=DECIMAL, version=1, parameters=(("scale", str(scale)),))
    return _Value(schema, str(number))
