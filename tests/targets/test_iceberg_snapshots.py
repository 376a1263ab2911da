"""Snapshots and manifests, as DuckDB, pyiceberg and fastavro read them."""

import random
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import fastavro
import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import StaticTable
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update import RemoveSnapshotsUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import manifests
from tailrace.targets.iceberg.protocol import File, Metrics
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support.iceberg_local import LocalCatalog, forget_everything

BY_KIND = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "kind"))
MERGE_AT_TWO = {"commit.manifest.min-count-to-merge": "2"}


@pytest.fixture
def catalog(tmp_path):
    return LocalCatalog(tmp_path)


def avro_rows(path):
    with Path(path).open("rb") as stream:
        return list(fastavro.reader(stream))


def listed(catalog):
    return avro_rows(catalog.table.current_snapshot().manifest_list)


@pytest.mark.parametrize("version", [1, 2])
def test_random_changes_read_as_a_model_predicts(catalog, version):
    rng = random.Random(version)
    catalog.make(spec=BY_KIND, **{"format-version": str(version)}, **MERGE_AT_TWO)
    model, deletes = {}, {}  # By data file: its kind and ids by position, and its delete files.

    def write(kind, ids):
        file = catalog.file([{"id": number, "kind": kind} for number in ids], kind)
        model[file.path], deletes[file.path] = (kind, dict(enumerate(ids))), []
        return file

    for step in range(40):
        if rng.random() < 0.2:
            forget_everything()
        action, live = rng.random(), catalog.live()
        if action < 0.25 and model:
            kind, ids = model.pop(path := rng.choice(list(model)))
            removed = [live[each] for each in (path, *deletes.pop(path))]
            added = [write(kind, list(ids.values()))] if ids else []
            catalog.change(*added, operation=Operation.REPLACE, removed=removed)
            continue
        new = write(rng.choice(["a", "b", None]), range(step * 3, step * 3 + 3))
        if action < 0.6 and version == 2:
            path = rng.choice([path for path, (_, ids) in model.items() if ids])
            del model[path][1][at := rng.choice(list(model[path][1]))]
            delete = catalog.deletes(live.get(path, new), at)
            deletes[path].append(delete.path)
            catalog.change(new, delete, operation=Operation.OVERWRITE)
        else:
            catalog.change(new)

    expected = sorted(number for _, ids in model.values() for number in ids.values())
    assert catalog.ids() == expected
    of_a = sorted(n for kind, ids in model.values() if kind == "a" for n in ids.values())
    assert catalog.ids("kind = 'a'") == of_a
    table = StaticTable.from_metadata(catalog.pointers["db.t"])
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == expected
    cached = catalog.live()
    forget_everything()
    assert catalog.live() == cached
    data = [file for file in cached.values() if not file.content]
    summary = table.current_snapshot().summary
    assert int(summary["total-records"]) == sum(file.record_count for file in data)
    assert int(summary["total-data-files"]) == len(model)
    assert int(summary["total-delete-files"]) == sum(map(len, deletes.values()))
    assert int(summary["total-files-size"]) == sum(f.file_size_in_bytes for f in cached.values())
    assert len(listed(catalog)) < 15


def test_a_merge_keeps_sequence_numbers_and_deletes_apart(catalog):
    catalog.make(**MERGE_AT_TWO)
    for number in range(4):
        file = catalog.file([{"id": number}, {"id": -1}])
        catalog.change(file, catalog.deletes(file, 1), operation=Operation.OVERWRITE)
    numbers = {0: [], 1: []}
    for row in listed(catalog):
        entries = avro_rows(row["manifest_path"])
        assert {entry["data_file"]["content"] for entry in entries} == {row["content"]}
        assert row["min_sequence_number"] == min(entry["sequence_number"] for entry in entries)
        numbers[row["content"]] += [entry["sequence_number"] for entry in entries]
    assert sorted(numbers[0]) == sorted(numbers[1]) == [1, 2, 3, 4]
    assert len(listed(catalog)) == 6
    assert catalog.ids() == [0, 1, 2, 3]


def test_manifests_stay_few_and_a_file_is_copied_only_a_few_times(catalog):
    catalog.make()
    file = catalog.file([{"id": 1}])
    for number in range(150):
        table = catalog.change(file.model_copy(update={"path": f"{number}.parquet"}))
        assert len(manifests.manifests_of(table, table.current_snapshot())) <= 18
    written = Path(catalog.root).glob("db/t/metadata/*-m0.avro")
    assert sum(len(avro_rows(path)) for path in written) <= 3 * 150
    assert len(catalog.live()) == 150


def test_metrics_survive_a_manifest(catalog):
    catalog.make()
    rng, files = random.Random(0), {}
    for number in range(600):
        counts = {column: rng.getrandbits(rng.randrange(64)) for column in range(number % 5)}
        metrics = Metrics(
            record_count=number,
            file_size_in_bytes=rng.getrandbits(40),
            split_offsets=list(counts.values()),
            value_counts=counts,
            nan_value_counts={2: 0} if number % 2 else {},
            upper_bounds={column: rng.randbytes(rng.randrange(200)) for column in counts},
        )
        files[f"é{number}"] = File(path=f"é{number}", spec_id=0, partition=(), metrics=metrics)
    catalog.change(*files.values())
    forget_everything()
    assert {path: file.metrics for path, file in catalog.live().items()} == {
        path: file.metrics for path, file in files.items()
    }


