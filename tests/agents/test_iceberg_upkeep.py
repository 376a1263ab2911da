"""Upkeep beside a running Iceberg sink."""

import asyncio
import random
import time
from dataclasses import replace

import pytest
from pyiceberg.table.snapshots import Operation

from tailrace.core.errors import Fatal, Fenced
from tailrace.core.events import Drain
from tailrace.core.positions import Pending
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.protocol import Destination
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upkeep.marks import HORIZON_KEY
from tailrace.targets.iceberg.upserts.resolution import turn_at
from tests.support.iceberg_sink import DYNAMIC, INTERVAL, P0, Lake, tick_until

RETENTION = {"tailrace.iceberg.retention.ms": "0", "tailrace.iceberg.retention.grace.ms": "0"}


@pytest.fixture
def lake(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.config["tailrace.iceberg.upkeep.interval.ms"] = "20"
    lake.kafka.now = time.time()
    # Far cheaper to poll than pyiceberg's.
    lake.ours = open_catalog(IcebergSettings.parse(lake.config)[0])
    return lake


async def commit_round(lake, task, rows):
    end = lake.floor() + len(rows)
    lake.send(rows)
    await task.consume()
    await task.tick(INTERVAL)
    await tick_until(lambda: lake.floor() == end, task)


def operations(lake, name="db.t"):
    return [snapshot.summary.operation for snapshot in lake.ours.history(lake.ours.find(name))]


async def test_a_dynamic_table_is_compacted_by_default_and_loses_no_snapshot(lake):
    lake.config |= DYNAMIC
    async with lake.task([P0]) as task:
        for number in range(8):
            await commit_round(lake, task, [{"id": number, "to": "db.t"}])
        await tick_until(lambda: len(operations(lake)) == 9, task)
        assert task.problem is None
    assert operations(lake)[-1] == Operation.REPLACE
    assert len(lake.files()) == 1
    assert [row["id"] for row in lake.rows()] == list(range(8))
    assert lake.kafka.budget.used == 0


async def test_compaction_queues_with_upserts_for_its_commit(lake):
    async with lake.task([P0]) as task:
        await commit_round(lake, task, [{"id": 0}])
        async with turn_at(Destination("db.t", "main", lake.table().metadata.table_uuid)):
            for number in range(1, 8):
                await commit_round(lake, task, [{"id": number}])
            await asyncio.sleep(0.5)
            assert operations(lake) == [Operation.APPEND] * 8
        await tick_until(lambda: Operation.REPLACE in operations(lake), task)


async def test_upserts_race_with_compaction_and_expiry(lake):
    lake.config |= RETENTION | {
        "tailrace.iceberg.retention.grace.ms": str(3 * INTERVAL * 1000),
        "iceberg.tables.upsert-mode-enabled": "true",
        "iceberg.tables.default-id-columns": "id",
    }
    draw, model = random.Random(1), {}
    async with lake.task([P0]) as task:
        await asyncio.sleep(0.1)  # Upkeep may look before there is a table.
        for version in range(9):
            rows = [{"id": key, "version": version} for key in draw.sample(range(30), 10)]
            model |= {row["id"]: row for row in rows}
            await commit_round(lake, task, rows)

        def is_tidy():
            lake.kafka.now += 1
            return len(operations(lake)) == 1 and sum(f.record_count for f in lake.files()) < 45

        await tick_until(is_tidy, task)
        assert task.problem is None
    assert {row["id"]: row for row in lake.rows()} == model
    assert len(lake.rows()) == len(lake.table().scan().to_arrow()) == len(model)


async def test_an_idle_table_expires_and_its_offsets_outlive_their_snapshots(lake):
    lake.config |= DYNAMIC | {"iceberg.tables.default-partition-by": "part"}
    lake.config["tailrace.iceberg.compaction.enabled"] = "false"
    async with lake.task([P0]) as task:
        for number in range(8):
            await commit_round(lake, task, [{"id": number, "part": 1, "to": "db.t"}])
    assert operations(lake) == [Operation.APPEND] * 8
    lake.config |= RETENTION | {"tailrace.iceberg.compaction.enabled": "true"}
    async with lake.task([P0]) as task:
        await tick_until(lambda: operations(lake) == [Operation.REPLACE], task)
    lake.kafka.positions[P0] = replace(lake.kafka.positions[P0], offset=0, pending=Pending(8))
    lake.send_ids([8], part=1, to="db.t")
    await lake.drain([P0])
    assert lake.ids() == list(range(9))


@pytest.mark.parametrize(
    "routing",
    [
        {"tailrace.iceberg.topic.tables": "events:db.events"},
        {"tailrace.iceberg.table.template": "db.{topic}"},
    ],
)
async def test_a_topics_table_gets_upkeep_and_no_other_table_does(lake, routing):
    for table in ("other.t", "db.events"):
        lake.config["iceberg.tables"] = table
        for number in range(2):
            lake.send_ids([number])
            await lake.drain([P0])
    lake.config |= RETENTION | routing | {"iceberg.tables": ""}
    lake.kafka.now += 3600
    async with lake.task([P0]) as task:
        await tick_until(lambda: len(operations(lake, "db.events")) == 1, task)
        assert task.problem is None
    assert lake.ids("db.events") == [0, 1]
    assert len(operations(lake, "other.t")) == 2


async def test_upkeep_hides_no_rollback_and_its_fault_stops_no_task(lake):
    for number in range(2):
        lake.send_ids([number])
        await lake.drain([P0])
    lake.config |= RETENTION
    lake.kafka.now -= 3600
    async with lake.task([P0]) as task:
        first, last = (snapshot.snapshot_id for snapshot in lake.table().snapshots())
        lake.table().manage_snapshots().rollback_to_snapshot(first).commit()
        lake.kafka.now += 7200
        await tick_until(lambda: task.problem, task)
        assert "upkeep of table db.t" in task.problem
        assert "rolled back" in task.problem
        assert len(operations(lake)) == 2
        with pytest.raises(Fatal, match="rolled back"):
            await lake.drain([P0])

        lake.table().manage_snapshots().set_current_snapshot(last).commit()
        await tick_until(lambda: not task.problem and len(operations(lake)) == 1, task)


async def test_a_claim_from_before_the_orphan_horizon_is_refused_and_written_again(lake):
    lake.send_ids([0])
    await lake.drain([P0])
    lake.send_ids([1])

    def set_horizon(seconds):
        lake.table().transaction().set_properties({HORIZON_KEY: str(seconds)}).commit_transaction()

    set_horizon(int(time.time()) + 3600)
    async with lake.task([P0]) as task:
        await task.consume()
        with pytest.raises(Fenced):
            await task.put(Drain())
    assert lake.ids() == [0]
    set_horizon(int(time.time()) - 3600)
    await lake.drain([P0])
    assert lake.ids() == [0, 1]
