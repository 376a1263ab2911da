"""The order of the archive job's steps, wherever it is stopped."""

import asyncio

import pytest

from tailrace.core.budget import Budget
from tailrace.core.events import Drain
from tailrace.core.positions import Pending, Position, TopicPartition
from tailrace.targets.objects import backlog
from tailrace.targets.objects.uploads import PARTS_IN_FLIGHT
from tailrace.targets.objects.writer import SPARE_PARTS
from tests.support.archive import NEW_YEAR_MS, s3_config
from tests.support.archive_world import (
    BY_EVENT_HOUR,
    BY_HOUR,
    CONFLUENT,
    FIRST,
    LINES,
    NAMINGS,
    SECOND,
    make_world,
    run_owners,
)


@pytest.fixture
def world(monkeypatch):
    return make_world(monkeypatch)


HOURLY = CONFLUENT | {"partitioner.class": "hourly", "flush.size": "5"}
CONFIGS = {
    **{name: s3_config(LINES | keys) for name, keys in NAMINGS.items()},
    "confluent-clock": HOURLY | {"rotate.schedule.interval.ms": "60000"},
    "confluent-record": HOURLY | {"timestamp.extractor": "Record", "rotate.interval.ms": "60000"},
}
#: Most of their later steps are uploads of one small file after another, and some are passed over.
MANY_STEPS = {"key-limit", "confluent-record"}


