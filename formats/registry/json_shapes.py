"""Reading JSON whose schema has unions, open objects and maps as lists of entries.

A misfit is noted and not raised, so that one pass finds all bad rows and can compare the
alternatives of a union.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags, Int32s
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    JSON,
    MAX_SCHEMA_DEPTH,
    MAX_SCHEMA_SIZE,
    TIME,
    TIMESTAMP,
    Schema,
    Type,
)
from tailrace.formats.json.faults import CELL_BYTES, Budget
from tailrace.formats.json.values import ARRAY, BOOLEAN, NULL, NUMBER, OBJECT, STRING, Items, Values
from tailrace.formats.registry.json_numbers import rounded
from tailrace.formats.typed.nesting import nested, valid_rows
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json

ANY_KIND = bytes([STRING, NUMBER, BOOLEAN, OBJECT, ARRAY])
LOGICAL: dict[str, Type] = {DATE: "int32", TIME: "int32", TIMESTAMP: "int64", DECIMAL: "bytes"}
#: How much a finding counts against an alternative. Of one weight, no record has enough to
#: outweigh the next.
UNTYPED, UNLISTED, NO_SYMBOL, MISFIT = 0.5, 1.0, 2.0**31, 2.0**62

Indexes = NDArray[np.integer]
#: What becomes of a "number" that would lose digits.
Inexact = Literal["reject-integers", "reject", "round"]


@dataclass(frozen=True)
class Shape:
    """A schema, with how JSON spells its values. Raises `ValueError` past a schema's limits."""

    schema: Schema
    #: The kinds of JSON value that it takes, apart from null.
    kinds: bytes
    #: A "number" is a float64 only for want of a better type. "entries" are {key, value} objects.
    form: Literal["leaf", "number", "struct", "array", "map", "entries", "union"] = "leaf"
    #: A struct's schema may end with one more field, for the members that it does not list.
    children: tuple["Shape", ...] = ()
    #: The texts of its `enum` or `const`, which tell alternatives apart.
    symbols: frozenset[str] = frozenset()
    default: pa.Array | None = field(default=None, compare=False)
    size: int = field(init=False)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        size = 1 + sum(child.size for child in self.children)
        depth = 1 + max((child.depth for child in self.children), default=0)
        if size > MAX_SCHEMA_SIZE:
            raise ValueError(f"it expands to more than {MAX_SCHEMA_SIZE} schemas")
        if depth > MAX_SCHEMA_DEPTH:
            raise ValueError(f"it is nested more than {MAX_SCHEMA_DEPTH} levels deep")
        vars(self).update(size=size, depth=depth)

    def changed(self, **changes: Any) -> "Shape":
        return replace(self, schema=replace(self.schema, **changes))

    def is_like(self, other: "Shape") -> bool:
        """Whether the two differ only in which values they allow, and so need no union."""
        if self.children or other.children:
            return (self.schema, self.children) == (other.schema, other.children)
        return self._meaning() == other._meaning()

    def _meaning(self) -> tuple[Any, ...]:
        schema = self.schema
        logical = (schema.name, schema.parameters) if schema.name in LOGICAL else None
        return schema.type, self.kinds, self.form, logical

    def without_default(self) -> "Shape":
        return replace(self.changed(default=None), default=None)

    def with_default(self, text: str, budget: Budget) -> "Shape":
        """A default that does not fit is none: to JSON Schema it is only an annotation."""
        if text != "null":
            reader = Reader("round", budget)
            value, findings = reader.read(self, Values.of(pa.array([text], JSON)))
            if not any(finding.weight == MISFIT for finding in findings):
                written = to_json(Data(value, self.schema))[0].as_py()
                return replace(self.changed(default=written), default=value)
        return self.without_default()


@dataclass(frozen=True, slots=True)
class Finding:
    #: Which values it is about. One may be listed more than once.
    items: Indexes
    weight: float
    reason: str = ""


Result = tuple[pa.Array, list[Finding]]


