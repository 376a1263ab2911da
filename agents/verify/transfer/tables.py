"""One table's changes and stored rows, reduced to fingerprints of their keys and values."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tailrace.agents.verify.prints import Prints, of_rows, salted
from tailrace.agents.verify.transfer.cells import of_held, of_values
from tailrace.core.changes import Changes, Originals, Table
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.targets.transfer.readback import Columns, Shelf

#: By column.
Cells = Mapping[str, Prints]


@dataclass(frozen=True, slots=True)
class Found:
    table: str
    keys: Prints
    cells: Cells


@dataclass(frozen=True, slots=True)
class Expected:
    table: str
    keys: Prints
    cells: Cells
    tp: TopicPartition
    offsets: Int64s
    is_due: Flags
    deletes: Flags
    kept: Mapping[str, Flags]
    #: The table of bad rows, and each row's key there, should the database have refused it.
    aside: tuple[str, Prints] | None


class Absent(Shelf):
    """A table that does not exist."""

    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        return values

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        pages: list[Columns] = []
        for page in pages:
            yield page


@dataclass
class Compared:
    """What is known of a table from all the schemas that its records have had."""

    #: The first, which decides how rows are told apart.
    shelf: Shelf
    fields: dict[str, pa.Field] = field(default_factory=dict)
    #: The columns that some change leaves as they were, or does not have.
    unsteady: set[str] = field(default_factory=set)
    #: Stored rows with null in all of the key.
    keyless_rows: int = 0

    def __post_init__(self) -> None:
        shelf, table = self.shelf, self.shelf.table
        self.name = str(table)
        # Yandex puts its clock in the key of a bad row, and a release may reword a reason.
        self.ignored = {"_timestamp", table.schema.names[-1]} if table.holds_bad_rows else set()
        self.key = [name for name in (*shelf.key, *shelf.ids) if name not in self.ignored]
        self.has_key = not shelf.unchecked.keys() & self.key
        #: The table's own key is a part of the records', or some other columns.
        self.is_narrow = set(shelf.key) != set(table.key)

    def whole(self) -> Table:
        return replace(self.shelf.table, schema=pa.schema(self.fields.values()))

    def names_in(self, shelf: Shelf) -> list[str]:
        left_out = self.ignored | shelf.unchecked.keys()
        return [name for name in shelf.table.schema.names if name not in left_out]

    def learn(self, changes: Changes, *, is_scanned: bool) -> None:
        given = {each.name: each for each in changes.table.schema}
        self.unsteady |= {name for name, flags in changes.kept.items() if flags.any()}
        if self.fields:
            self.unsteady |= self.fields.keys() ^ given.keys()
        if not is_scanned:
            self.fields = given | self.fields

    def cells_of(self, shelf: Shelf, changes: Changes) -> Cells:
        rows = changes.rows
        cells = {n: of_held(shelf, rows.schema.field(n), rows[n]) for n in self.names_in(shelf)}
        return cells | {name: of_values(ids) for name, ids in shelf.ids_of(changes).items()}

    def keys_aside(self, originals: Originals) -> Prints:
        """The keys that rows would have in this table of bad rows."""
        keys = replace(originals, parts=tuple(part.select(self.key) for part in originals.parts))
        rows = keys.gathered()
        return self.keys_of({f.name: of_held(self.shelf, f, rows[f.name]) for f in rows.schema})

    def found(self, page: Columns) -> Found:
        cells = {name: of_values(values) for name, values in page.items()}
        if self.has_key:
            self.keyless_rows += int(np.all([cells[name] == 0 for name in self.key], 0).sum())
        return Found(self.name, self.keys_of(cells), cells)

    def keys_of(self, cells: Cells) -> Prints:
        """With no key, only their number counts."""
        if not self.has_key:
            return np.zeros(len(next(iter(cells.values()))), np.uint64)
        keys = self.prints_of(cells, self.key)
        if self.is_narrow:
            # A unique index takes no two nulls for equal.
            has_null = np.any([cells[name] == 0 for name in self.key], 0)
            keys = np.where(has_null, self.prints_of(cells, self.shelf.table.key), keys)
        return keys

    def prints_of(self, cells: Cells, names: Sequence[str]) -> Prints:
        return salted(of_rows({n: cells[n] for n in names if n in cells}), self.name)

    def steady_prints(self, cells: Cells) -> Prints:
        return self.prints_of(cells, [name for name in cells if name not in self.unsteady])
