"""A database in memory with transactions, for tests of the job itself."""

import asyncio
import copy
from contextlib import asynccontextmanager

from tailrace.agents.transfer.job import database_connector
from tailrace.config.keys import REQUIRED, key
from tailrace.core.errors import Fenced, Rejected
from tailrace.targets.transfer.settings import DatabaseSettings
from tests.support.plugins import write_package
from tests.transfer.targets.base import Target

DATABASES = {}


class MemorySettings(DatabaseSettings):
    database: str = key("target.database", REQUIRED, "Which one.")
    word: str | None = key("target.word", None, "Opens it.", secret=True)

    @asynccontextmanager
    async def open_database(self):
        yield DATABASES[self.database]


CONNECTOR = database_connector(MemorySettings)


def install(folder):
    source = f"from {__name__} import CONNECTOR"
    return write_package(folder, "memory_target", source, {"target": {"memory": "CONNECTOR"}})


class Database:
    def __init__(self):
        self.tables, self.stored, self.columns = {}, {}, {}
        #: Why it refuses a row, if it does. It names `named` such rows at a time.
        self.refuses, self.named = lambda table, row: None, None
        #: A column with a unique index, checked after each row.
        self.unique = None
        #: A table, and the one that must hold a row with the `id` in its column `amount`.
        self.foreign_key = (None, None)
        self.on_step = lambda step: None
        #: Writes wait for it.
        self.gate = asyncio.Event()
        self.gate.set()
        self.writes, self.steps = [], 0

    async def marks(self, partitions):
        return {tp: self.stored[tp] for tp in partitions if tp in self.stored}

    async def prepare(self, table):
        self.on_step("prepare")
        self.columns.setdefault(str(table), {}).update(dict.fromkeys(table.schema.names))

    @asynccontextmanager
    async def step(self, moves):
        step = _Step(self)
        yield step
        self.on_step("before the database commits")
        if any(self.stored.get(tp) != move.old for tp, move in moves.items()):
            raise Fenced("a mark has moved")
        for table, rows in step.changed.items():
            merged = self.tables.get(table, {}) | rows
            self.tables[table] = {name: row for name, row in merged.items() if row is not None}
        self.stored |= {tp: move.new for tp, move in moves.items()}
        self.steps += 1
        self.on_step("after the database commits")

    def backup(self):
        return copy.deepcopy((self.tables, self.stored))

    def restore(self, backup):
        self.tables, self.stored = copy.deepcopy(backup)


class _Step:
    def __init__(self, database):
        self.database, self.changed = database, {}

    async def write(self, changes):
        database, table = self.database, str(changes.table)
        await database.gate.wait()
        database.on_step("write")
        database.writes.append(changes)
        assert set(changes.table.schema.names) <= database.columns[table].keys()
        rows = changes.rows.to_pylist()
        keys = [repr([row[name] for name in changes.table.key]) for row in rows]
        assert len(set(keys)) == len(keys)
        gone = [False] * len(rows) if changes.deletes is None else changes.deletes
        reasons = {n: database.refuses(table, row) for n, row in enumerate(rows) if not gone[n]}
        if bad := [n for n, reason in reasons.items() if reason]:
            raise Rejected(bad[: database.named], reasons[bad[0]])
        if table == database.foreign_key[0]:
            parent = database.foreign_key[1]
            parents = database.tables.get(parent, {}) | self.changed.get(parent, {})
            if not all(repr([row["amount"]]) in parents for row in rows):
                raise Rejected([], "a foreign key is broken", retriable=True)
        now = database.tables.get(table, {}) | self.changed.get(table, {})
        for n, (name, row) in enumerate(zip(keys, rows, strict=True)):
            given = {k: v for k, v in row.items() if not (k in changes.kept and changes.kept[k][n])}
            now[name] = None if gone[n] else (now.get(name) or {}) | given
            if database.unique in row:
                taken = [other[database.unique] for other in now.values() if other]
                if len(set(taken)) < len(taken):
                    raise Rejected([], "a unique index is broken")
        self.changed.setdefault(table, {}).update({name: now[name] for name in keys})


class Memory(Target):
    cannot = frozenset({"workers", "outage"})

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        fixture("memory_target")
        self.database = DATABASES[name] = Database()
        self.config = {"target": "memory", "target.database": name}

    def read(self, table):
        rows = self.database.tables.get(table, {}).values()
        return [self.database.columns[table] | row for row in rows]

    def create_narrow_table(self, table):
        self.database.refuses = lambda name, row: (
            name == table and not -(2**15) <= (row["amount"] or 0) < 2**15 and "out of range"
        )

    def close(self):
        del DATABASES[self.name]
