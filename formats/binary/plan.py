"""A compiled schema, and decoding by it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Int32s, spans
from tailrace.core.schemas import (
    DECIMAL,
    INSTANT,
    MAX_SCHEMA_DEPTH,
    MAX_SCHEMA_SIZE,
    SCHEMALESS,
    TEMPORAL,
    UUID,
    Schema,
)
from tailrace.formats.binary.columns import (
    Column,
    Convert,
    Derived,
    Leaf,
    Link,
    List,
    Path,
    Struct,
    build,
    explain,
)
from tailrace.formats.binary.scanning import (
    EVENT,
    FAULTS,
    FINE,
    MAX_CELLS,
    ROW,
    STEP,
    Table,
)
from tailrace.formats.binary.tape import Tape
from tailrace.formats.typed.render import to_json

#: The most characters in the field names, parameters and defaults of a schema, at all levels.
MAX_METADATA = 1 << 23

#: The parameters that mark unions and enums under `generalized.sum.type.support`.
GENERAL_UNION = "org.apache.kafka.connect.data.Union"
GENERAL_ENUM = "org.apache.kafka.connect.data.Enum"

AnyColumn = TypeVar("AnyColumn", bound=Column)
Scan = Callable[[Bytes, Table, Table, Table, int, int], tuple[int, int]]


@dataclass(eq=False)
class Step:
    """How to read one value into a column."""

    #: The meanings of `kind` and `number` are up to the format's kernel.
    kind: int
    column: Column
    number: int = 0
    #: A link shares this list with every other link to its type.
    children: list["Step"] = field(default_factory=list)
    #: The union or list that gets an event for each value, to hold it.
    within: Struct | List | None = None
    #: For a link: returns the column that its children fill, in the next generation.
    target: Callable[[], Column] | None = None


class Plan:
    """Collects the columns of a schema as it is compiled. Raises `ValueError` past a limit."""

    def __init__(self) -> None:
        self.columns = 0
        self._metadata = 0
        self._fields: dict[str, list[Step]] = {}
        self._targets: dict[str, Column] = {}
        self._uncompiled: list[str] = []

    def add(self, column: AnyColumn) -> AnyColumn:
        if self.columns == 2 * MAX_SCHEMA_SIZE:
            raise ValueError(
                f"the schema has over {MAX_SCHEMA_SIZE} types, counting each use of a named type"
            )
        column.id = self.columns
        self.columns += 2  # A list needs a second id.
        self.count(_metadata(column.schema) + (8 * column.cells if isinstance(column, Leaf) else 0))
        return column

    def describe(self, column: Column, schema: Schema) -> None:
        """Give a column a schema that differs from its own only in what it says of the values."""
        self.count(_metadata(schema) - _metadata(column.schema))
        column.schema = schema if _name_fits(schema) else replace(schema, name=None)

    def derive(self, source: Column, schema: Schema, convert: Convert, longest: int = 0) -> Derived:
        self.count(_metadata(schema))
        return Derived(schema, source.path, source, convert, longest, id=source.id)

    def link(self, kind: int, name: str, path: Path) -> Step:
        """A step that reads the named type as JSON. `finish` has that type compiled."""
        if name not in self._fields:
            self._fields[name] = []
            self._uncompiled.append(name)
        column = self.add(Link(Schema("json"), path, lambda: self._targets[name]))
        return Step(kind, column, children=self._fields[name], target=column.target)

    def finish(self, compile_type: Callable[[str], Step]) -> None:
        """Compile the types that links lead to. They may have links of their own."""
        while self._uncompiled:
            name = self._uncompiled.pop()
            step = compile_type(name)
            target = step.column
            if target.schema.type != "json":
                target = self.derive(target, SCHEMALESS, lambda data, _refuse: to_json(data))
            target.filled = True
            self._targets[name] = target
            self._fields[name] += step.children

    def count(self, characters: int) -> None:
        """Count some of the schema's text towards `MAX_METADATA`."""
        self._metadata += characters
        if self._metadata > MAX_METADATA:
            raise ValueError(
                f"the schema has over {MAX_METADATA} characters of names, docs and defaults, "
                "counting each use of a named type"
            )


def check_depth(path: Path) -> None:
    if len(path) >= MAX_SCHEMA_DEPTH:
        raise ValueError(f"the schema is nested more than {MAX_SCHEMA_DEPTH} levels deep")


