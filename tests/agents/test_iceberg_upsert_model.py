"""Random changes, crashes and foreign writers, against a dict."""

import asyncio
import random
from contextlib import AsyncExitStack, nullcontext

import pyarrow as pa
import pytest
from pyiceberg.transforms import BucketTransform

from tailrace.core.events import Drain
from tailrace.targets.iceberg import commits
from tailrace.targets.iceberg.frames import Assembler, to_frames
from tailrace.targets.iceberg.protocol import Answer, Outcome, Start
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts import search
from tests.support.iceberg_sink import P0, tick_until
from tests.support.iceberg_upserts import CDC, UpsertLake

CONTROL = "__tailrace-control-iceberg"
#: Nobody reads the first partition, so the test is the only coordinator.
SOURCES = [P0._replace(partition=number) for number in (1, 2)]
KEYS = 24


class World:
    def __init__(self, lake, seed):
        self.lake, self.random = lake, random.Random(seed)
        self.model, self.version, self.members = {}, 0, {}
        self.tasks, self.answers = [], {}

    def produce(self):
        for _ in range(self.random.randint(10, 25)):
            key, choice = self.random.randrange(KEYS), self.random.random()
            source, self.version = SOURCES[key % 2], self.version + 1
            self.model.pop(key, None)
            if choice < 0.12:
                self.lake.delete(self.random.choice([b"%d", b'{"id": %d}']) % key, source)
            elif choice < 0.24:
                self.lake.send([{"id": key, "op": "D"}], source)
            else:
                row = {"id": key, "v": self.version, "zone": self.random.choice(["a", "b", None])}
                self.lake.send([row | self.members], source)
                self.model[key] = self.version

    async def read(self):
        self.produce()
        for task in self.tasks:
            await task.consume(self.random.randint(1, 8))
            await task.consume()

    async def cut(self):
        log = self.lake.kafka.messages[CONTROL]
        await self.send(Start())
        seen = len(log)
        await tick_until(lambda: len(log) == seen + len(self.tasks), *self.tasks)
        for _, frame in log[seen:]:
            answer = Assembler([Answer]).add(frame)
            self.answers[answer.sender] = answer

    async def send(self, message):
        topic = await self.tasks[0].messages(CONTROL)
        await topic.send(b"connect-sink", *to_frames(message))

    async def commit(self, coordinators=1):
        """The last answers of dead tasks come too. Only live ones hear the outcome."""
        claims = [claim for answer in self.answers.values() for claim in answer.claims]
        settings, catalog = IcebergSettings.parse(self.lake.config)[0], self.lake.own_catalog()
        all_verdicts = await asyncio.gather(
            *(commits.commit(catalog, settings, claims) for _ in range(coordinators))
        )
        for verdicts in all_verdicts:
            assert {verdict.state for verdict in verdicts.values()} == {"settled"}
        await self.send(Outcome(verdicts=all_verdicts[0]))

    def rewrite(self):
        table = self.lake.table()
        table.overwrite(table.scan().to_arrow())

    def check(self):
        assert self.lake.pairs() == sorted(self.model.items())

    async def start(self, stack):
        self.tasks = [await stack.enter_async_context(self.lake.task([s])) for s in SOURCES]


@pytest.mark.parametrize(("seed", "pass_bytes"), [(1, search.PASS_BYTES), (2, 1500)])
async def test_readers_see_the_last_version_of_every_key(
    minio, bucket, tmp_path, monkeypatch, seed, pass_bytes
):
    monkeypatch.setattr(search, "PASS_BYTES", pass_bytes)
    monkeypatch.setattr(commits, "turn", lambda _: nullcontext())  # As on separate workers.
    lake = UpsertLake(minio, bucket, tmp_path)
    lake.config |= {CDC: "op", "iceberg.tables.evolve-schema-enabled": "true"}
    lake.config["iceberg.tables.write-props.write.target-file-size-bytes"] = "3000"
    columns = [("id", pa.int64()), ("v", pa.int64()), ("zone", pa.string())]
    lake.create(pa.schema(columns)).update_spec().add_identity("zone").commit()
    lake.send([])
    world = World(lake, seed)

    async with AsyncExitStack() as stack:
        await world.start(stack)
        for _ in range(2):
            await world.read()
            await world.cut()
        await world.commit()
        world.check()

        lake.table().update_spec().add_field("id", BucketTransform(2)).commit()
        await world.read()
        world.members = {"more": "text"}
        await world.read()
        await world.cut()
        await world.commit(coordinators=2)
        world.check()

        await world.read()
        await world.cut()
        commit_change, interruptions = commits.commit_change, [world.rewrite]

        def after_a_rewrite(*arguments):
            while interruptions:
                interruptions.pop()()
            return commit_change(*arguments)

        monkeypatch.setattr(commits, "commit_change", after_a_rewrite)
        await world.commit()
        assert not interruptions
        world.check()

        await world.read()
        await world.cut()

    async with AsyncExitStack() as stack:
        await world.start(stack)
        await world.read()
        for task in world.tasks:
            await task.put(Drain())
        snapshot = lake.table().current_snapshot()
        await world.commit()
        assert lake.table().current_snapshot() == snapshot
        world.check()
    assert not [path for path in lake.litter() if path.endswith(".keys")]
