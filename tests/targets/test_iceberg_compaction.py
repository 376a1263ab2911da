"""Compaction on a real catalog and store, read back by DuckDB and pyiceberg."""

import random
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import (
    DoubleType,
    FloatType,
    ListType,
    LongType,
    NestedField,
    StringType,
    StructType,
)

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import manifest_entries
from tailrace.targets.iceberg.protocol import File, Metrics
from tailrace.targets.iceberg.upkeep.compaction import compact
from tests.support.iceberg_sink import Lake
from tests.support.iceberg_upkeep import BY_PART, SCHEMA, Plot, before_commit, finish


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return Lake(minio, bucket, tmp_path)


def test_our_small_files_are_joined_by_partition_and_in_order(lake):
    plot = Plot(lake, partition_spec=BY_PART)
    for number in range(8):
        plot.append(part=0, mark=number > 3)
    plot.append(part=1, files=8)
    plot.append(part=2, files=2)
    before = plot.append_foreign()
    untouched = {file.path for file in plot.live() if "/00000-" in file.path}
    rows = plot.duck()

    head = plot.compact()

    files = {(file.partition[0][0], file.record_count): file for file in plot.live()}
    assert sorted(files) == [(0, 4), (0, 32), (1, 32), (2, 4)]
    assert {files[0, 4].path} == untouched
    assert plot.ids_in(files[0, 32]) == list(range(32))
    assert plot.foreign().current_snapshot().summary.operation == Operation.REPLACE
    assert plot.duck() == rows
    plot.check(before, head)
    assert plot.compact() == head


def test_version_1_and_a_branch_leave_main_alone(lake):
    plot = Plot(lake, properties={"format-version": "1"})
    main = plot.append(files=8)
    plot.branch = "audit"
    plot.append()
    head = plot.compact()
    assert len(plot.live()) == 1
    assert plot.table().current_snapshot().snapshot_id == main
    plot.check(main, head)


def test_files_of_older_schemas_and_specs_keep_their_meaning(lake):
    items = ListType(6, StructType(NestedField(7, "size", FloatType())), element_required=False)
    schema = Schema(
        *SCHEMA.fields, NestedField(4, "old", StringType()), NestedField(5, "xs", items)
    )
    plot = Plot(lake, schema=schema, partition_spec=BY_PART)
    plot.append(files=2, old="secret", xs=None)
    first = plot.append(files=2, old="secret", xs=[{"size": 1.5}, None])
    with plot.foreign().update_schema() as update:
        update.delete_column("old").rename_column("text", "label")
        update.update_column("part", LongType()).update_column("xs.element.size", DoubleType())
    plot.foreign().update_schema().add_column("old", StringType()).commit()
    plot.append(files=4, old="new", label="renamed", xs=[])
    plot.foreign().update_spec().remove_field("part").commit()
    plot.append(files=8, part=5)
    rows = plot.duck()

    plot.compact()

    assert sorted((file.spec_id, file.record_count) for file in plot.live()) == [(0, 32), (1, 32)]
    assert plot.duck() == rows
    assert rows[0] == {"id": 0, "part": 0, "label": "row 0", "xs": None, "old": None}
    assert rows[8]["xs"] == [{"size": 1.5}, None]
    assert {row["old"] for row in plot.duck(first)} == {"secret"}


def test_deleted_rows_go_and_so_do_their_delete_files(lake):
    plot = Plot(lake)
    for count in (10, 10, 40):
        plot.append(count)
    plot.delete([*range(10), 10, 13, 19])
    plot.delete([21, 25, 30, 59])

    head = plot.compact()

    assert sorted(file.record_count for file in plot.live()) == [7, 40]
    assert [file.record_count for file in plot.live(content=1)] == [4]
    plot.check(head)


def test_a_delete_file_whose_data_file_is_gone_goes(lake):
    plot = Plot(lake)
    plot.append(10)
    plot.append(10)
    plot.delete([0, 10])
    [gone] = [file for file in plot.live() if 0 in plot.ids_in(file)]
    plot.ids -= set(range(10))
    plot.commit([], Operation.DELETE, [gone])
    plot.check(plot.compact())
    assert [file.referenced_data_file for file in plot.live(content=1)] == [plot.live()[0].path]


def test_rows_deleted_meanwhile_stay_deleted_however_often_it_loses(lake):
    plot = Plot(lake)
    plot.append(files=8)
    plot.delete([1, 9, 30])
    late = ([0, 2], [10, 31], [17])
    before_commit(plot, *(lambda ids=ids: plot.delete(ids) for ids in late), plot.append_foreign)

    head = plot.compact()

    assert sorted(file.record_count for file in plot.live()) == [4, 29]
    assert [file.record_count for file in plot.live(content=1)] == [5]
    plot.check(head)


