"""Rows through the buffers into files: their order, their partitions and the files' metrics."""

import math
import random
import struct
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

from tailrace.core.budget import Budget
from tailrace.targets.iceberg import buffers, sorting
from tailrace.targets.iceberg.layouts import Layout, Part
from tailrace.targets.iceberg.parquet import ParquetFile, WriteOptions
from tailrace.targets.iceberg.partitions import build_spec, parse_terms
from tailrace.targets.iceberg.protocol import Destination
from tests.support.iceberg_local import LocalCatalog

SCHEMA = Schema(
    NestedField(1, "id", types.LongType()),
    NestedField(2, "x", types.DoubleType()),
    NestedField(3, "tags", types.ListType(4, types.StringType(), element_required=False)),
)
SMALL = {"write.parquet.row-group-size-bytes": "30000", "write.target-file-size-bytes": "40000"}
NANS = [struct.unpack(">d", bytes.fromhex(f"{top}f8000000000000"))[0] for top in ("7f", "ff")]


class Folder:
    """Takes uploads."""

    def __init__(self):
        self.files = {}

    def upload(self, path, chunks):
        self.files[path] = b"".join(chunk[:] for chunk in chunks)

    def rows(self, file):
        return pq.ParquetFile(pa.BufferReader(self.files[file.path])).read().to_pylist()


def two_layouts(catalog, folder, name, partition_by):
    """Before and after a column is added."""
    catalog.create(name, SCHEMA, build_spec(parse_terms(partition_by), SCHEMA), {})
    tables = [catalog.find(name), catalog.find(name)]
    tables[1].update_schema().add_column("more", types.LongType()).commit()
    destination = Destination(name, "main", tables[0].metadata.table_uuid)
    layouts = [Layout(table, destination, SMALL) for table in tables]
    for layout in layouts:
        layout.io = folder
    return layouts


@pytest.mark.parametrize(("seed", "memory"), [(0, 1 << 30), (1, 200_000), (2, 50_000)])
async def test_each_partition_gets_its_rows_once_and_in_order(tmp_path, monkeypatch, seed, memory):
    """Upserts find a row by its place in that order, even if a schema comes back."""
    monkeypatch.setattr(buffers, "SMALL_BATCH_BYTES", 8000)
    monkeypatch.setattr(sorting, "LARGE_BYTES", 4000)
    rng, catalog, folder = random.Random(seed), LocalCatalog(tmp_path), Folder()
    specs = {"db.plain": "", "db.a": "x", "db.b": "x"}
    layouts = {name: two_layouts(catalog, folder, name, spec) for name, spec in specs.items()}
    expected, found, version, count = defaultdict(list), defaultdict(list), 0, 0
    with Budget(memory).account() as account:
        held = buffers.Buffers(account)
        for _ in range(40):
            version ^= rng.random() < 0.2
            rows = [
                {
                    "id": count + n,
                    "x": rng.choice([0.0, -0.0, None, *NANS]),
                    "tags": ["t"] * (n % 3),
                }
                for n in range(rng.choice([1, 20, 300]))
            ]
            count, shares = count + len(rows), []
            for name in rng.sample(list(specs), rng.randint(1, 3)):
                some = sorted(rng.sample(range(len(rows)), rng.choice([1, len(rows)])))
                shares.append((layouts[name][version], np.array(some)))
                for row in map(rows.__getitem__, some):
                    expected[name, specs[name] and repr(row["x"])].append((row["id"], row["tags"]))
            await held.add([Part(pa.RecordBatch.from_pylist(rows, shares[0][0].arrow), shares)])
            await held.relieve()
        uploaded = await held.flush()
        assert account.held == 0
    for name, files in uploaded.items():
        for file in files:
            values = [repr(value and struct.unpack("<d", value)[0]) for value in file.partition]
            found[name, "".join(values)] += [(row["id"], row["tags"]) for row in folder.rows(file)]
    assert found == expected


def metrics_of(schema, *groups, **properties):
    file = ParquetFile(schema, WriteOptions.of(properties))
    for rows in groups:
        file.write([pa.RecordBatch.from_pylist(rows, schema.as_arrow())])
    return file.close()[1]


def test_nans_are_counted_and_stay_out_of_the_bounds():
    inner = types.StructType(NestedField(6, "y", types.FloatType()))
    schema = Schema(
        NestedField(1, "x", types.DoubleType()),
        NestedField(2, "clean", types.FloatType()),
        NestedField(3, "unmeasured", types.FloatType()),
        NestedField(4, "s", inner),
        NestedField(5, "l", types.ListType(7, types.DoubleType(), element_required=False)),
    )
    rows = [{"x": math.nan, "s": {"y": math.nan}, "l": [math.nan]}, {"x": 2.0, "clean": 1.0}, {}]
    metrics = metrics_of(schema, rows, rows, **{"write.metadata.metrics.column.unmeasured": "none"})
    assert metrics.nan_value_counts == {1: 2, 2: 0, 6: 2}
    assert metrics.lower_bounds[1] == metrics.upper_bounds[1] == struct.pack("<d", 2)


@pytest.mark.parametrize("seed", range(3))
def test_bounds_hold_every_string(seed):
    rng, schema = random.Random(seed), Schema(NestedField(1, "s", types.StringType()))
    for _ in range(30):
        texts = [
            "".join(rng.choices("\0a\ud7ff\uffff\U0010ffff", k=rng.choice([0, 2, 3, 3, 3, 5000])))
            for _ in range(4)
        ]
        rows = [{"s": text} for text in texts]
        mode = {"write.metadata.metrics.default": "truncate(2)"}
        metrics = metrics_of(schema, rows[:2], [{}], rows[2:], **mode)
        assert metrics.lower_bounds.get(1, b"").decode() <= min(texts)
        assert metrics.upper_bounds.get(1, max(texts).encode()).decode() >= max(texts)
