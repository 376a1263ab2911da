"""Connect's schemas as Confluent's AvroData maps them to Avro. Every schema has a mapping."""

import base64
import json
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import numpy as np
import pyarrow as pa

from tailrace.core import schemas
from tailrace.core.columns import Data
from tailrace.core.schemas import DATE, DECIMAL, TEMPORAL, TIME, TIMESTAMP, Schema
from tailrace.formats.binary.avro_metadata import ANY_PRECISION, NAMESPACE
from tailrace.formats.binary.avro_names import Definition
from tailrace.formats.binary.plan import GENERAL_ENUM, GENERAL_UNION
from tailrace.formats.files import avro_values as layouts
from tailrace.formats.files.avro_values import Layout
from tailrace.formats.files.table import CACHED_SCHEMAS
from tailrace.formats.typed import decimals
from tailrace.formats.typed.logical import InstantUnit, to_logical
from tailrace.formats.typed.nesting import is_instant, valid_rows

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_NAMED = ("record", "enum", "fixed")
_SCALARS: dict[str, tuple[str, Layout]] = {
    "boolean": ("boolean", layouts.Boolean()),
    **dict.fromkeys(("int8", "int16", "int32"), ("int", layouts.Integer())),
    "int64": ("long", layouts.Integer()),
    "float32": ("float", layouts.Float()),
    "float64": ("double", layouts.Float()),
    "bytes": ("bytes", layouts.Text()),
    **dict.fromkeys(("string", "json"), ("string", layouts.Text())),
}
_RESERVED = {"null", "array", "map", *_NAMED, *(name for name, _ in _SCALARS.values())}
_LOGICAL_TYPES = {DATE: "date", TIME: "time-millis", TIMESTAMP: "timestamp-millis"}
_FROM_FIELD = f"{NAMESPACE}.field.default"


@dataclass(frozen=True)
class SchemaOptions:
    #: Whether enums stay enums, and do not become strings.
    enhanced: bool = False
    #: Whether types get the `connect.*` properties.
    metadata: bool = True
    instant_unit: InstantUnit = "nanos"


class Mapped(NamedTuple):
    definition: Any
    layout: Layout


@lru_cache(CACHED_SCHEMAS)
def to_avro(schema: Schema, options: SchemaOptions) -> Mapped:
    return _Mapper(options).map(schema, "")


