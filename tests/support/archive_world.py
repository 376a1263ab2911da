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
from tailrace.targets.confluent.settings import ConfluentSettings
from tailrace.targets.objects.patience import Patience
from tailrace.targets.objects.store import Found, Unreadable
from tailrace.targets.s3.settings import S3Settings
from tailrace.testing import FakeKafka
from tests.support.archive import HOUR_MS, NEW_YEAR_MS

FIRST, SECOND = TopicPartition("t", 0), TopicPartition("t", 1)
LINES = {
    "format.output.fields": "value",
    "format.output.fields.value.encoding": "none",
    "file.compression.type": "none",
}
BY_HOUR = {"file.name.template": "{{timestamp:unit=HH}}/{{topic}}-{{partition}}-{{start_offset}}"}
BY_EVENT_HOUR = BY_HOUR | {"file.name.timestamp.source": "event"}
BY_KEY = {"file.name.template": "{{key}}/{{topic}}-{{partition}}-{{start_offset}}"}
NAMINGS = {
    "plain": {},
    "limit": {"file.max.records": "4"},
    "wallclock": BY_HOUR | {"file.max.records": "5"},
    "event": BY_EVENT_HOUR,
    "event-limit": BY_EVENT_HOUR | {"file.max.records": "2"},
    "prefix": {"aws.s3.prefix": "{{timestamp:unit=HH}}/", "timestamp.source": "event"},
    "bytes": BY_EVENT_HOUR | {"file.max.bytes": "70"},
    "key": BY_KEY,
    "key-limit": BY_KEY | {"file.max.records": "2"},
}
CONFLUENT = {
    "name": "archive",
    "connector.class": "io.confluent.connect.s3.S3SinkConnector",
    "topics": "t",
    "s3.bucket.name": "bucket",
    "store.url": "http://127.0.0.1:1",
    "aws.access.key.id": "dummy",
    "aws.secret.access.key": "dummy",
    "format.class": "io.confluent.connect.s3.format.bytearray.ByteArrayFormat",
    "flush.size": "1000",
}


class MemoryStore:
    """One task's connection to `objects`. It awaits `on_step` before and after each write."""

    part_size = 24
    max_parts = 10_000

    def __init__(self, objects, may_read=True):
        self.objects = objects
        self.may_read = may_read
        self.open_uploads = set()
        self.patience = Patience()

    async def on_step(self):
        await asyncio.sleep(0)

    def url(self, name):
        return name

    def upload(self, name, metadata, unlike=()):
        return MemoryUpload(self, name, metadata)

    async def find(self, name):
        if not self.may_read:
            raise Unreadable("the credentials need the right to read")
        return Found(self.objects[name][1], self.version(name)) if name in self.objects else None

    def version(self, name):
        return repr(self.objects.get(name))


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
        if isinstance(overwrite, str) and overwrite != self.store.version(self.name):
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
        values = [b"%d:%d" % (tp.partition, offset) for offset in offsets]
        keys = [b"k%d" % (offset * offset % 5) for offset in offsets]
        self.kafka.append(tp, values, keys, None, timestamps)

    def stored(self):
        return Counter(line for body, _ in self.objects.values() for line in body.split())

    def bodies(self):
        return {name: body for name, (body, _) in self.objects.items()}

    def logged(self):
        return Counter(record.value for log in self.kafka.logs.values() for record in log)

    async def drain(self, config):
        async with self.kafka.task(config) as task:
            await task.consume()
            await task.put(Drain())

    async def crash_after_announcing(self, config):
        def crash(step):
            if step == "after announce":
                raise Transient(step)

        self.kafka.on_step = crash
        with pytest.raises(Transient):
            await self.drain(config)
        self.kafka.on_step = lambda step: None


def make_world(monkeypatch):
    world = World()

    @asynccontextmanager
    async def open_store(_settings):
        yield world.store

    for settings in (S3Settings, ConfluentSettings):
        monkeypatch.setattr(settings, "open_store", open_store)
    return world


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


async def run_owners(world, config, seed, first_stop, own_keys=({}, {}, {})):
    """Returns whether the first owner got as far as `first_stop`."""
    rng = random.Random(seed)
    may_read = first_stop % 3 > 0
    owners = []
    for stop_at, keys in zip((first_stop, rng.randint(1, 25), None), own_keys, strict=True):
        for tp in (FIRST, SECOND):
            world.append(tp, 9, [rng.choice([0, 0, 0, 1, 2]) for _ in range(9)])
        owners.append(Owner(world, config | keys, rng, stop_at, may_read))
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
