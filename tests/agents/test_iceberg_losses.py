"""The Iceberg sink when a table loses rows, or commits stall, and what status then shows."""

import re

import pytest

from tailrace.core.errors import Fatal, Fenced
from tailrace.core.events import Drain
from tailrace.core.positions import Position
from tailrace.targets.iceberg.commit_settings import ACCEPT_KEY
from tests.support import iceberg
from tests.support.iceberg_sink import INTERVAL, P0, P1, TIMEOUT, Lake, tick_until

CONTROL = "__tailrace-control-iceberg"


@pytest.fixture
def lake(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.kafka.positions |= dict.fromkeys((P0, P1), Position(0, "log"))
    return lake


async def commit(lake, task, *ids):
    lake.send_ids(ids)
    await task.consume()
    await task.put(Drain())


def roll_back(lake, _):
    table = lake.table()
    parent = table.current_snapshot().parent_snapshot_id
    table.manage_snapshots().rollback_to_snapshot(parent).commit()


def restore_catalog(lake, location):
    with lake.catalog.engine.begin() as database:
        database.exec_driver_sql("UPDATE iceberg_tables SET metadata_location = ?", (location,))


async def accept(lake, cause):
    with pytest.raises(Fatal, match=cause) as caught:
        await lake.drain()
    lake.config[ACCEPT_KEY] = re.search(rf"{ACCEPT_KEY}=(\d+)", str(caught.value))[1]


@pytest.mark.parametrize(
    ("undo", "cause", "rewinds"),
    [
        (roll_back, "rolled back.* log/0 from 1 to 2", False),
        (roll_back, "rolled back.* log/0 from 1 to 2", True),
        (restore_catalog, "earlier version.* partition 0 from offset 1 to 2", False),
        (restore_catalog, "earlier version.* partition 0 from offset 1 to 2", True),
    ],
)
async def test_lost_rows_stop_the_task_until_a_way_out_is_taken(lake, undo, cause, rewinds):
    async with lake.task([P0]) as task:
        await commit(lake, task, 0)
        location = iceberg.metadata_locations(lake.database)["db.t"]
        await commit(lake, task, 1, 2)
        undo(lake, location)
        with pytest.raises((Fatal, Fenced)):
            await commit(lake, task, 3)
    await accept(lake, cause)
    assert lake.floor() == 3
    if rewinds:
        lake.kafka.positions[P0] = Position(0, "log")
    await lake.drain()
    assert lake.ids() == ([0, 1, 2, 3] if rewinds else [0, 3])

    undo(lake, location)
    with pytest.raises(Fatal, match=ACCEPT_KEY):
        await lake.drain()


async def test_one_acceptance_serves_every_task_of_a_dropped_table(lake):
    lake.send_ids([0])
    lake.send_ids([1], P1)
    await lake.drain()
    lake.catalog.drop_table("db.t")
    lake.send_ids([2])
    lake.send_ids([3], P1)
    await accept(lake, "dropped, replaced")
    await lake.drain([P0])
    await lake.drain([P1])
    del lake.config[ACCEPT_KEY]
    await lake.drain()
    assert lake.ids() == [2, 3]


async def test_a_whole_round_says_how_far_in_time_it_reaches(lake):
    async def round_of(partition, timestamp):
        lake.kafka.append(partition, [b'{"id":1}'], timestamps=[timestamp])
        await task.consume()
        await task.tick(INTERVAL)
        await tick_until(lambda: lake.floor(partition) == lake.kafka.ends[partition], task)
        summary = lake.table().current_snapshot().summary
        return summary["kafka.connect.valid-through-ts"], summary["kafka.connect.commit-id"]

    async with lake.task([P0, P1]) as task:
        times, ids = zip(
            await round_of(P0, 5000),
            await round_of(P1, 2001),
            await round_of(P1, 9000),
            strict=True,
        )
        assert task.commits == {"db.t": lake.kafka.now}
    assert times == (None, "1970-01-01T00:00:02.001Z", "1970-01-01T00:00:05.000Z")
    assert len(set(ids)) == 3
    async with lake.task() as task:
        await task.tick()
        committed = lake.table().current_snapshot().timestamp_ms / 1000
        assert task.commits == {"db.t": pytest.approx(committed, abs=60)}


async def test_rounds_that_keep_timing_out_show_in_status(lake):
    lake.send([], P1)
    async with lake.task([P0]) as task:
        for number in range(3):
            assert task.problem is None
            lake.send_ids([number])
            await task.consume()
            await task.tick(INTERVAL)
            sent = 3 * number + 2
            await tick_until(lambda sent=sent: len(lake.kafka.messages[CONTROL]) == sent, task)
            await task.tick(TIMEOUT)
            await tick_until(lambda: lake.floor() == lake.kafka.ends[P0], task)
        assert task.problem == f"commits keep timing out: no task answers for {P1}"
        assert lake.table().current_snapshot().summary["kafka.connect.valid-through-ts"] is None
        async with lake.task([P1], 1) as other:
            await task.tick(INTERVAL)
            await tick_until(lambda: task.problem is None, task, other)


async def test_an_answer_that_is_never_judged_shows_in_status(lake):
    lake.send([])
    lake.send_ids([0], P1)
    async with lake.task([P1], 1) as task:
        await task.consume()
        async with lake.task([P0]):
            lake.kafka.now += INTERVAL
            await tick_until(lambda: len(lake.kafka.messages[CONTROL]) == 2, task)
        await task.tick(2 * TIMEOUT)
        assert task.problem == "the coordinator has not committed to table db.t within 60 seconds"
        await task.tick(2 * (INTERVAL + TIMEOUT))
        assert (task.problem, lake.ids()) == (None, [0])