@pytest.mark.parametrize("rival", ["compaction", "rollback", "lost reply"])
def test_stale_work_is_dropped(lake, rival):
    plot = Plot(lake)
    whole = plot.append(files=8)
    plot.delete([3])

    def roll_back():
        plot.foreign().manage_snapshots().rollback_to_snapshot(whole).commit()
        plot.ids.add(3)

    if rival == "lost reply":
        real = plot.catalog.commit

        def commit(*arguments):
            real(*arguments)
            return real(*arguments)

        plot.catalog.commit = commit
    else:
        before_commit(plot, roll_back if rival == "rollback" else plot.compact)

    plot.check(plot.compact())
    assert len(plot.snapshots()) == (2 if rival == "rollback" else 3)


def foreign_deletes(plot, columns, ids, content):
    """Commit another engine's delete file, which has no bounds."""
    table = plot.table()
    fields = [
        pa.field(name, pa.array(values).type, metadata={"PARQUET:field_id": str(field_id)})
        for (name, values), field_id in zip(columns.items(), ids, strict=True)
    ]
    rows, stream = pa.table(columns, pa.schema(fields)), pa.BufferOutputStream()
    pq.write_table(rows, stream)
    path = f"{table.location()}/data/{len(plot.snapshots())}-deletes.parquet"
    with table.io.new_output(path).create() as output:
        output.write(written := stream.getvalue())
    metrics = Metrics(record_count=len(rows), file_size_in_bytes=written.size)
    file = File(path=path, spec_id=0, partition=(), metrics=metrics, content=content)
    details = manifest_entries._details(metrics, None, ids if content == 2 else None, None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest_entries, "_details", lambda *_: details)
        plot.commit([file], Operation.OVERWRITE)


def test_equality_deletes_apply_to_the_same_rows_as_before(lake):
    plot = Plot(lake)
    plot.append(files=8)
    foreign_deletes(plot, {"id": [5, 40]}, [1], content=2)
    plot.append(files=8)
    before_commit(plot, lambda: foreign_deletes(plot, {"id": [6, 41]}, [1], content=2))

    plot.compact()

    assert len(plot.live()) == len(plot.live(content=2)) == 2
    assert [row["id"] for row in plot.duck()] == sorted(plot.ids - {5, 6, 41})


def test_files_under_an_equality_delete_keep_a_dropped_column(lake):
    plot = Plot(lake)
    plot.append(files=8)
    foreign_deletes(plot, {"text": ["row 5"]}, [3], content=2)
    plot.foreign().update_schema().delete_column("text").commit()
    plot.append(files=8)
    plot.compact()
    assert sorted(file.record_count for file in plot.live()) == [4] * 8 + [32]


def test_position_deletes_of_many_files_are_applied_and_kept(lake):
    plot = Plot(lake)
    plot.append(files=8)
    plot.append_foreign()
    firsts = {file.path: plot.ids_in(file)[0] for file in plot.live()}
    plot.ids -= set(firsts.values())
    columns = {"file_path": sorted(firsts), "pos": [0] * 9}
    foreign_deletes(plot, columns, [2147483546, 2147483545], content=1)
    plot.check(plot.compact())
    assert sorted(file.record_count for file in plot.live()) == [4, 24]


def test_a_damaged_file_is_named_and_holds_up_no_other_partition(lake):
    plot = Plot(lake, partition_spec=BY_PART)
    plot.append(files=9)
    [damaged, *_] = plot.live()
    plot.append(files=8, part=1)
    with plot.table().io.new_output(damaged.path).create(overwrite=True) as output:
        output.write(b"not Parquet at all")
    with pytest.raises(Fatal, match=damaged.path):
        plot.compact()
    assert len(plot.live()) == 10


def test_new_files_fit_the_memory_budget(lake):
    plot, budget = Plot(lake), 80_000
    plot.append(files=30)
    assert 0 < max(compact(plot.site(memory=budget))) < budget / 2
    assert 1 < len(plot.live()) < 15
    plot.check(plot.note())


@pytest.mark.parametrize("seed", [1])
def test_stops_and_races_at_any_step_change_no_rows(lake, seed):
    plot, draw = Plot(lake, partition_spec=BY_PART), random.Random(seed)
    running, heads = [], []
    for _ in range(7):
        plot.append(3, draw.randrange(2), files=draw.randint(3, 6))
        running = [*running[-1:], compact(plot.site())]
        for steps in running:
            finish(islice(steps, draw.randrange(16)))
            plot.note()
        if draw.random() < 0.3:
            plot.append_foreign()
        heads.append(plot.delete(draw.sample(sorted(plot.ids), 3)))
    finish(running[-1])
    plot.check(heads[3], plot.note(), plot.compact())
    operations = [snapshot.summary.operation for snapshot in plot.foreign().snapshots()]
    assert operations.count(Operation.REPLACE) > 1
