"""Writing Arrow columns to a SQL target, with no parser and no job."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Changes, Table
from tailrace.core.errors import Rejected
from tailrace.core.positions import TopicPartition
from tailrace.formats.parsers.origins import sources_of
from tailrace.targets.sql.settings import GreenplumSettings, MysqlSettings, PostgresSettings
from tests.transfer.runs import DEBEZIUM, Run

SETTINGS = {"postgresql": PostgresSettings, "greenplum": GreenplumSettings, "mysql": MysqlSettings}
TP = TopicPartition("topic", 0)


def only(*adapters):
    def mark(test):
        test.adapters = adapters
        return test

    return mark


def is_mysql(db):
    return db.config["target"] == "mysql"


def settings_of(db, keys=None):
    config = Run(db).config(DEBEZIUM | (keys or {}))
    return SETTINGS[config["target"]].parse(config)[0]


def opened(db, keys=None):
    return settings_of(db, keys).open_database()


def changes_to(name, columns, namespace=""):
    """The first column is the key."""
    rows = columns if isinstance(columns, pa.RecordBatch) else pa.record_batch(columns)
    offsets = np.arange(len(rows))
    sources = sources_of(TP, offsets, np.ones(len(rows), np.int32))
    table = Table(namespace, name, rows.schema, (rows.schema.names[0],))
    return Changes(table, rows, sources, offsets)


async def store(database, changes):
    await database.prepare(changes.table)
    async with database.step({}) as step:
        await step.write(changes)


async def offer(db, kind, cases):
    """Write each array's one value to a new table `one`, whose column `v` has this type."""
    db.sql("DROP TABLE IF EXISTS one", f"CREATE TABLE one (id int PRIMARY KEY, v {kind})")
    batches = [changes_to("one", {"id": [n], "v": values}) for n, values in enumerate(cases)]
    async with opened(db) as database:
        for table in {changes.table for changes in batches}:
            await database.prepare(table)
        async with database.step({}) as step:
            for changes in batches:
                with suppress(Rejected):
                    await step.write(changes)


async def taken(db, kind, cases):
    """By the number of each case that is not refused, what the column holds."""
    await offer(db, kind, cases)
    # MySQL prints only six digits of a float.
    value = "CAST(v AS DOUBLE)" if is_mysql(db) and kind == "float" else "v"
    return {row["id"]: row["v"] for row in db.sql(f"SELECT id, {value} AS v FROM one")}