def fields_of(members: Sequence[Column]) -> tuple[tuple[str, Schema], ...]:
    fields: list[tuple[str, Schema]] = []
    for member in members:
        spliced = isinstance(member, Struct) and member.spliced
        fields += member.schema.fields if spliced else [(member.path[-1], member.schema)]
    names: set[str] = set()
    for name, _ in fields:
        if name in names:
            raise ValueError(explain(members[0].path[:-1], f"two members would be named {name}"))
        names.add(name)
    return tuple(fields)


def with_parameters(schema: Schema, parameters: dict[str, str]) -> Schema:
    return replace(schema, parameters=tuple((dict(schema.parameters) | parameters).items()))


def _metadata(schema: Schema) -> int:
    parameters = sum(len(name) + len(text) for name, text in schema.parameters)
    return parameters + len(schema.default or "") + sum(len(name) for name, _ in schema.fields)


def _name_fits(schema: Schema) -> bool:
    """A user's type may happen to bear the name of a logical type."""
    if schema.name in TEMPORAL:
        return bool(schema.type == f"int{TEMPORAL[schema.name].bit_width}")
    if schema.name == DECIMAL:
        scale = (schema.parameter("scale") or "").removeprefix("-")
        return schema.type == "bytes" and scale.isdecimal()
    if schema.name == INSTANT:
        return schema.arrow == pa.struct({"seconds": pa.int64(), "nanos": pa.int32()})
    return schema.name != UUID or schema.type == "string"


def _table(root: Step, columns: int) -> tuple[Table, list[Step]]:
    """The steps as a kernel takes them, and in the same order as objects."""
    steps, firsts, table = [root], {}, []
    cells_of = cache(lambda column: column.cells)
    for step in steps:
        if id(step.children) not in firsts:
            firsts[id(step.children)] = len(steps)
            steps += step.children
        within, repeated = step.within.id if step.within else -1, False
        cells, shift = cells_of(root.column) if step is root else 0, 0
        if isinstance(step.within, List):
            within, repeated, cells = step.within.elements, True, cells_of(step.within.item)
        if step.target:
            cells, shift = cells + cells_of(step.target()), columns
        children = firsts[id(step.children)], len(step.children)
        row = step.kind, step.number, step.column.id, within, *children, shift, cells, repeated
        table.append(row)
    return np.array(table, STEP), steps


class Decoder:
    """Reads payloads of one schema. It may be used on several threads at once."""

    def __init__(self, scan: Scan, plan: Plan, root: Step, *, tolerated: int = FINE) -> None:
        self.schema = root.column.schema
        self._scan, self._root, self._columns = scan, root.column, plan.columns
        self._tolerated = tolerated
        self._steps, steps = _table(root, plan.columns)
        self._paths = [step.column.path for step in steps]

    def __call__(self, payloads: pa.Array, skip: Int32s | int = 0) -> Data:
        """Decode binary values, none of them null, each from `skip` on. Raises `Rejected`.

        A batch whose columns would be too large is rejected with no rows, to be tried in halves.
        """
        data, offsets, _ = spans(payloads)
        rows = np.zeros(len(payloads), ROW)
        rows["start"], rows["end"] = offsets[:-1] + skip, offsets[1:]
        events = self._read(data, rows)
        faults = rows["fault"]
        if len(bad := np.flatnonzero((faults != FINE) & (faults != self._tolerated))):
            found = rows[["step", "fault"]][bad].tolist()
            reasons = {
                (s, fault): explain(self._paths[s], FAULTS[fault]) for s, fault in set(found)
            }
            raise Rejected(bad.tolist(), [reasons[each] for each in found])
        tape = Tape(data, events, len(rows), self._columns)
        return Data(build(self._root, tape, len(rows)), self.schema)

    def _read(self, data: Bytes, rows: Table) -> Table:
        size = int((rows["end"] - rows["start"]).sum())
        likely = min(len(rows) * len(self._steps), size + len(rows))
        events = np.empty(len(rows) + likely + 64, EVENT)
        row, used = 0, len(rows)
        while True:
            row, used = self._scan(data, rows, self._steps, events, row, used)
            if len(rows) > 1 and rows["cells"].sum() > MAX_CELLS + size:
                raise Rejected([], f"the batch would expand to over {MAX_CELLS} values")
            if row == len(rows):
                return events[:used]
            full, events = events, np.empty(2 * len(events), EVENT)
            events[:used] = full[:used]
