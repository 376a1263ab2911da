"""Reading a Connect schema from the JSON that the JSON converter writes for it."""

import json
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import orjson
import pyarrow as pa
from cachetools import LRUCache, cached

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    JSON,
    MAX_SCHEMA_DEPTH,
    MAX_SCHEMA_SIZE,
    TIME,
    TIMESTAMP,
    Schema,
    Type,
)
from tailrace.formats.typed import decimals
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json

#: Of a schema's compact text, together with its defaults written out in full.
MAX_SCHEMA_CHARACTERS = 2 << 20

_CACHED_CHARACTERS, _ENTRY_OVERHEAD = 4 << 20, 256
_TYPES: dict[str, Type] = {
    **{kind: kind for kind in ("boolean", "int8", "int16", "int32", "int64", "string", "bytes")},
    **{kind: kind for kind in ("array", "map", "struct")},
    "float": "float32",
    "double": "float64",
}
# Java goes by these names, whatever type is given beside them.
_LOGICAL: dict[str, Type] = {DECIMAL: "bytes", DATE: "int32", TIME: "int32", TIMESTAMP: "int64"}
_TOO_DEEP = f"it is nested more than {MAX_SCHEMA_DEPTH} levels deep"


def parse_schema(text: str, *, null_takes_default: bool) -> Schema:
    """From checked JSON. Raises `ValueError`, whose message quotes none of it."""
    outcome, _ = _outcome(text, null_takes_default)
    if isinstance(outcome, str):
        raise ValueError(outcome)
    return outcome


@cached(LRUCache(_CACHED_CHARACTERS, lambda entry: entry[1] + _ENTRY_OVERHEAD), lock=Lock())
def _outcome(text: str, null_takes_default: bool) -> tuple[Schema | str, int]:
    """The schema or what is wrong with it, and its weight in the cache."""
    parser = _Parser(null_takes_default)
    try:
        parser.count(len(text))
        return parser.schema(_load(text), 1), parser.characters
    except ValueError as error:
        return str(error), len(text)


def _load(text: str) -> Any:
    """Numbers that Python might alter stay text, so that defaults are exact."""
    tree = json.loads(
        text,
        parse_float=orjson.Fragment,
        parse_int=lambda digits: int(digits) if len(digits) < 19 else orjson.Fragment(digits),
    )
    try:
        orjson.dumps(tree)
    except TypeError:
        raise ValueError(f"{_TOO_DEEP}, or holds half a surrogate pair") from None
    return tree


@dataclass(slots=True)
class _Parser:
    null_takes_default: bool
    characters: int = 0
    schemas: int = 0

    def count(self, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"it is over {MAX_SCHEMA_CHARACTERS:,} characters with its defaults")

    def schema(self, node: Any, depth: int) -> Schema:
        self.schemas += 1
        if depth > MAX_SCHEMA_DEPTH:
            raise ValueError(_TOO_DEEP)
        if self.schemas > MAX_SCHEMA_SIZE:
            raise ValueError(f"it holds more than {MAX_SCHEMA_SIZE:,} schemas")
        kind = _TYPES.get(_member(node, "type", str))
        if not kind:
            raise ValueError('a "type" is missing, or is not one of Kafka Connect\'s')
        name = _member(node, "name", str)
        kind = _LOGICAL.get(name, kind)
        inner = {"array": "items", "map": "values"}.get(kind)
        schema = Schema(
            kind,
            optional=node.get("optional") is True,
            # To Java this is a struct like any other, and is written as one.
            name=None if name == INSTANT else name,
            version=_member(node, "version", int),
            doc=_member(node, "doc", str),
            parameters=_parameters(node),
            fields=self._fields(node, depth) if kind == "struct" else (),
            keys=self._inner(node, "keys", depth) if kind == "map" else None,
            values=self._inner(node, inner, depth) if inner else None,
        )
        if name == DECIMAL and decimals.scale_of(schema) is None:
            limit = decimals.MAX_DIGITS
            raise ValueError(f'a decimal needs a "scale" parameter from -{limit} to {limit}')
        if "default" in node:
            return replace(schema, default=self._default(node["default"], schema))
        return schema

    def _inner(self, node: dict[str, Any], member: str, depth: int) -> Schema:
        if node.get(member) is None:
            raise ValueError(f'an array or map has no "{member}"')
        return self.schema(node[member], depth + 1)

    def _fields(self, node: dict[str, Any], depth: int) -> tuple[tuple[str, Schema], ...]:
        if (listed := _member(node, "fields", list)) is None:
            raise ValueError('a struct has no array of "fields"')
        fields: dict[str, Schema] = {}
        for field in listed:
            if not (name := _member(field, "field", str)) or name in fields:
                raise ValueError('a name under "field" is missing, empty or used twice')
            fields[name] = self.schema(field, depth + 1)
        return tuple(fields.items())

    def _default(self, given: Any, schema: Schema) -> str | None:
        column = pa.array([orjson.dumps(given).decode()], JSON)
        try:
            value = from_json(column, schema, null_takes_default=self.null_takes_default)
            text: str | None = to_json(Data(value, schema))[0].as_py()
        except Rejected as rejected:
            raise ValueError(f"a default cannot be read as a payload: {rejected.reason}") from None
        self.count(len(text or ""))
        return text


def _member(node: Any, name: str, kind: type) -> Any:
    """Like Java, this takes a member of another kind to be absent."""
    found = node.get(name) if isinstance(node, dict) else None
    return found if type(found) is kind else None


def _parameters(node: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    parameters = _member(node, "parameters", dict) or {}
    if not all(isinstance(value, str) for value in parameters.values()):
        raise ValueError('the values of "parameters" must be strings')
    return tuple(sorted(parameters.items()))