class _Mapper:
    """Each method takes the namespace of the record that the type is in."""

    def __init__(self, options: SchemaOptions) -> None:
        self._options = options
        self._names = set(_RESERVED)
        self._defined: dict[Hashable, Mapped] = {}
        self._defaults: dict[Schema, Any] = {}

    def map(self, schema: Schema, namespace: str) -> Mapped:
        if self._kind(schema) == "union":
            mapped = [self._required(branch, namespace) for _, branch in schema.fields]
            definitions = ["null"] * schema.optional + [each.definition for each in mapped]
            union = layouts.Union([each.layout for each in mapped], schema.optional)
            return Mapped(definitions, union)
        definition, layout = self._required(schema, namespace)
        if not schema.optional:
            return Mapped(definition, layout)
        # A union's default is of its first branch.
        if self._default(schema) is None:
            return Mapped(["null", definition], layouts.Nullable(layout, null_is_first=True))
        return Mapped([definition, "null"], layouts.Nullable(layout, null_is_first=False))

    def _kind(self, schema: Schema) -> str:
        if is_instant(schema):
            return "long"
        if schema.type == "struct":
            return "union" if self._is_union(schema) else "record"
        if schema.values:
            keys = schema.keys
            return "map" if keys and keys.type == "string" and not keys.optional else "array"
        if self._symbols(schema):
            return "enum"
        if _fixed_size(schema) is not None:
            return "fixed"
        return "bytes" if schema.type == "uint64" else _SCALARS[schema.type][0]

    def _is_union(self, schema: Schema) -> bool:
        """One whose branches Avro could not tell apart stays a record."""
        if not _marked_as_union(schema) or any(_marked_as_union(b) for _, b in schema.fields):
            return False
        kinds = [(self._kind(branch), branch.name) for _, branch in schema.fields]
        return 0 < len({(kind, kind in _NAMED and name) for kind, name in kinds}) == len(kinds)

    def _symbols(self, schema: Schema) -> tuple[str, ...]:
        """Those of an enum, if Avro allows them all."""
        if not self._options.enhanced or schema.type != "string":
            return ()
        prefixes = (f"{NAMESPACE}.Enum.", f"{GENERAL_ENUM}.")
        symbols = tuple(
            name.removeprefix(prefix)
            for prefix in prefixes
            for name, _ in schema.parameters
            if name.startswith(prefix)
        )
        is_sound = all(map(_NAME.fullmatch, symbols)) and len(set(symbols)) == len(symbols)
        return symbols if is_sound else ()

    def _required(self, schema: Schema, namespace: str) -> Mapped:
        kind = self._kind(schema)
        if kind in _NAMED:
            definition, layout = self._named(kind, schema, namespace)
        elif schema.values:
            definition, layout = self._collection(kind, schema, schema.values, namespace)
        else:
            definition, layout = _scalar(schema, self._options.instant_unit)
        if isinstance(definition, dict):
            definition |= self._properties(schema)
            if len(definition) == 1:
                definition = kind
        return Mapped(definition, layout)

    def _named(self, kind: str, schema: Schema, namespace: str) -> Mapped:
        """A definition the first time, then its name. Another type of that name gets a number."""
        symbols, size = self._symbols(schema), _fixed_size(schema)
        enum = schema.parameter(f"{NAMESPACE}.Enum") or schema.parameter(GENERAL_ENUM)
        wanted = (symbols and enum) or schema.name or f"{NAMESPACE}.ConnectDefault"
        parts = [_scrubbed(part) for part in wanted.split(".") if part] or ["x"]
        # Inside a namespace, readers disagree on how to define or refer to a type that has none.
        wanted = ".".join([namespace, *parts] if namespace and len(parts) == 1 else parts)
        identity = (wanted, schema.name, schema.fields, symbols, size)
        if known := self._defined.get(identity):
            return known
        full = _unused(wanted, self._names)
        self._names.add(full)
        own, _, short = full.rpartition(".")
        definition: Definition = {"type": kind, "name": short}
        if own != namespace:
            definition["namespace"] = own
        layout: Layout
        if symbols:
            definition |= _notes(schema, doc=f"enum.doc.{short}") | {"symbols": list(symbols)}
            if (default := schema.parameter(f"{NAMESPACE}.enum.default.{short}")) in symbols:
                definition["default"] = default
            layout = layouts.Enum(pa.array(symbols, pa.string()))
        elif size is not None:
            definition["size"], layout = size, layouts.Fixed(size)
        else:
            definition |= _notes(schema, doc="record.doc")
            definition["fields"], layout = self._fields(schema, own)
        self._defined[identity] = Mapped(full, layout)
        return Mapped(definition, layout)

    def _fields(self, schema: Schema, namespace: str) -> Mapped:
        fields, members = [], []
        for name, (given, field) in zip(_field_names(schema), schema.fields, strict=True):
            definition, layout = self.map(field, namespace)
            notes = _notes(schema, doc=f"field.doc.{given}")
            if (default := self._default(field)) is not None or field.optional:
                notes["default"] = default
            fields.append({"name": name, "type": definition} | notes)
            members.append(layout)
        return Mapped(fields, layouts.Record(members))

    def _collection(self, kind: str, schema: Schema, values: Schema, namespace: str) -> Mapped:
        if schema.keys and kind == "array":
            name = schema.name or f"{NAMESPACE}.MapEntry"
            entry = Schema("struct", name=name, fields=(("key", schema.keys), ("value", values)))
            definition, layout = self._named("record", entry, namespace)
            if isinstance(definition, dict) and (schema.name or definition["name"] != "MapEntry"):
                definition["connect.internal.type"] = "MapEntry"
        else:
            definition, layout = self.map(values, namespace)
        if kind == "map":
            entries = layouts.Blocks(layouts.Record([layouts.Text(), layout]))
            return Mapped({"type": kind, "values": definition}, entries)
        return Mapped({"type": kind, "items": definition}, layouts.Blocks(layout))

    def _properties(self, schema: Schema) -> Definition:
        for_avro = {name: text for name, text in schema.parameters if name.startswith("avro")}
        if not self._options.metadata or is_instant(schema):
            return for_avro
        parameters = {name: text for name, text in schema.parameters if name != _FROM_FIELD}
        properties = {
            "connect.doc": schema.doc,
            "connect.version": schema.version,
            "connect.parameters": parameters or None,
            "connect.default": None if schema.parameter(_FROM_FIELD) else self._default(schema),
            "connect.name": schema.name,
            "connect.type": schema.type if schema.type in ("int8", "int16") else None,
        }
        return {name: value for name, value in properties.items() if value is not None} | for_avro

    def _default(self, schema: Schema) -> Any:
        """In Avro's JSON form. None if there is none, or if that form cannot express it."""
        if not schema.default:
            return None
        if schema not in self._defaults:
            try:
                value = self._value(schema, json.loads(schema.default), is_default=True)
            except ValueError:
                value = None
            self._defaults[schema] = value
        return self._defaults[schema]

    def _value(self, schema: Schema, value: Any, *, is_default: bool = False) -> Any:
        kind = self._kind(schema)
        if schema.optional and (kind == "union" or not is_default):
            null_is_first = kind == "union" or self._default(schema) is None
            if null_is_first != (value is None):
                raise ValueError("it is not of the first branch")
            if value is None:
                return None
        if schema.type == "json":
            return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        match kind, value:
            case ("boolean", bool()) | ("string", str()) | ("float" | "double", int() | float()):
                json.dumps(value, allow_nan=False)
                return value
            case "int" | "long", int() if schema.type != "struct":
                return value
            case "enum", str() if value in self._symbols(schema):
                return value
            case "bytes" | "fixed", str():
                return base64.b64decode(value).decode("latin-1")
            case "union", dict():
                name, first = schema.fields[0]
                return self._value(replace(first, optional=False), value.get(name))
            case "record", dict():
                pairs = zip(_field_names(schema), schema.fields, strict=True)
                return {new: self._value(field, value.get(name)) for new, (name, field) in pairs}
            case "map", dict() if schema.values:
                return {name: self._value(schema.values, item) for name, item in value.items()}
            case "array", list() | dict() if not value:
                return []
            case "array", list() if schema.values and not schema.keys:
                return [self._value(schema.values, item) for item in value]
        raise ValueError("the default does not fit")


