"""Writing changes to one table, by the cheapest statements that are right for it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import Rows, among
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.core.kernels import Flags
from tailrace.targets.sql.adapting import adapted
from tailrace.targets.sql.fitting import Fitting
from tailrace.targets.sql.session import Duplicate, Load, Session
from tailrace.targets.sql.stored import Column, Stored, Type, quoted
from tailrace.targets.sql.texts import flags

#: After a key was found to exist, so many writes go by upsert before a plain insert is tried.
UPSERTS_AFTER_CLASH = 64
_FLAG = Type("boolean", "boolean")


class Writer:
    def __init__(
        self, session: Session, table: Table, named: Table, on_rounding: Callable[[str], None]
    ) -> None:
        """`named` is the table under the names that it has in the database."""
        self.named = named
        self._session = session
        self._table = table
        self._on_rounding = on_rounding
        self._upserts_due = 0

    def adopt(self, stored: Stored | None) -> None:
        """Take the table as it is now. Keys are sets of the columns' names in the database."""
        folded = [self._session.fold(name) for name in self.named.schema.names]
        if stored is None or not stored.columns.keys() >= set(folded):
            raise Transient(f"table {self.named} was dropped, or lost a column")
        self._stored = stored
        names = self._table.schema.names
        self._columns = {n: stored.columns[f] for n, f in zip(names, folded, strict=True)}
        given = {column.name for column in self._columns.values()}
        lacking = [c.name for c in stored.columns.values() if c.is_required and c.name not in given]
        if lacking:
            problem = f"has the column {lacking[0]}, which is NOT NULL with no default"
            raise Fatal(f"table {self.named} {problem}, and the records lack it")
        self._own_key = frozenset(self._columns[name].name for name in self._table.key)
        usable = given if self._table.appends else self._own_key
        self._unique = stored.unique_key(self._own_key, usable)
        self._key = self._unique or self._own_key
        # Yandex's table of bad rows has the wall clock in its key. It has bytes in this column, or
        # in MySQL an index on its prefix.
        source = self._columns.get("_partition")
        self._keeps_old = bool(
            self._table.holds_bad_rows
            and source
            and (source.type.family == "binary" or not stored.is_plain)
        )
        if self._keeps_old:
            self._unique, self._key = None, self._own_key - {"_timestamp"}

    def write(self, changes: Changes) -> None:
        """Keeps nothing if it raises `Rejected`."""
        deletes = np.zeros(len(changes), np.bool_) if changes.deletes is None else changes.deletes
        gone, rows = np.flatnonzero(deletes), np.flatnonzero(~deletes)
        with among(gone):
            keys = self._fitted(changes, gone, self._table.key)
        with among(rows):
            loads = self._fitted(changes, rows, self._table.schema.names)
        kept = {self._columns[n].name: f[rows] for n, f in changes.kept.items() if f[rows].any()}
        if loads and not self._key >= self._own_key:
            loads, rows = self._last_of_each_key(loads, rows, can_drop=not kept and not keys)
        attempt = partial(self._attempt, rows, keys)
        if loads and not kept and self._may_insert():
            with suppress(Duplicate):
                return attempt(partial(self._session.insert, self._stored, loads))
            self._upserts_due = UPSERTS_AFTER_CLASH
        self._upserts_due = max(self._upserts_due - 1, 0)
        # Another task may insert a key between the statements that look for it and insert it.
        with suppress(Duplicate):
            return attempt(partial(self._merge, loads, kept))
        return attempt(partial(self._merge, loads, kept))

    def _may_insert(self) -> bool:
        """A plain insert is right if a unique index refuses it where it is not."""
        if self._unique:
            return not self._upserts_due
        return self._table.appends and not self._keeps_old

    def _attempt(self, rows: Rows, keys: Sequence[Load], store: Callable[[], None]) -> None:
        run = self._session.run
        run("SAVEPOINT tailrace")
        try:
            if keys:
                stage, values = self._session.stage(keys, self._own_key)
                match = self._match(keys, values, self._own_key)
                self._session.delete_from(self._stored, stage, match)
            if len(rows):
                store()
        except Rejected:
            run("ROLLBACK TO SAVEPOINT tailrace")
            run("RELEASE SAVEPOINT tailrace")
            raise
        run("RELEASE SAVEPOINT tailrace")

    def _fitted(self, changes: Changes, rows: Rows, names: Sequence[str]) -> list[Load]:
        if not len(rows):
            return []
        batch = changes.rows.select(names)
        batch = batch if len(rows) == len(changes) else batch.take(rows)
        loads = []
        for field, values in zip(batch.schema, batch.columns, strict=True):
            name, column = field.name, self._columns[field.name]
            if column.is_computed:
                continue
            # Cutting the time of a key would merge rows, unless the key holds their source too.
            is_key = column.name in self._own_key and not self._table.appends
            on_rounding = partial(self._on_rounding, column.name)
            fitting = Fitting(column, None if is_key else on_rounding)
            if values.null_count and (is_key or not column.is_nullable):
                is_kept = changes.kept[name][rows] if name in changes.kept else np.False_
                fitting.refuse(flags(values.is_null()) & ~is_kept, "null")
            values = adapted(self._table, field, values, column.type, on_rounding)
            loads.append(Load(column, fitting.fit(values, column.type)))
        return loads

    def _last_of_each_key(
        self, loads: list[Load], rows: Rows, can_drop: bool
    ) -> tuple[list[Load], Rows]:
        """The table's key is not the records', so it may come twice."""
        keys = [load.values for load in loads if load.column.name in self._key]
        names = [str(number) for number in range(len(keys))]
        numbered = pa.table([*keys, np.arange(len(rows))], [*names, "row"]).drop_null()
        groups = numbered.group_by(names, use_threads=False).aggregate([("row", "max")])
        if len(groups) == len(numbered):
            return loads, rows
        if not can_drop:
            raise Rejected([], "the table's own key comes twice")
        outdated = np.setdiff1d(numbered["row"].to_numpy(), groups["row_max"].to_numpy())
        last = np.delete(np.arange(len(rows)), outdated)
        return [Load(column, values.take(last)) for column, values in loads], rows[last]

    def _merge(self, loads: Sequence[Load], kept: Mapping[str, Flags]) -> None:
        session, table = self._session, self._stored
        # An upsert would overwrite the row of another key that the collation takes for this one.
        is_exact = not any(column.is_loose for column, _ in loads if column.name in self._key)
        if self._unique and is_exact and not kept and session.can_upsert(table, self._key):
            session.upsert(table, loads, self._key)
            return
        markers = [Load(Column("", _FLAG), pa.array(each)) for each in kept.values()]
        stage, values = session.stage([*loads, *markers], self._key)
        values, keeps = values[: len(loads)], dict(zip(kept, values[len(loads) :], strict=True))
        match = self._match(loads, values, self._key)
        updates = {}
        for (column, _), value in zip(loads, values, strict=True):
            name = quoted(column.name)
            if column.name in keeps:
                updates[name] = f"CASE WHEN {keeps[column.name]} THEN t.{name} ELSE {value} END"
            elif column.name not in self._key:
                updates[name] = value
        if updates and not self._keeps_old:
            session.update_from(table, stage, updates, match)
        is_new = f"NOT EXISTS (SELECT 1 FROM {table.name} t WHERE {match})"
        session.insert_from(table, loads, f"SELECT {', '.join(values)} FROM {stage} WHERE {is_new}")

    def _match(self, loads: Sequence[Load], values: Sequence[str], key: frozenset[str]) -> str:
        pairs = [(c, v) for (c, _), v in zip(loads, values, strict=True) if c.name in key]
        if len(pairs) < len(key):
            raise Fatal(f"table {self.named} computes a column of the key, so no row can be found")
        return " AND ".join(self._session.same(column, value) for column, value in pairs)
