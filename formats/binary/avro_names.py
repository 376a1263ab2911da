"""Parsing an Avro schema, with the names in it made full.

A registry holds what Java's parser accepts, and fastavro's refuses some of that: a reference to a
type with no namespace, symbols beyond ASCII, and decimals with a negative scale.
"""

import json
from collections import ChainMap
from typing import Any

#: A type or a field.
Definition = dict[str, Any]

RECORDS = ("record", "error")
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_HOLDS = {"array": "items", "map": "values"}


def parse(text: str, named: dict[str, Definition]) -> Any:
    """Adds the types that it defines to `named`. Raises `ValueError`."""
    try:
        schema = json.loads(text.removeprefix("\ufeff"))
        json.dumps(schema, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
        scope = ChainMap({}, named)
        schema = _resolved(schema, "", scope)
    except KeyError as error:
        raise ValueError(f"not an Avro schema: a definition lacks {error}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"not an Avro schema: {error}") from None
    named.update(scope.maps[0])
    return schema


def _resolved(schema: Any, namespace: str, named: ChainMap[str, Definition]) -> Any:
    if isinstance(schema, list):
        return [_resolved(branch, namespace, named) for branch in schema]
    kind = _checked(schema["type"] if isinstance(schema, dict) else schema, str, "a type")
    if kind in _PRIMITIVES:
        return schema
    if isinstance(schema, dict) and kind in _HOLDS:
        return schema | {_HOLDS[kind]: _resolved(schema[_HOLDS[kind]], namespace, named)}
    if isinstance(schema, dict) and kind in (*RECORDS, "enum", "fixed"):
        return _define(schema, namespace, named)
    for name in (_full(kind, namespace), kind):
        if name in named:
            return name
    raise ValueError(f"unknown type {kind}")


def _define(schema: Definition, namespace: str, named: ChainMap[str, Definition]) -> Definition:
    own = schema.get("namespace")
    name = _full(_checked(schema["name"], str, "a name"), namespace if own is None else own)
    if name in named.maps[0]:
        raise ValueError(f"{name} is defined twice")
    named[name] = definition = schema | {"name": name}
    if schema["type"] == "enum":
        for symbol in _checked(schema["symbols"], list, "symbols"):
            _checked(symbol, str, "a symbol")
    elif schema["type"] == "fixed":
        if _checked(schema["size"], int, "size") < 0:
            raise ValueError(f"the size of {name} is negative")
    else:
        inner = name.rpartition(".")[0]
        for field in _checked(schema["fields"], list, "fields"):
            _checked(field["name"], str, "a field's name")
            field["type"] = _resolved(field["type"], inner, named)
    return definition


def _full(name: str, namespace: str) -> str:
    return (name if "." in name else f"{namespace}.{name}").removeprefix(".")


def _checked(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{what} should be of the type {kind.__name__}")
    return value