def _scalar(schema: Schema, unit: InstantUnit) -> Mapped:
    if is_instant(schema):
        counts = layouts.Converted(lambda at: to_logical(Data(at, schema), unit), layouts.Integer())
        return Mapped({"type": "long", "logicalType": f"timestamp-{unit}"}, counts)
    if schema.type == "uint64":
        decimal = {"type": "bytes", "scale": 0, "precision": 20, "logicalType": "decimal"}
        return Mapped(decimal, layouts.Converted(_unsigned_as_decimals, layouts.Text()))
    kind, layout = _SCALARS[schema.type]
    definition: Definition = {"type": kind}
    name = schema.name or ""
    if (scale := decimals.scale_of(schema)) is not None:
        stated = schema.parameter(schemas.PRECISION_PARAMETER) or ""
        precision = (stated.isdecimal() and len(stated) < 10 and int(stated)) or ANY_PRECISION
        definition |= {"scale": scale, "precision": precision}
        if 0 <= scale <= precision:
            definition["logicalType"] = "decimal"
    elif name in TEMPORAL and schema.type == f"int{TEMPORAL[name].bit_width}":
        definition["logicalType"] = _LOGICAL_TYPES.get(name, name)
    return Mapped(definition, layout)


def _unsigned_as_decimals(array: pa.Array) -> pa.Array:
    low = array.fill_null(0).to_numpy()
    return decimals.from_words(np.column_stack([low, np.zeros_like(low)]), valid_rows(array))


def _marked_as_union(schema: Schema) -> bool:
    return schema.name == f"{NAMESPACE}.Union" or schema.parameter(GENERAL_UNION) is not None


def _fixed_size(schema: Schema) -> int | None:
    size = schema.parameter("connect.fixed.size") or ""
    is_fixed = schema.type == "bytes" and schema.name != DECIMAL and size.isdecimal()
    return int(size) if is_fixed and len(size) < 10 else None


def _notes(schema: Schema, *, doc: str) -> Definition:
    text = schema.parameter(f"{NAMESPACE}.{doc}")
    return {} if text is None else {"doc": text}


def _field_names(schema: Schema) -> list[str]:
    """A name that Avro allows is kept, whatever the others become."""
    sound = {name for name, _ in schema.fields if _NAME.fullmatch(name)}
    names, taken = [], set(sound)
    for name, _ in schema.fields:
        names.append(name if name in sound else _unused(_scrubbed(name), taken))
        taken.add(names[-1])
        sound.discard(name)
    return names


def _scrubbed(name: str) -> str:
    """As under Confluent's `scrub.invalid.names`."""
    quoted = quote_plus(name, safe="*", errors="replace").replace("~", "%7E")
    return re.sub(r"\W", "_", quoted if _NAME.match(quoted) else f"x{quoted}")


def _unused(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}{number}" for number in count(2))
    return next(each for each in numbered if each not in taken) if name in taken else name
