"""Upkeep's decisions, with no store."""

import math
import random
from uuid import uuid4

import pytest
from pyiceberg.table.refs import SnapshotRef
from pyiceberg.table.snapshots import Snapshot

from tailrace.agents.iceberg_upkeep import rest_after
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.targets.iceberg.upkeep import marks, tiers
from tailrace.targets.iceberg.upkeep.retention import AGE_KEY, COUNT_KEY, Retention, expirable
from tailrace.targets.iceberg.upkeep.settings import RETENTION_KEY, UpkeepSettings
from tailrace.targets.iceberg.upkeep.tiers import BUSY, QUIET, Size

TARGET = 32 << 20


@pytest.mark.parametrize(("seed", "typical"), [(1, 20_000), (2, 200_000), (3, 4_000_000)])
def test_a_row_is_rewritten_a_few_times_and_few_small_files_remain(seed, typical):
    draw, files, written, rewritten = random.Random(seed), [], 0, 0
    for _ in range(1500):
        size = int(typical * draw.uniform(0.1, 1.9))
        files.append(Size(size, size // 100))
        written += size
        for group in reversed(tiers.groups(files, TARGET, BUSY)):
            assert group == list(range(group[0], group[-1] + 1))
            joined = Size(*map(sum, zip(*files[group[0] : group[-1] + 1], strict=True)))
            assert joined.bytes <= TARGET
            rewritten += joined.bytes
            files[group[0] : group[-1] + 1] = [joined]
        files = [file for file in files if file.bytes < TARGET / 4]
        assert len(files) <= 40
    assert rewritten / written <= math.ceil(math.log(TARGET / 4 / typical, BUSY.growth))


def test_a_quiet_partition_is_tidied_without_rewriting_its_largest_file():
    files = [Size(rows * 100, rows) for rows in (1000, 50, 50, 30, 10)]
    assert tiers.groups(files, TARGET, BUSY) == []
    assert tiers.groups(files, TARGET, QUIET) == [[1, 2, 3, 4]]


def test_a_full_file_is_rewritten_only_for_its_deleted_rows():
    files = [Size(TARGET, 100, deleted) for deleted in (0, 29, 30, 100)]
    assert tiers.groups(files, TARGET, BUSY) == [[2], [3]]


def test_only_our_names_are_ours():
    table, released = uuid4(), f"{uuid4()}-000000012-00003.parquet"
    first = marks.marked(released, table)
    second = marks.successor(first, table)
    for name in (released, first, second, marks.successor(second, table)):
        assert marks.is_our_data(f"s3://b/t/data/day=1/{name}")
        assert released.replace("00003", "00002") < name < released.replace("00003", "00004")
    for name in (
        f"00000-0-{uuid4()}.parquet",
        f"00001-1712345678-{uuid4()}-00001.parquet",
        f"20240101_101010_00001_abcde-{uuid4()}.parquet",
        f"{uuid4()}.parquet",
        f"{released}/other.parquet",
        marks.marked(f"{uuid4()}-deletes.parquet", table),
    ):
        assert not marks.is_our_data(f"s3://b/t/data/{name}")
    assert marks.written_at(second, table)
    assert marks.written_at(second, uuid4()) is marks.written_at(released, table) is None


def expired(refs, retention, extra=(), now=1000):
    """Snapshot n is the child of n - 1 and was made at 100 n. Ours have even ids."""
    line = [(number, number - 1) for number in range(1, 10)]
    snapshots = {
        number: Snapshot(
            snapshot_id=number,
            parent_snapshot_id=parent,
            timestamp_ms=100 * min(number, parent + 1),
            manifest_list="",
        )
        for number, parent in (*line, *extra)
    }
    refs = {name: SnapshotRef(**{"type": "branch"} | ref) for name, ref in refs.items()}
    due = expirable(snapshots, refs, "main", retention, now, lambda at: at.snapshot_id % 2 == 0)
    return [snapshot.snapshot_id for snapshot in due]


def test_a_snapshot_ages_from_when_it_was_superseded():
    main = {"main": {"snapshot_id": 9}}
    assert expired(main, Retention(350, 1)) == [1, 2, 3, 4, 5]
    assert expired(main, Retention(350, 6)) == [1, 2, 3]
    assert expired(main, Retention(0, 1), now=10**9) == [1, 2, 3, 4, 5, 6, 7, 8]


def test_refs_and_table_properties_only_keep_more():
    least, head = Retention(0, 2), {"snapshot_id": 9}
    assert expired({"main": head | {"min_snapshots_to_keep": 7}}, least) == [1, 2]
    assert expired({"main": head | {"min_snapshots_to_keep": 1}}, least)[-1] == 7
    assert expired({"main": head | {"max_snapshot_age_ms": 750}}, least) == [1]
    refs = {"main": head, "v1": {"snapshot_id": 2, "type": "tag"}, "dev": {"snapshot_id": 20}}
    assert expired(refs, least, [(20, 5)]) == [1, 3, 4, 6, 7]
    assert Retention(50, 5).extended_by({AGE_KEY: "70", COUNT_KEY: "2"}) == (70, 5)
    with pytest.raises(Fatal, match=AGE_KEY):
        least.extended_by({AGE_KEY: "5 days"})


def test_off_every_branch_only_our_own_old_snapshots_expire():
    strays = [(21, 2), (22, 2), (24, 8)]
    assert expired({"main": {"snapshot_id": 9}}, Retention(500, 8), strays) == [1, 22]


def test_a_part_of_a_retention_is_refused_without_its_age():
    assert UpkeepSettings.parse({})[0].retention_ms is None
    with pytest.raises(InvalidConfig) as refused:
        UpkeepSettings.parse({"tailrace.iceberg.retention.min.snapshots": "5"})
    assert list(refused.value.problems) == [RETENTION_KEY]


def test_upkeep_takes_a_twentieth_of_a_core_from_a_busy_worker_and_all_of_an_idle_one():
    assert rest_after(own_cpu=1, all_cpu=2.5, elapsed=1) == 19
    assert rest_after(own_cpu=1, all_cpu=1, elapsed=1) == 0