@pytest.mark.parametrize("naming", CONFIGS)
async def test_each_record_is_stored_once_wherever_an_owner_stops(monkeypatch, naming):
    config = CONFIGS[naming]
    step, was_stopped = 0, True
    while was_stopped:
        step += 1 + (step // 16 if naming in MANY_STEPS else 0)
        monkeypatch.setattr(backlog, "FEW_FILES", step % 2 * 8)
        world = make_world(monkeypatch)
        was_stopped = await run_owners(world, config, naming, step)
        stored = world.stored()
        assert not world.logged() - stored, f"lost after step {step}"
        assert set(stored.values()) == {1}, f"doubled after step {step}"
        for tp, position in world.kafka.positions.items():
            assert (position.offset, position.pending) == (world.kafka.ends[tp], None)
    assert step > 10


async def test_an_inherited_cut_is_never_published_short(world):
    world.append(FIRST, 10)
    await world.crash_after_announcing(s3_config(LINES))
    world.append(FIRST, 2)
    world.kafka.budget = Budget(8)
    async with world.kafka.task(s3_config(LINES)) as task:
        await task.consume(limit=5)
        await task.tick(3600)
        await task.put(Drain())
        assert not world.objects and world.kafka.positions[FIRST].offset == 0
        assert world.kafka.budget.used < world.kafka.budget.limit, "fetching could never resume"
        await task.consume()
        await task.put(Drain())
    assert sorted(world.objects) == ["t-0-0", "t-0-10"]
    assert world.stored() == world.logged()


async def test_short_of_memory_an_inherited_cut_shows_its_finished_files(world):
    config = s3_config(LINES | {"file.max.records": "4"})
    world.append(FIRST, 10)
    await world.crash_after_announcing(config)
    world.kafka.budget = Budget(8)
    async with world.kafka.task(config) as task:
        await task.consume(limit=6)
        assert list(world.objects) == ["t-0-0"] and world.kafka.positions[FIRST].offset == 0
        await task.consume()
    assert world.stored() == world.logged() and world.kafka.positions[FIRST].offset == 10


async def test_an_inherited_cut_whose_records_are_all_gone_just_commits(world):
    world.append(FIRST, 3)
    await world.crash_after_announcing(s3_config(LINES))
    world.kafka.remove(FIRST, range(3))
    async with world.kafka.task(s3_config(LINES)) as task:
        await task.consume()
    assert not world.objects and world.kafka.positions[FIRST].offset == 3


async def test_partitions_are_announced_and_committed_together(world):
    steps = []
    world.kafka.on_step = lambda step: steps.append((step, len(world.objects)))
    for partition in range(50):
        world.append(TopicPartition("t", partition), 1)
    async with world.kafka.task(s3_config(LINES)) as task:
        await task.consume()
        await task.tick(60)
        await task.tick(60)
    assert steps == [
        ("before announce", 0),
        ("after announce", 0),
        ("before commit", 50),
        ("after commit", 50),
    ]


async def test_a_backlog_stays_within_the_budget_by_publishing_the_largest(world):
    world.store.part_size = 1 << 20
    world.kafka.budget = budget = Budget(2000)
    world.append(FIRST, 3000)
    world.append(SECOND, 2)
    async with world.kafka.task(s3_config(LINES)) as task:
        for _ in range(30):
            await task.consume(limit=100)
            assert 0 < budget.used < budget.limit
        assert len(world.objects) > 5 and SECOND not in world.kafka.positions
        await task.put(Drain())
        assert budget.used == 0
    assert world.stored() == world.logged()


async def test_many_quiet_partitions_cost_only_their_bytes(world):
    for partition in range(300):
        world.append(TopicPartition("t", partition), 1)
    async with world.kafka.task(s3_config(LINES | {"file.compression.type": "zstd"})) as task:
        await task.consume()
        assert world.kafka.budget.used == sum(map(len, world.logged()))


async def test_parts_go_in_the_background_a_few_at_a_time(world):
    proceed, waiting = asyncio.Event(), []

    async def stall():
        waiting.append(None)
        await proceed.wait()

    world.store.on_step = stall
    world.append(FIRST, 200)
    async with world.kafka.task(s3_config(LINES)) as task:
        await task.consume(limit=15)
        assert world.kafka.budget.used == len(b"\n".join(list(world.logged())[:15]))
        consuming = asyncio.create_task(task.consume())
        await asyncio.wait([consuming], timeout=0.2)
        assert len(waiting) == PARTS_IN_FLIGHT and not consuming.done()
        proceed.set()
        await consuming
        await task.put(Drain())
    assert world.stored() == world.logged()


async def test_a_file_ends_before_it_has_too_many_parts(world):
    world.store.max_parts = SPARE_PARTS + 3
    world.append(FIRST, 100)
    async with world.kafka.task(s3_config(LINES)) as task:
        for _ in range(20):
            await task.consume(limit=5)
        await task.put(Drain())
    assert max(len(body) for body, _ in world.objects.values()) < 5 * world.store.part_size
    assert world.stored() == world.logged()


async def test_a_limit_keeps_files_full_over_many_cuts(world):
    world.append(FIRST, 1000)
    async with world.kafka.task(s3_config(LINES | {"file.max.records": "2"})) as task:
        await task.consume()
        await task.put(Drain())
    assert set(world.objects) == {f"t-0-{start}" for start in range(0, 1000, 2)}
    assert world.stored() == world.logged()


async def test_a_record_is_filed_under_the_hour_in_which_it_was_read(world):
    world.kafka.now = NEW_YEAR_MS / 1000 + 3599
    world.append(FIRST, 4)
    async with world.kafka.task(s3_config(LINES | BY_HOUR)) as task:
        await task.consume(limit=2)
        world.kafka.now += 1
        await task.consume()
        await task.put(Drain())
    assert list(world.objects) == ["00/t-0-0", "01/t-0-2"]


async def test_an_announcement_with_no_tags_is_finished(world):
    detail = {
        "format": 1,
        "id": "5f1c0de5f1c0de00",
        "clock": "2023-11-14T22:13:20+00:00",
        "starts": [0, 1],
        "quarters": [1753152, 4],
    }
    world.append(FIRST, 4, [0, 1, 0, 1])
    world.kafka.positions[FIRST] = Position(0, pending=Pending(3, detail))
    written = {"tailrace-format": "1", "tailrace-file": "5f1c0de5f1c0de00-0"}
    world.objects["00/t-0-0"] = (b"0:0\n0:2", written)
    async with world.kafka.task(s3_config(LINES | BY_EVENT_HOUR)) as task:
        await task.consume()
        await task.put(Drain())
    assert world.bodies() == {"00/t-0-0": b"0:0\n0:2", "01/t-0-0": b"0:1", "01/t-0-3": b"0:3"}
