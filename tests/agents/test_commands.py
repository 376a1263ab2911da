"""Spec writers that freeze, thaw, miss commands and replay, over a changelog in memory."""

import asyncio
import random

import faust
import pytest

from tailrace.agents.commands import Command, Writer, execute
from tailrace.config.secrets import Scrubber
from tailrace.core.errors import Transient
from tailrace.tables.shared import Changes, LosslessTableManager
from tailrace.tables.specs import Spec, Specs


class Replica(Specs):
    """Reads the changelog only when told to, and can be held up before any write."""

    def __init__(self, changelog):
        super().__init__(faust.App("test"), Changes(), None, Scrubber())
        self._changelog = changelog
        self.turn = asyncio.Semaphore(0)
        self.read()

    def read(self):
        for key, value in self._changelog[self.position :]:
            self._index(key, value)
        self.position = len(self._changelog)

    async def _write(self, key, value):
        await self.turn.acquire()
        self._changelog.append((key, value))
        self.read()


async def follow(replica, commands, rng):
    """As Faust does, which drops some."""

    async def read(_, start):
        yield [(b"a", command.encode()) for command in commands[start:]], len(commands)

    writer, offset = Writer(replica, read, "commands"), 0
    while True:
        await replica.turn.acquire()
        if offset < len(commands):
            if offset == len(commands) - 1 or rng.random() < 0.5:
                batch = commands[offset:][: rng.randint(1, 3)]
                await writer.take(offset, *(each.encode() for each in batch))
            offset += 1


@pytest.mark.parametrize("seed", range(20))
async def test_no_schedule_of_writers_loses_or_revives_a_change(seed):
    rng, changelog, commands = random.Random(seed), [], []
    client = Replica(changelog)
    writers = [Replica(changelog) for _ in range(3)]
    tasks = [asyncio.create_task(follow(writer, commands, rng)) for writer in writers]
    expected = Spec(name="a")

    async def step(writer):
        writer.turn.release()
        await asyncio.sleep(0)

    for number in range(300):
        if rng.random() < 0.2:
            client.read()
            state = rng.choice(["RUNNING", "DELETED"])
            spec = client["a"].model_copy(update={"state": state, "request": str(number)})
            if spec.revision == expected.revision:
                expected = spec.model_copy(update={"revision": len(commands)})
            commands.append(Command(expected=spec.revision, spec=spec))
        await step(rng.choices(writers, weights=(20, 3, 1))[0])
        if rng.random() < 0.1:
            rng.choice(writers).read()
    for writer in writers:
        for _ in range(4 * len(commands)):
            await step(writer)
    for task in tasks:
        task.cancel()

    assert expected.revision > 10
    compacted = [row for row in dict(changelog).items() if row[1] is not None]
    assert Replica(changelog)["a"] == Replica(compacted)["a"] == expected


async def test_a_new_writer_that_misses_a_command_does_not_overwrite_it():
    changelog = []
    old, new = Replica(changelog), Replica(changelog)
    old.turn, new.turn = asyncio.Semaphore(9), asyncio.Semaphore(9)
    first, second = (Command(expected=-1, spec=Spec(name="a", request=n)).encode() for n in "12")
    faults = [Transient("no leader")]

    async def read(_, start):
        if faults:
            raise faults.pop()
        yield [(b"a", first), (b"a", second)][start:], 2

    await Writer(old, read, "commands").take(0, first)
    await Writer(new, read, "commands").take(1, second)
    assert Replica(changelog)["a"].request == "1"


async def test_revisions_rise_even_if_the_command_topic_starts_again():
    replica = Replica([(b'["a",70]', Spec(name="a", revision=70).encode())])
    replica.turn = asyncio.Semaphore(2)
    await execute(replica, Command(expected=70, spec=Spec(name="a", state="PAUSED")), offset=0)
    assert (replica["a"].revision, replica["a"].state) == (71, "PAUSED")


async def test_the_end_of_a_recovery_drops_no_change():
    app = faust.App("test", TableManager=LosslessTableManager)
    app.tables.changelog_queue.put_nowait("change")
    app.flow_control.resume()
    assert app.tables.changelog_queue.get_nowait() == "change"
