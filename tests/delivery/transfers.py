"""A transfer as a job of the delivery suite, into any target that has an adapter."""

import secrets

import pytest

from tailrace.core import plugins
from tailrace.targets.transfer.settings import DatabaseSettings
from tests.delivery.jobs import Job
from tests.delivery.source import ROUTES
from tests.transfer.targets.sql import Postgresql


class Appends(Job):
    """Each record is a row. The target is PostgreSQL unless one is given."""

    fields, system_columns = "part:int64=partition,seq:int64=sequence", "true"

    def __init__(self, source, fixture, target=None):
        super().__init__(source, fixture)
        if target is None:
            target = Postgresql(fixture, f"t_{secrets.token_hex(4)}")
            fixture("request").addfinalizer(target.close)
        self.target = target
        self.table = f"{target.name}_{type(self).__name__.lower()}"
        self.config = {"connector.class": "transfer", "parser": "json", "table.name": self.table}
        self.config |= {"parser.fields": self.fields, "parser.system.columns": self.system_columns}
        self.config |= target.config
        if issubclass(plugins.load_connector(self.config).settings, DatabaseSettings):
            # So that a fault is likely to strike in the middle of a write.
            self.config.setdefault("transfer.flush.interval.ms", "20")

    def read(self):
        return [[self.value(row["part"], row["seq"])] for row in self.target.read(self.table)]

    def value(self, partition, sequence):
        return {"topic": self.source.topic, "partition": int(partition), "sequence": int(sequence)}

    def break_target(self):
        self.target.break_target()

    def mend_target(self):
        self.target.mend_target()


class Upserts(Appends):
    """A key's row stands for its earlier records too, and must never go back to one of them."""

    fields, system_columns = "part:int64:key=partition,route:utf8:key,seq:int64=sequence", "false"

    def __init__(self, source, fixture, target=None):
        super().__init__(source, fixture, target)
        self._seen = {}

    def watch(self):
        self.read()

    def read(self):
        parts = []
        for row in self.target.read(self.table):
            key, latest = (row["part"], row["route"]), int(row["seq"])
            if latest < self._seen.get(key, latest):
                pytest.fail(f"{key} went back from record {self._seen[key]} to {latest}")
            self._seen[key] = latest
            covered = range(latest % len(ROUTES), latest + 1, len(ROUTES))
            parts.append([self.value(row["part"], sequence) for sequence in covered])
        return parts