@dataclass(frozen=True, slots=True)
class Reader:
    inexact: Inexact
    budget: Budget
    in_union: bool = False

    def read(
        self, shape: Shape, values: Values, path: str = "$", wanted: Flags | bool = True
    ) -> Result:
        """`wanted` marks the values whose parents are not null. A misfit's slot holds anything."""
        null = values.kinds == NULL
        self.budget.charge(len(values) * CELL_BYTES * len(shape.schema.fields))
        foreign = ~null
        for kind in shape.kinds:
            foreign &= values.kinds != kind
        findings = _found(foreign, MISFIT, f"{path} is not of a type that its schema allows")
        if findings:
            values = _blanked(values, foreign)
        if values.kinds.any():
            array, inner = getattr(self, f"_{shape.form}")(shape, values, path)
            findings += inner
        else:
            self.budget.charge(len(values) * CELL_BYTES * (shape.size - 1))
            array = pa.nulls(len(values), shape.schema.arrow)
        lacking = null & wanted
        if shape.default is not None:
            filled = lacking & (values.ends == 0) if shape.schema.optional else lacking
            if filled.any():
                self.budget.charge(int(filled.sum()) * shape.default.nbytes)
                sources = np.where(filled, len(array), np.arange(len(array)))
                array = pa.concat_arrays([array, shape.default]).take(sources)
        elif not shape.schema.optional:
            findings += _found(lacking, MISFIT, f"{path} is required, but is null or absent")
        return array, findings

    def _leaf(self, shape: Shape, values: Values, path: str) -> Result:
        if shape.schema.type == "json":
            return values.json(), _found(values.kinds > 0, UNTYPED) if self.in_union else []
        schema = replace(shape.schema, optional=True, default=None)
        findings = []
        while True:
            try:
                array = from_json(values.json(), schema, null_takes_default=False)
                break
            except Rejected as rejected:
                findings += _misfits(rejected, path)
                values = _blanked(values, np.asarray(rejected.rows))
        if self.in_union and shape.symbols:
            symbols = pa.array(shape.symbols, pa.string())
            listed = pc.is_in(values.text(path), symbols).to_numpy(zero_copy_only=False)
            findings += _found(~listed & (values.kinds > 0), NO_SYMBOL)
        return array, findings

    def _number(self, shape: Shape, values: Values, path: str) -> Result:
        array, findings = self._leaf(shape, values, path)
        if self.inexact != "round":
            if self.inexact == "reject-integers":
                values = _blanked(values, values.fractional())
            reason = (
                f"{path} has more digits than a float64 holds; "
                "tailrace.inexact.numbers=round accepts that"
            )
            findings += _found(rounded(values, array), MISFIT, reason)
        return array, findings

    def _struct(self, shape: Shape, values: Values, path: str) -> Result:
        listed = [name for name, _ in shape.schema.fields[: len(shape.children)]]
        members, columns, strangers, findings = _members(values, listed, path)
        present, arrays = values.kinds > 0, []
        for name, child, column in zip(listed, shape.children, columns, strict=True):
            array, inner = self.read(child, column, f"{path}.{name}", present)
            arrays.append(array)
            findings += inner
        if len(strangers):
            reason = f"{path} has a member that its schema does not list"
            findings.append(Finding(members.parents(strangers), UNLISTED, reason))
        if len(shape.schema.fields) > len(listed):
            arrays.append(_objects(members, strangers))
        return _nested(shape, values, arrays), findings

    def _array(self, shape: Shape, values: Values, path: str) -> Result:
        items = values.split(ARRAY)
        array, findings = self.read(shape.children[0], items.values, f"{path}[]")
        return _nested(shape, values, [array], items.offsets), _of_parents(findings, items)

    def _map(self, shape: Shape, values: Values, path: str) -> Result:
        members = values.split(OBJECT)
        names = members.names(np.arange(len(members.values)))
        keys, findings = self._leaf(Shape(Schema("string"), b""), names, f"a key of {path}")
        array, inner = self.read(shape.children[0], members.values, f"{path}.*")
        return _mapped(shape, values, members, keys, array, findings + inner)

    def _entries(self, shape: Shape, values: Values, path: str) -> Result:
        items = values.split(ARRAY)
        members, columns, strangers, findings = _members(items.values, ["key", "value"], path)
        keys, of_keys = self.read(shape.children[0], columns[0], f"{path}[].key")
        array, of_values = self.read(shape.children[1], columns[1], f"{path}[].value")
        malformed = items.values.kinds != OBJECT
        malformed[members.parents(strangers)] = True
        findings += _found(malformed, MISFIT, f"{path} has an entry that is not {{key, value}}")
        return _mapped(shape, values, items, keys, array, findings + of_keys + of_values)

    def _union(self, shape: Shape, values: Values, path: str) -> Result:
        reader = replace(self, in_union=True)
        least, chosen = np.full(len(values), np.inf), np.full(len(values), -1)
        trials = []
        for index, branch in enumerate(shape.children):
            tried = np.flatnonzero(np.isin(values.kinds, list(branch.kinds)))
            array, findings = reader.read(branch, values.take(tried), f"{path}<{index}>")
            costs = np.zeros(len(tried))
            for finding in findings:
                np.add.at(costs, finding.items, finding.weight)
            better = costs < least[tried]
            least[tried[better]], chosen[tried[better]] = costs[better], index
            trials.append((tried, array, findings))
        arrays, kept = [], []
        for index, (tried, array, findings) in enumerate(trials):
            won = chosen[tried] == index
            sources = np.zeros(len(values), np.int64)
            sources[tried] = np.arange(len(tried))
            self.budget.charge(len(values) * CELL_BYTES * (shape.children[index].size - 1))
            arrays.append(array.take(pa.array(sources, mask=chosen != index)))
            kept += [replace(f, items=tried[f.items[won[f.items]]]) for f in findings]
        return _nested(shape, values, arrays), [finding for finding in kept if len(finding.items)]


