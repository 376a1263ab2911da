"""Avro schemas as Confluent's AvroData maps them, compiled for reading."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.keys import Settings, key
from tailrace.core.columns import Data
from tailrace.core.kernels import spans
from tailrace.core.schemas import DECIMAL, SCHEMALESS, TIME, Schema
from tailrace.formats.binary import avro_scan as kinds
from tailrace.formats.binary.avro_metadata import (
    NAMESPACE,
    annotate,
    enum_parameters,
    record_parameters,
    scalar_schema,
    text_parameters,
)
from tailrace.formats.binary.avro_names import RECORDS, Definition, parse
from tailrace.formats.binary.columns import Column, Leaf, List, Path, Refuse, Struct, explain
from tailrace.formats.binary.dynamic import dynamic_json
from tailrace.formats.binary.plan import (
    GENERAL_UNION,
    Decoder,
    Plan,
    Step,
    check_depth,
    fields_of,
    with_parameters,
)
from tailrace.formats.binary.scanning import FINE, TRAILING
from tailrace.formats.text import MS_PER_DAY

#: The kind of step for each scalar type, and its size in bytes if that is fixed.
_SCALARS = {
    "boolean": (kinds.BOOLEAN, 1),
    "int": (kinds.INTEGER, 0),
    "long": (kinds.INTEGER, 0),
    "float": (kinds.FLOAT, 4),
    "double": (kinds.FLOAT, 8),
    "bytes": (kinds.TEXT, 0),
    "string": (kinds.TEXT, 0),
}
#: What Confluent's converter writes for a value with no schema.
_ANYTHING = f"{NAMESPACE}.Anything"


class AvroMapping(Settings):
    enhanced: bool = key(
        "enhanced.avro.schema.support",
        False,
        "Name a union's branches by the full names of their types.",
    )
    metadata: bool = key(
        "connect.meta.data", True, "Keep docs and connect.parameters in the converted schema."
    )
    general: bool = key(
        "generalized.sum.type.support",
        False,
        "Name a union's branches connect_union_field_0 and so on.",
    )
    flatten_singletons: bool = key(
        "flatten.singleton.unions", True, "Read a union of one branch as that branch."
    )
    refuse_trailing: bool = key(
        "avro.fail.on.trailing.data", True, "Reject a record with bytes left after its value."
    )


def avro_decoder(
    text: str, mapping: AvroMapping, references: Iterable[str] = (), version: int | None = None
) -> Decoder:
    """`references` are schemas that define named types, dependencies first. Raises `ValueError`."""
    named: dict[str, Definition] = {}
    try:
        for reference in references:
            parse(reference, named)
        compiler = _Compiler(mapping, named)
        root = compiler.compile(parse(text, named))
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    if root.column.schema.type == "json":
        root.column.schema = SCHEMALESS
    elif root.column.schema.version is None:
        root.column.schema = replace(root.column.schema, version=version)
    tolerated = FINE if mapping.refuse_trailing else TRAILING
    return Decoder(kinds.scan, compiler.plan, root, tolerated=tolerated)


class _Compiler:
    def __init__(self, mapping: AvroMapping, named: dict[str, Definition]) -> None:
        self.plan = Plan()
        self._mapping, self._named = mapping, named
        self._unions = count()
        #: The records being expanded. Inside JSON every record is a link, so each compiles once.
        self._open: set[str] = set()
        self._in_json = False

    def compile(self, schema: Any) -> Step:
        root = self._step(schema, ())
        self._in_json = True
        self.plan.finish(self._linked)
        return root

    def _linked(self, name: str) -> Step:
        step = self._record(self._named[name], (name.rpartition(".")[2],))
        if name == _ANYTHING:
            step.column = self.plan.derive(step.column, SCHEMALESS, dynamic_json)
        return step

    def _definition(self, schema: Any) -> Definition:
        if isinstance(schema, list):
            return {"type": "union", "branches": schema}
        if isinstance(schema, dict):
            return schema
        return {"type": schema} if schema in (*_SCALARS, "null") else self._named[schema]

    def _step(self, schema: Any, path: Path, default: Any = None) -> Step:
        check_depth(path)
        definition = self._definition(schema)
        kind = definition["type"]
        if kind == "union":
            return self._union(definition["branches"], path, default)
        if kind == "null":
            return Step(kinds.NULL, self.plan.add(Leaf(SCHEMALESS, path)))
        if kind in RECORDS and (self._in_json or definition["name"] in (*self._open, _ANYTHING)):
            return self.plan.link(kinds.RECORD, definition["name"], path)
        compilers = {"enum": self._enum, "array": self._array, "map": self._map}
        step = (self._record if kind in RECORDS else compilers.get(kind, self._scalar))(
            definition, path
        )
        self._annotate(step.column, definition, default)
        check = {TIME: _checked_times, DECIMAL: _checked_decimals}.get(
            step.column.schema.name or ""
        )
        if check:
            step.column = self.plan.derive(step.column, step.column.schema, check)
        return step

    def _annotate(self, column: Column, definition: Definition, default: Any) -> None:
        # Reading these takes time even if nothing of them is kept.
        self.plan.count(len(definition) + len(f"{default}{definition.get('connect.default')}"))
        schema = annotate(column.schema, definition, default, metadata=self._mapping.metadata)
        self.plan.describe(column, schema)

    def _scalar(self, definition: Definition, path: Path) -> Step:
        kind, size = _SCALARS.get(definition["type"]) or (kinds.FIXED, definition["size"])
        if size >= 1 << 31:
            raise ValueError(f"{definition['name']} is larger than a record can be")
        return Step(kind, self.plan.add(Leaf(scalar_schema(definition), path)), size)

    def _enum(self, definition: Definition, path: Path) -> Step:
        symbols = pa.array(definition["symbols"], pa.string())
        parameters = enum_parameters(
            definition, metadata=self._mapping.metadata, general=self._mapping.general
        )
        column = self.plan.derive(
            self.plan.add(Leaf(Schema("int64"), path)),
            with_parameters(Schema("string"), parameters),
            lambda indexes, _refuse: symbols.take(indexes.array),
            max(map(len, definition["symbols"]), default=0),
        )
        return Step(kinds.ENUM, column, len(symbols))

    def _record(self, definition: Definition, path: Path) -> Step:
        self._open.add(definition["name"])
        steps = [self._field(field, path) for field in definition["fields"]]
        self._open.remove(definition["name"])
        parameters = record_parameters(definition) if self._mapping.metadata else {}
        return self._struct(steps, path, tuple(parameters.items()))

    def _field(self, field: Definition, path: Path) -> Step:
        step = self._step(field["type"], (*path, field["name"]), field.get("default"))
        if self._mapping.metadata and (parameters := text_parameters(field)):
            self.plan.describe(step.column, with_parameters(step.column.schema, parameters))
        return step

    def _struct(self, steps: list[Step], path: Path, parameters: tuple = ()) -> Step:
        members = [step.column for step in steps]
        schema = Schema("struct", parameters=parameters, fields=fields_of(members))
        return Step(kinds.RECORD, self.plan.add(Struct(schema, path, members)), children=steps)

    def _array(self, definition: Definition, path: Path) -> Step:
        item = self._definition(definition["items"])
        if item["type"] in RECORDS and (
            item["name"] == f"{NAMESPACE}.MapEntry"
            or item.get("connect.internal.type") == "MapEntry"
        ):
            if sorted(field["name"] for field in item["fields"]) != ["key", "value"]:
                raise ValueError(f"{item['name']} is a map's entry, so it needs a key and a value")
            return self._entries(item["fields"], path)
        step = self._step(definition["items"], (*path, ""))
        return self._list(Schema("array", values=step.column.schema), step, path)

    def _map(self, definition: Definition, path: Path) -> Step:
        fields = [
            {"name": "key", "type": "string"},
            {"name": "value", "type": definition["values"]},
        ]
        return self._entries(fields, path)

    def _entries(self, fields: list[Definition], path: Path) -> Step:
        steps = [self._step(field["type"], (*path, field["name"])) for field in fields]
        entry = self._struct(sorted(steps, key=lambda step: step.column.path), path)
        entry.children = steps
        (_, keys), (_, values) = entry.column.schema.fields
        return self._list(Schema("map", keys=keys, values=values), entry, path)

    def _list(self, schema: Schema, item: Step, path: Path) -> Step:
        item.within = column = self.plan.add(List(schema, path, item.column))
        return Step(kinds.ARRAY, column, children=[item])

    def _union(self, branches: list[Any], path: Path, default: Any) -> Step:
        definitions = [self._definition(branch) for branch in branches]
        types = [definition["type"] for definition in definitions]
        if "union" in types or types.count("null") > 1:
            raise ValueError("not an Avro schema: a union holds a union, or null twice")
        real = [index for index, kind in enumerate(types) if kind != "null"]
        nullable = len(real) < len(types)
        if len(real) == 1 and (nullable or self._mapping.flatten_singletons):
            # As in Confluent's mapping, the field's default is dropped.
            steps = {real[0]: self._step(branches[real[0]], path)}
            column = steps[real[0]].column
            column.schema = replace(column.schema, optional=nullable)
        elif not real:
            steps, column = {}, self.plan.add(Leaf(SCHEMALESS, path))
        else:
            schema = self._union_schema(nullable)
            names = {index: self._branch(definitions[index], index) for index in real}
            if len(set(names.values())) < len(names) and not self._mapping.enhanced:
                hint = "two branches share a name: set enhanced.avro.schema.support=true"
                raise ValueError(explain(path, hint))
            steps = {index: self._step(branches[index], (*path, names[index])) for index in real}
            members = [step.column for step in steps.values()]
            for member in members:
                member.schema = replace(member.schema, optional=True)
            column = self.plan.add(
                Struct(replace(schema, fields=fields_of(members)), path, members)
            )
            for step in steps.values():
                step.within = column
            self._annotate(column, {"type": "union"}, default)
        children = [steps.get(index) or Step(kinds.NULL, column) for index in range(len(types))]
        return Step(kinds.UNION, column, children=children)

    def _union_schema(self, optional: bool) -> Schema:
        if not self._mapping.general:
            return Schema("struct", optional, f"{NAMESPACE}.Union")
        name = f"connect_union_{next(self._unions)}"
        return Schema("struct", optional, name, parameters=((GENERAL_UNION, name),))

    def _branch(self, definition: Definition, index: int) -> str:
        if self._mapping.general:
            return f"connect_union_field_{index}"
        name = str(definition.get("name", definition["type"]))
        return name if self._mapping.enhanced else name.rpartition(".")[2]


def _checked_times(times: Data, refuse: Refuse) -> pa.Array:
    millis = times.array.fill_null(0).to_numpy()
    refuse((millis < 0) | (millis > MS_PER_DAY), "the time is not within a day")
    return times.array


def _checked_decimals(decimals: Data, refuse: Refuse) -> pa.Array:
    _, offsets, valid = spans(decimals.array)
    refuse(valid & (np.diff(offsets) == 0), "the decimal has no bytes")
    return decimals.array
