"""Changes given straight to a document store, with no task around them."""

import itertools

import numpy as np
import pyarrow as pa

from tailrace.core.changes import SOURCE, Changes, Originals, Table
from tailrace.core.errors import Rejected
from tailrace.core.positions import TopicPartition
from tailrace.formats.json.syntax import checked
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.targets.transfer.database import Mark, Move

TP = TopicPartition("t", 0)
SETTINGS = {"mongodb": MongoSettings, "opensearch": OpenSearchSettings}
_offsets = itertools.count(1)


def json_column(*texts):
    return checked(pa.array(texts, pa.string()))


def changes_of(columns, name="t", key=("id",), deletes=None, appends=False):
    rows = pa.record_batch(columns)
    count = len(rows)
    sources = pa.RecordBatch.from_pylist([{}] * count, SOURCE)
    table, fallback = Table("", name, rows.schema, key, appends), Table("", "bad", SOURCE, key)
    flags = deletes and np.array(deletes, np.bool_)
    return Changes(
        table, rows, sources, np.arange(count), flags, {}, fallback, Originals.of(sources)
    )


def connect(target, **keys):
    config = {"name": target.name, "connector.class": "transfer", "topics": "t", **target.config}
    config |= {f"target.{name.replace('_', '.')}": value for name, value in keys.items()}
    return SETTINGS[config["target"]].parse(config)[0].open_database()


async def begin(database, changes):
    await database.prepare(changes.table)
    old = (await database.marks([TP])).get(TP)
    return database.step({TP: Move(old, Mark(next(_offsets), "id", 0))})


async def store(target, columns, **options):
    """Write all that the store takes, in one step. Returns the reason for each other row."""
    changes, refused = changes_of(columns, target.name, **options), {}
    async with connect(target) as database, await begin(database, changes) as step:
        rows = np.arange(len(changes))
        while len(rows):
            try:
                await step.write(changes.take(rows))
                break
            except Rejected as rejected:
                assert len(rejected.rows)
                refused |= dict(zip(rows[rejected.rows].tolist(), rejected.reasons, strict=True))
                rows = np.delete(rows, rejected.rows)
    return refused


def stored(target, column):
    """By the column `id`."""
    rows = target.read(target.name)
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row[column] for row in rows}
