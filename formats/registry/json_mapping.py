"""From a JSON Schema to the shape of its values."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import orjson

from tailrace.core.schemas import (
    DECIMAL,
    INSTANT,
    MAX_SCHEMA_SIZE,
    SCHEMALESS,
    TEMPORAL,
    UUID,
    Schema,
    Type,
)
from tailrace.formats.binary.plan import GENERAL_ENUM, GENERAL_UNION
from tailrace.formats.json.faults import Budget
from tailrace.formats.json.values import ARRAY, BOOLEAN, NUMBER, OBJECT, STRING
from tailrace.formats.registry.json_documents import Documents, Node
from tailrace.formats.registry.json_shapes import ANY_KIND, LOGICAL, Shape
from tailrace.formats.typed.decimals import MAX_DIGITS, scale_of

ONE_OF, ENUM = "io.confluent.connect.json.OneOf", "io.confluent.connect.json.Enum"
#: Bounds the work on schemas whose references and alternatives multiply.
MAX_STEPS = 10 * MAX_SCHEMA_SIZE

_CHOICES = ("oneOf", "anyOf")
_SHAPING = {"type", "enum", "const", "properties", "additionalProperties", "items", *_CHOICES}
_PLAIN: dict[str, Type] = {"boolean": "boolean", "integer": "int64", "number": "float64"}
_NUMERIC = ("int8", "int16", "int32", "int64", "float32", "float64")
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
_NULL = Shape(SCHEMALESS, b"")

Parts = Sequence[Node]
#: The schemas being mapped on the way down to a value.
Path = frozenset[frozenset[Any]]


def parse_exactly(text: str) -> Any:
    """Numbers that Python or orjson would alter stay text, for the sake of defaults."""
    document = json.loads(
        text,
        parse_float=orjson.Fragment,
        parse_int=lambda digits: int(digits) if len(digits) < 19 else orjson.Fragment(digits),
    )
    json.dumps(document, ensure_ascii=False, default=str).encode()  # No half surrogate pairs.
    return document


class Mapper:
    """`unlisted` names a field that each struct gets for the members which it does not list."""

    def __init__(self, documents: Documents, *, general: bool, unlisted: str | None) -> None:
        self._documents = documents
        self._general = general
        self._unlisted = unlisted
        self._budget = Budget(0)
        self._steps = self._unions = 0

    def shape(self, nodes: Parts, path: Path = frozenset()) -> Shape:
        """Of the values that all the nodes allow. Raises `ValueError`."""
        parts = self._flattened(nodes)
        shaping = ((part.identity, frozenset(_SHAPING & part.keywords.keys())) for part in parts)
        here = frozenset(entry for entry in shaping if entry[1])
        if here in path:
            return Shape(SCHEMALESS, ANY_KIND)
        path |= {here}
        if _has(parts, "properties") or (branches := self._branches(parts)) is None:
            shapes = [self._typed(name, parts, path) for name in _types(parts)]
        else:
            shapes = [self.shape(branch, path) for branch in branches]
        if _first(parts, "nullable") is True:
            shapes.append(_NULL)
        shape = self._either(shapes)
        if _has(parts, "default"):
            shape = shape.with_default(
                orjson.dumps(_first(parts, "default")).decode(), self._budget
            )
        return shape

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ValueError(f"its references and alternatives expand to over {MAX_STEPS} schemas")

    def _flattened(self, nodes: Parts) -> list[Node]:
        parts = self._documents.flattened(nodes)
        self._spend(len(parts))
        return parts

    def _all_inside(self, parts: Parts, keyword: str) -> list[Node]:
        holders = (part for part in parts if keyword in part.keywords)
        return [self._documents.inside(part, part.keywords[keyword]) for part in holders]

    def _branches(self, parts: Parts) -> list[Parts] | None:
        """For each alternative of the first choice that affects shape: all that applies to it."""
        for at, part in enumerate(parts):
            for keyword in _CHOICES:
                options = [self._documents.inside(part, x) for x in part.keywords.get(keyword, ())]
                if any(_SHAPING & node.keywords.keys() for node in self._flattened(options)):
                    rest = [*parts[:at], part.without(keyword), *parts[at + 1 :]]
                    return [[*rest, option] for option in options]
        return None

    def _either(self, shapes: Sequence[Shape]) -> Shape:
        branches = [shape for shape in shapes if shape.kinds]
        if not branches:
            return _NULL
        first, optional = branches[0], any(shape.schema.optional for shape in shapes)
        if len(branches) == 1:
            return first.changed(optional=optional)
        if all(shape.is_like(first) for shape in branches):
            listed = all(shape.symbols for shape in branches)
            symbols = frozenset().union(*(shape.symbols for shape in branches if listed))
            plain = {} if first.schema.name in LOGICAL else {"name": None, "parameters": ()}
            merged = first.without_default().changed(optional=optional, doc=None, **plain)
            return replace(merged, symbols=symbols)
        schema = Schema("struct", optional, ONE_OF)
        prefix = f"{ONE_OF}.field."
        if self._general:
            name, prefix = f"connect_union_{self._unions}", "connect_union_field_"
            schema = replace(schema, name=name, parameters=((GENERAL_UNION, name),))
            self._unions += 1
        children = tuple(shape.without_default().changed(optional=True) for shape in branches)
        fields = tuple((f"{prefix}{at}", child.schema) for at, child in enumerate(children))
        kinds = bytes({kind for shape in branches for kind in shape.kinds})
        return Shape(replace(schema, fields=fields), kinds, "union", children)

    def _typed(self, name: str, parts: Parts, path: Path) -> Shape:
        if name == "null":
            return _NULL
        if name == "any":
            shape = Shape(SCHEMALESS, ANY_KIND)
        elif name == "object":
            shape = self._object(parts, path)
        elif name == "array":
            shape = self._array(parts, path)
        else:
            shape = self._scalar(name, parts)
        title, version = _title(parts), _first(parts, "connect.version")
        description = _first(parts, "description")
        # A title must not pass for a logical type that the values are not of.
        reserved = title in (*TEMPORAL, DECIMAL, INSTANT, UUID)
        return shape.changed(
            name=shape.schema.name if reserved else title,
            version=version if isinstance(version, int) else None,
            doc=description if isinstance(description, str) else None,
            parameters=shape.schema.parameters + tuple(_parameters(parts).items()),
        )

    def _scalar(self, name: str, parts: Parts) -> Shape:
        declared, title = _first(parts, "connect.type"), _title(parts)
        numeric = name in ("integer", "number")
        if title == DECIMAL and (numeric or declared == "bytes"):
            decimal = Schema("bytes", name=DECIMAL, parameters=tuple(_parameters(parts).items()))
            if scale_of(decimal) is None:
                raise ValueError(f"a Decimal in it lacks a scale, or has one past {MAX_DIGITS}")
            return Shape(Schema("bytes", name=DECIMAL), bytes([NUMBER, STRING]))
        if title in LOGICAL and numeric:
            return Shape(Schema(LOGICAL[title], name=title), bytes([NUMBER]))
        values = _allowed(parts) or ()
        self._spend(len(values) // 20)
        texts = [x if isinstance(x, str) else orjson.dumps(x).decode() for x in values]
        symbols = frozenset(texts)
        if name == "boolean":
            return Shape(Schema("boolean"), bytes([BOOLEAN]), symbols=symbols)
        if numeric and declared in _NUMERIC:
            # Confluent's converter writes NaN and the infinities as strings.
            kinds = [NUMBER, STRING] if declared.startswith("float") else [NUMBER]
            return Shape(Schema(declared), bytes(kinds), symbols=symbols)
        if numeric:
            form: Any = "number" if name == "number" else "leaf"
            return Shape(Schema(_PLAIN[name]), bytes([NUMBER]), form, symbols=symbols)
        if declared == "bytes":
            return Shape(Schema("bytes"), bytes([STRING]))
        words = [value for value in values if isinstance(value, str)]
        parameters = self._enum_parameters(words) if _has(parts, "enum") else ()
        return Shape(Schema("string", parameters=parameters), bytes([STRING]), symbols=symbols)

    def _enum_parameters(self, words: list[str]) -> tuple[tuple[str, str], ...]:
        if self._general:
            numbered = ((f"{GENERAL_ENUM}.{word}", str(at)) for at, word in enumerate(words))
            return ((GENERAL_ENUM, ""), *numbered)
        return ((ENUM, ""), *((f"{ENUM}.{word}", word) for word in words))

    def _array(self, parts: Parts, path: Path) -> Shape:
        by_position = _has(parts, "prefixItems") or any(
            isinstance(part.keywords.get("items"), list) for part in parts
        )
        items = [] if by_position else self._all_inside(parts, "items")
        if items and _first(parts, "connect.type") == "map":
            entry = self._properties(self._flattened(items))
            if entry.keys() == {"key", "value"}:
                keys, values = (self.shape(entry[name], path) for name in ("key", "value"))
                keys = keys.changed(optional=False)
                schema = Schema("map", keys=keys.schema, values=values.schema)
                return Shape(schema, bytes([ARRAY]), "entries", (keys, values))
        item = self.shape(items, path)
        return Shape(Schema("array", values=item.schema), bytes([ARRAY]), "array", (item,))

    def _object(self, parts: Parts, path: Path) -> Shape:
        if properties := self._properties(parts):
            return self._struct(parts, properties, path)
        rest = self._all_inside(parts, "additionalProperties")
        typed = any(isinstance(part.keywords.get("additionalProperties"), dict) for part in parts)
        if typed and not _has(parts, "patternProperties"):
            values = self.shape(rest, path)
            if values.schema.type != "json":
                schema = Schema("map", keys=Schema("string"), values=values.schema)
                return Shape(schema, bytes([OBJECT]), "map", (values,))
        return Shape(Schema("json"), bytes([OBJECT]))

    def _properties(self, parts: Parts) -> dict[str, list[Node]]:
        properties: dict[str, list[Node]] = {}
        for part in parts:
            for name, schema in part.keywords.get("properties", {}).items():
                properties.setdefault(name, []).append(self._documents.inside(part, schema))
        return properties

    def _struct(self, parts: Parts, properties: dict[str, list[Node]], path: Path) -> Shape:
        lists = [part.keywords.get("required") for part in parts]
        required = {name for names in lists if isinstance(names, list) for name in names}

        def place(name: str) -> float:
            index = _first(properties[name], "connect.index")
            return index if isinstance(index, int) else float("inf")

        members = {}
        for name in sorted(properties, key=place):
            shape = self.shape(properties[name], path)
            members[name] = shape if name in required else shape.changed(optional=True)
        variants: dict[str, list[Shape]] = {}
        for option in self._options(parts, {part.identity for part in parts}):
            for name, nodes in self._properties(option).items():
                if name not in members:
                    variants.setdefault(name, []).append(self.shape(nodes, path))
        for name, shapes in variants.items():
            members[name] = self._either([*dict.fromkeys(shapes), _NULL]).without_default()
        fields = [(name, shape.schema) for name, shape in members.items()]
        if spare := self._unlisted:
            while spare in members:
                spare = f"_{spare}"
            fields.append((spare, SCHEMALESS))
        schema = Schema("struct", fields=tuple(fields))
        return Shape(schema, bytes([OBJECT]), "struct", tuple(members.values()))

    def _options(self, parts: Parts, seen: set[int]) -> Iterator[Parts]:
        """The schemas that apply to only some of the values, at any depth of choice."""
        nodes = self._all_inside(parts, "then") + self._all_inside(parts, "else")
        for part in parts:
            for keyword in _CHOICES:
                nodes += (self._documents.inside(part, x) for x in part.keywords.get(keyword, ()))
        for node in nodes:
            option = [part for part in self._flattened([node]) if part.identity not in seen]
            seen.update(part.identity for part in option)
            yield option
            yield from self._options(option, seen)


def _has(parts: Parts, keyword: str) -> bool:
    return any(keyword in part.keywords for part in parts)


def _first(parts: Parts, keyword: str) -> Any:
    return next((part.keywords[keyword] for part in parts if keyword in part.keywords), None)


def _title(parts: Parts) -> str | None:
    """That of a logical type if there is one, else the innermost."""
    titles = [title for part in parts if isinstance(title := part.keywords.get("title"), str)]
    return max(reversed(titles), key=LOGICAL.__contains__, default=None)


def _parameters(parts: Parts) -> dict[str, str]:
    parameters = _first(parts, "connect.parameters") or {}
    return {name: str(text) for name, text in parameters.items() if isinstance(text, str | int)}


def _allowed(parts: Parts) -> list[Any] | None:
    return [_first(parts, "const")] if _has(parts, "const") else _first(parts, "enum")


def _types(parts: Parts) -> list[str]:
    """JSON Schema's names for what all the parts allow, or "any"."""
    declared = [part.keywords["type"] for part in parts if "type" in part.keywords]
    lists = [[names] if isinstance(names, str) else names for names in declared]
    if not lists and (values := _allowed(parts)) is not None:
        found = ["null" if x is None else _TYPE_OF.get(type(x), "number") for x in values]
        lists = [["number" if x == "integer" and "number" in found else x for x in found]]
    if not lists:
        implied = {"properties": "object", "additionalProperties": "object", "items": "array"}
        return [next((name for word, name in implied.items() if _has(parts, word)), "any")]
    names = list(dict.fromkeys(name for names in lists for name in names))
    if unknown := [name for name in names if name not in ("null", "number", *_TYPE_OF.values())]:
        raise ValueError(f"{unknown[0]!r} is not a type of JSON Schema")
    return [
        name
        for name in names
        if all(name in other or (name == "integer" and "number" in other) for other in lists)
    ]