def test_partition_values_of_every_type_survive_a_manifest(catalog):
    values = [
        (types.BooleanType(), True, True),
        (types.IntegerType(), -7, -7),
        (types.LongType(), -(2**63), -(2**63)),
        (types.FloatType(), 1.5, 1.5),
        (types.DoubleType(), -2.25, -2.25),
        (types.DateType(), -1, date(1969, 12, 31)),
        (types.DecimalType(9, 2), Decimal("-0.01"), Decimal("-0.01")),
        (types.DecimalType(9, 2), Decimal("1.28"), Decimal("1.28")),
        (types.StringType(), "é", "é"),
        (types.BinaryType(), b"\0\xff", b"\0\xff"),
        (types.FixedType(2), b"ab", b"ab"),
        (types.UUIDType(), UUID(int=5), UUID(int=5)),
    ]
    columns = [NestedField(n, f"c {n}", each[0]) for n, each in enumerate(values, 1)]
    fields = [
        PartitionField(c.field_id, 999 + c.field_id, IdentityTransform(), c.name) for c in columns
    ]
    catalog.make(Schema(*columns), PartitionSpec(*fields))
    files = catalog.file([], *(each[1] for each in values)), catalog.file([], *[None] * len(values))
    catalog.change(*files)
    entry = avro_rows(listed(catalog)[0]["manifest_path"])[0]
    assert list(entry["data_file"]["partition"].values()) == [each[2] for each in values]
    forget_everything()
    assert [file.partition for file in catalog.live().values()] == [f.partition for f in files]


@pytest.mark.parametrize("version", ["1", "2"])
def test_files_of_an_old_spec_commit_after_its_source_column_is_dropped(catalog, version):
    catalog.make(spec=BY_KIND, **{"format-version": version}, **MERGE_AT_TWO)
    files = [catalog.file([{"id": number, "kind": "a"}], "a") for number in range(3)]
    catalog.change(files[0])
    catalog.table.update_spec().remove_field("kind").commit()
    catalog.table.update_schema().delete_column("kind").commit()
    forget_everything()
    catalog.change(files[1])
    catalog.change(files[2], catalog.file([{"id": 3}], *[None] * (version == "1")))
    forget_everything()
    live = catalog.live()
    assert [(live[f.path].spec_id, live[f.path].partition) for f in files] == [(0, (b"a",))] * 3
    table = StaticTable.from_metadata(catalog.pointers["db.t"])
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("cached", [True, False])
def test_partition_values_follow_a_promotion(catalog, cached):
    narrow = types.IntegerType(), types.FloatType(), types.DecimalType(4, 1)
    wide = types.LongType(), types.DoubleType(), types.DecimalType(20, 1)
    names = "id", "f", "d"
    catalog.make(
        Schema(*(NestedField(n + 1, names[n], narrow[n]) for n in range(3))),
        PartitionSpec(
            *(PartitionField(n + 1, 1000 + n, IdentityTransform(), names[n]) for n in range(3))
        ),
        **MERGE_AT_TWO,
    )

    def file(number):
        row = {"id": number, "f": 0.5, "d": Decimal("-1.5")}
        return catalog.file([row], *row.values())

    catalog.change(file(-1))
    late = file(-2)
    with catalog.table.update_schema() as update:
        for name, kind in zip(names, wide, strict=True):
            update.update_column(name, kind)
    if not cached:
        forget_everything()
    catalog.change(late)
    catalog.change(file(2**40))
    assert catalog.ids("id < 0 AND f = 0.5 AND d = -1.5") == [-2, -1]
    assert catalog.ids("id > 0") == [2**40]
    assert {len(live.partition[0]) for live in catalog.live().values()} == {8}


@pytest.mark.parametrize("version", ["1", "2"])
def test_another_writer_may_append_rewrite_and_expire_between_commits(catalog, version):
    catalog.make(**{"format-version": version}, **MERGE_AT_TWO)
    catalog.change(catalog.file([{"id": 1}, {"id": 2}]))
    catalog.table.append(pa.table({"id": [3]}))
    catalog.table.delete("id = 2")
    table = catalog.table
    old = [snapshot.snapshot_id for snapshot in catalog.history(table)[:-1]]
    catalog.commit(table, (), [RemoveSnapshotsUpdate(snapshot_ids=old)])
    for number in (4, 5, 6):
        catalog.change(catalog.file([{"id": number}]))
    assert catalog.ids() == [1, 3, 4, 5, 6]
    assert catalog.table.current_snapshot().summary["total-records"] == "5"


def test_a_branch_starts_from_main_and_leaves_it_alone(catalog):
    catalog.make()
    catalog.change(first := catalog.file([{"id": 1}]))
    catalog.change(second := catalog.file([{"id": 2}]), branch="audit")
    removed = [catalog.live("audit")[first.path]]
    catalog.change(operation=Operation.REPLACE, removed=removed, branch="audit")
    assert list(catalog.live("audit")) == [second.path]
    assert catalog.ids() == [1]


def test_a_stale_table_or_a_file_that_is_gone_is_a_conflict(catalog):
    catalog.make()
    stale = catalog.change(catalog.file([{"id": 1}]))
    removed = list(catalog.live().values())
    catalog.change(operation=Operation.DELETE, removed=removed)
    with pytest.raises(CommitFailedException, match="has changed"):
        commit_change(catalog, stale, "main", Change(Operation.APPEND))
    with pytest.raises(CommitFailedException, match="has removed"):
        catalog.change(operation=Operation.REPLACE, removed=removed)


def test_version_1_takes_no_deletes(catalog):
    catalog.make(**{"format-version": "1"})
    file = catalog.file([{"id": 1}])
    with pytest.raises(Fatal, match="deletes need version 2"):
        catalog.change(file, catalog.deletes(file, 0), operation=Operation.OVERWRITE)
