"""A restore from what the archive job wrote, with some of its files missing."""

import random

import pytest

from tailrace.agents.restore.progress import Progress
from tailrace.core.errors import Fatal
from tailrace.core.events import Drain
from tests.support.archive import HOUR_MS, NEW_YEAR_MS, s3_config
from tests.support.archive_world import FIRST, NAMINGS, make_world
from tests.support.backups import Objects, read_back

FLUSH = 12


def config(naming):
    return s3_config({"topics": "t", "format.output.type": "backup", **NAMINGS[naming]})


@pytest.fixture
def world(monkeypatch):
    world = make_world(monkeypatch)
    world.store.part_size = 1 << 20
    world.append(FIRST, 0)
    return world


async def flush(world, task, hours=None):
    """Returns the names of the new objects."""
    before = set(world.objects)
    world.append(FIRST, FLUSH, hours or random.Random(len(before)).choices(range(3), k=FLUSH))
    await task.consume()
    await task.put(Drain())
    return sorted(set(world.objects) - before)


async def restored(world, without=(), options=None):
    objects = {name: body for name, body in world.bodies().items() if name not in without}
    progress = Progress()
    rows = await read_back(Objects(objects), options, progress=progress)
    return [row[0] for row in rows], " ".join(progress.warnings)


@pytest.mark.parametrize("naming", ["plain", "limit", "event", "event-limit"])
async def test_a_file_between_others_is_missed(world, naming):
    async with world.kafka.task(config(naming)) as task:
        oldest, middle, _ = [await flush(world, task) for _ in range(3)]
    assert await restored(world) == (list(range(36)), "")
    assert await restored(world, oldest) == (list(range(12, 36)), "")
    for name in middle:
        with pytest.raises(Fatal, match=r"files are missing .* to 23 in partition 0"):
            await restored(world, [name])
    offsets, warnings = await restored(world, middle, {"allow-gaps": True})
    assert offsets == [*range(12), *range(24, 36)] and "from 12 to 23" in warnings
    assert await restored(world, middle, {"from-offset": 24}) == (list(range(24, 36)), "")
    assert await restored(world, middle, {"until-offset": 12}) == (list(range(12)), "")


@pytest.mark.parametrize("naming", ["limit", "event", "event-limit"])
async def test_a_half_published_flush_leaves_no_gap(world, naming):
    async with world.kafka.task(config(naming)) as task:
        _, newest = [await flush(world, task) for _ in range(2)]
    chance = random.Random(0)
    for _ in range(8):
        unseen = chance.sample(newest, chance.randrange(1, len(newest)))
        there, _ = await restored(world, unseen, {"allow-gaps": True})
        offsets, warnings = await restored(world, unseen)
        assert offsets == list(range(min(set(range(24)) - set(there))))
        assert f"from {len(offsets)} on in partition 0. The restore ends before" in warnings


async def test_a_first_flush_without_its_first_file_gives_nothing(world):
    async with world.kafka.task(config("event")) as task:
        first, _ = await flush(world, task, [0, 1] * 6)
    with pytest.raises(Fatal, match="holds no records"):
        await restored(world, [first])


async def test_a_time_range_minds_only_the_files_near_it(world):
    async with world.kafka.task(config("plain")) as task:
        names = [await flush(world, task, [hour] * FLUSH) for hour in range(5)]
    late = {"from-time": NEW_YEAR_MS + 3 * HOUR_MS}
    assert await restored(world, names[1], late) == (list(range(36, 60)), "")
    with pytest.raises(Fatal, match="from 36 to 47"):
        await restored(world, names[3], late)


async def test_offsets_with_no_records_are_no_fault(world):
    async def pass_over_empty_offsets(task):
        world.append(FIRST, 2)
        world.kafka.remove(FIRST, [world.kafka.ends[FIRST] - 2, world.kafka.ends[FIRST] - 1])
        await task.consume()
        await task.put(Drain())

    async with world.kafka.task(config("event")) as task:
        await flush(world, task)
        await pass_over_empty_offsets(task)
        await flush(world, task)
        assert await restored(world) == ([*range(12), *range(14, 26)], "")
        await pass_over_empty_offsets(task)
    async with world.kafka.task(config("event")) as task:
        await flush(world, task)
    offsets, warnings = await restored(world)
    assert len(offsets) == 36 and "covers the offsets from 26 to 27" in warnings


async def test_an_inherited_flush_joins_up(world):
    world.append(FIRST, FLUSH, [0, 1, 2] * 4)
    await world.crash_after_announcing(config("event"))
    world.kafka.remove(FIRST, [1])
    async with world.kafka.task(config("event")) as task:
        await flush(world, task)
    assert await restored(world) == ([0, *range(2, 24)], "")
