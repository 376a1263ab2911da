"""The archive job over a store in memory, which can fail or freeze it at any step."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest

from tailrace.core.budget import Budget
from tailrace.core.errors import Fenced, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.uploads import PARTS_IN_FLIGHT
from tailrace.targets.objects.writer import SPARE_PARTS
from tailrace.targets.s3.settings import S3Settings
from tailrace.testing import FakeKafka
from tests.support.archive import HOUR_MS, NEW_YEAR_MS, s3_config

FIRST, SECOND = TopicPartition("t", 0), TopicPartition("t", 1)
LINES = {
    "format.output.fields": "value",
    "format.output.fields.value.encoding": "none",
    "file.compression.type": "none",
}
BY_HOUR = {"file.name.template": "{{timestamp:unit=HH}}/{{topic}}-{{partition}}-{{start_offset}}"}
BY_EVENT_HOUR = BY_HOUR | {"file.name.timestamp.source": "event"}
NAMINGS = {
    "plain": {},
    "limit": {"file.max.records": "4"},
    "wallclock": BY_HOUR | {"file.max.records": "5"},
    "event": BY_EVENT_HOUR,
    "event-limit": BY_EVENT_HOUR | {"file.max.records": "2"},
    "prefix": {"aws.s3.prefix": "{{timestamp:unit=HH}}/", "timestamp.source": "event"},
}


class MemoryStore:
    """One task's connection to `objects`. It awaits `on_step` before and after each write."""

    part_size = 24
    max_parts = 10_000

    def __init__(self, objects, may_read=True):
        self.objects = objects
        self.may_read = may_read
        self.open_uploads = set()

    async def on_step(self):
        await asyncio.sleep(0)

    def url(self, name):
        return name

    def upload(self, name, metadata):
        return MemoryUpload(self, name, metadata)

    async def metadata(self, name):
        return self.objects[name][1] if self.may_read else None


class MemoryUpload:
    def __init__(self, store, name, metadata):
        self.store, self.name, self.metadata, self.parts = store, name, metadata, {}

    async def send(self, number, part):
        await self.store.on_step()
        assert number <= self.store.max_parts
        self.store.open_uploads.add(self)
        self.parts[number] = part

    async def complete(self, body, *, overwrite):
        await self.store.on_step()
        if self.name in self.store.objects and not overwrite:
            return False
        parts = [self.parts[number + 1] for number in range(len(self.parts))]
        assert all(len(part) == self.store.part_size for part in parts[:-1])
        self.store.objects[self.name] = (b"".join(parts) or body, self.metadata)
        self.store.open_uploads.discard(self)
        await self.store.on_step()
        return True

    async def abort(self):
        self.store.open_uploads.discard(self)


class World:
    def __init__(self):
        self.kafka = FakeKafka()
        self.objects = {}
        self.store = MemoryStore(self.objects)

    def append(self, tp, count, hours=None):
        offsets = range(self.kafka.ends[tp], self.kafka.ends[tp] + count)
        timestamps = hours and [NEW_YEAR_MS + hour * HOUR_MS for hour in hours]
        self.kafka.append(
            tp, [b"%d:%d" % (tp.partition, o) for o in offsets], None, None, timestamps
        )

    def stored(self):
        return Counter(line for body, _ in self.objects.values() for line in body.split(b"\n"))

    def logged(self):
        return Counter(record.value for log in self.kafka.logs.values() for record in log)

    async def crash_after_announcing(self, config):
        def crash(step):
            if step == "after announce":
                raise Transient(step)

        self.kafka.on_step = crash
        with pytest.raises(Transient):
            async with self.kafka.task(config) as task:
                await task.consume()
                await task.put(Drain())
        self.kafka.on_step = lambda step: None


@pytest.fixture
def new_world(monkeypatch):
    def make():
        world = World()

        @asynccontextmanager
        async def open_store(_settings):
            yield world.store

        monkeypatch.setattr(S3Settings, "open_store", open_store)
        return world

    return make


@pytest.fixture
def world(new_world):
    return new_world()


class Owner:
    """A task that reads to the end and drains, unless it crashes or freezes at a step."""

    def __init__(self, world, config, rng, stop_at=None, may_read=True):
        self.steps = 0
        self._world, self._config, self._rng, self._stop_at = world, config, rng, stop_at
        self._freezes = rng.random() < 0.6
        self._halted, self._thawed = asyncio.Event(), asyncio.Event()
        self._store = MemoryStore(world.objects, may_read)
        self._store.on_step = self._store_step

    async def run_until_halted(self):
        self._world.store = self._store
        self._world.kafka.on_step = self._kafka_step
        self._world.kafka.budget = Budget(self._rng.choice([100, 1 << 20]))
        self._running = asyncio.create_task(self._run())
        self._running.add_done_callback(lambda _: self._halted.set())
        await self._halted.wait()

    async def thaw(self):
        self._world.kafka.on_step = lambda step: None
        self._thawed.set()
        await self._running

    async def _run(self):
        with suppress(Transient, Fenced):
            async with self._world.kafka.task(self._config) as task:
                for _ in range(2):
                    await task.consume(limit=self._rng.randint(1, 7))
                    await task.tick(self._rng.choice([0, 60, 3600]))
                await task.consume()
                await task.put(Drain())

    def _kafka_step(self, step):
        self.steps += 1
        if self.steps == self._stop_at:
            raise Transient(step)

    async def _store_step(self):
        self.steps += 1
        if self.steps == self._stop_at:
            if not self._freezes:
                raise Transient("the store failed")
            self._halted.set()
        if self._halted.is_set():
            await self._thawed.wait()


async def run_owners(world, config, seed, first_stop):
    """Returns whether the first owner got as far as `first_stop`."""
    rng = random.Random(seed)
    may_read = first_stop % 3 > 0
    owners = []
    for stop_at in (first_stop, rng.randint(1, 25), None):
        for tp in (FIRST, SECOND):
            world.append(tp, 9, [rng.choice([0, 0, 0, 1, 2]) for _ in range(9)])
        owners.append(Owner(world, config, rng, stop_at, may_read))
        await owners[-1].run_until_halted()
        if len(owners) == 1:
            was_stopped = owners[0].steps >= first_stop
            rng.seed(f"{seed} {first_stop}")
        elif rng.random() < 0.3:
            await owners[0].thaw()
        for tp in (FIRST, SECOND):
            start = world.kafka.positions[tp].offset if tp in world.kafka.positions else 0
            world.kafka.remove(tp, [start, *rng.sample(range(world.kafka.ends[tp]), 2)])
        world.kafka.now += 3600
    for owner in owners:
        await owner.thaw()
    return was_stopped


@pytest.mark.parametrize("naming", NAMINGS)
async def test_each_record_is_stored_once_wherever_an_owner_stops(new_world, naming):
    config = s3_config(LINES | NAMINGS[naming])
    step, was_stopped = 0, True
    while was_stopped:
        step += 1
        world = new_world()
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