def _found(flags: Flags, weight: float, reason: str = "") -> list[Finding]:
    return [Finding(np.flatnonzero(flags), weight, reason)] if flags.any() else []


def _misfits(rejected: Rejected, path: str) -> list[Finding]:
    if not len(rejected.rows):
        raise rejected
    rows = defaultdict(list)
    for row, reason in zip(rejected.rows, rejected.reasons, strict=True):
        rows[reason].append(row)
    return [Finding(np.array(rows[reason]), MISFIT, f"{path}: {reason}") for reason in rows]


def _of_parents(findings: list[Finding], items: Items) -> list[Finding]:
    return [replace(finding, items=items.parents(finding.items)) for finding in findings]


def _blanked(values: Values, which: Flags | Indexes) -> Values:
    kinds = values.kinds.copy()
    kinds[which] = NULL
    return replace(values, kinds=kinds)


def _members(
    objects: Values, listed: list[str], path: str
) -> tuple[Items, list[Values], Indexes, list[Finding]]:
    """The members, a column of them for each listed name, and which are of other names."""
    findings = []
    while True:
        members = objects.split(OBJECT)
        try:
            names, codes = members.distinct_names()
            break
        except Rejected as rejected:
            findings += _misfits(rejected, path)
            objects = _blanked(objects, np.asarray(rejected.rows))
    places = {name: place for place, name in enumerate(listed)}
    targets = [places.get(name, -1) for name in names]
    strangers = np.flatnonzero(np.array(targets)[codes] < 0) if -1 in targets else np.arange(0)
    return members, members.columns(codes, targets, len(listed)), strangers, findings


def _objects(members: Items, kept: Indexes) -> pa.Array:
    """For each parent, an object of its members among those kept, or null if it has none."""
    spans = replace(
        members.values, starts=members.name_starts, kinds=np.ones_like(members.values.kinds)
    )
    offsets = np.searchsorted(kept, members.offsets).astype(np.int32)
    texts = spans.take(kept).json().storage
    lists = pa.ListArray.from_arrays(offsets, texts, mask=pa.array(np.diff(offsets) == 0))
    joined = pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")
    return pa.ExtensionArray.from_storage(JSON, joined)


def _mapped(
    shape: Shape,
    values: Values,
    items: Items,
    keys: pa.Array,
    array: pa.Array,
    findings: list[Finding],
) -> Result:
    """Of two entries with one key, the last wins. A key is null only in a misfit."""
    kept = np.flatnonzero(valid_rows(keys))
    if len(kept):
        plain = keys if keys.type == pa.string() else to_json(Data(keys, shape.schema.keys)).storage
        codes = plain.dictionary_encode(null_encoding="encode").indices.to_numpy()
        kept = np.intersect1d(kept, items.last_of_each(codes), assume_unique=True)
    if len(kept) < len(keys):
        keys, array = keys.take(kept), array.take(kept)
    offsets = np.searchsorted(kept, items.offsets).astype(np.int32)
    return _nested(shape, values, [keys, array], offsets), _of_parents(findings, items)


def _nested(
    shape: Shape, values: Values, children: list[pa.Array], offsets: Int32s | None = None
) -> pa.Array:
    return nested(shape.schema.arrow, values.kinds > 0, children, offsets)
