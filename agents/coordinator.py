"""The Iceberg sink's control topic, and the coordinator that paces commits over it."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from tailrace.agents.job import Messages, Task
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.catalogs.base import Catalog
from tailrace.targets.iceberg.commits import commit
from tailrace.targets.iceberg.frames import Assembler, to_frames
from tailrace.targets.iceberg.protocol import Answer, Message, Outcome
from tailrace.targets.iceberg.rounds import Rounds
from tailrace.targets.iceberg.settings import IcebergSettings

#: The clock may jump while the coordinator waits, and its own task be too busy to say so.
LONGEST_WAIT = 1.0


class Control:
    """One connector's messages on a topic that many connectors share."""

    def __init__(self, topic: Messages, group: str) -> None:
        self._topic = topic
        self._key = group.encode()

    async def send(self, message: Message) -> None:
        for frame in await compute(to_frames, message):
            await self._topic.send(self._key, frame)

    async def follow(self, kinds: Collection[type[Message]]) -> AsyncIterator[Message]:
        assembler = Assembler(kinds)
        while True:
            for key, frame in await self._topic.receive():
                if key == self._key and (message := await compute(assembler.add, frame)):
                    yield message


class Coordinator:
    """Runs beside the task that owns the first partition, and keeps nothing that matters.

    It only gathers claims into fewer snapshots. Two at once, or none, lose and double nothing.
    """

    def __init__(
        self,
        task: Task[IcebergSettings],
        catalog: Catalog,
        control: Control,
        partitions: frozenset[TopicPartition],
    ) -> None:
        self._task = task
        self._catalog = catalog
        self._control = control
        self._has_news = asyncio.Event()
        self._rounds = Rounds(
            partitions,
            interval=task.settings.commit_interval_ms / 1000,
            timeout=task.settings.commit_timeout_ms / 1000,
            now=task.clock(),
        )

    @property
    def problem(self) -> str | None:
        return self._rounds.problem

    def receive(self, answer: Answer) -> None:
        self._rounds.receive(answer)
        self._has_news.set()

    def check_clock(self) -> None:
        """It may have jumped since the coordinator began to wait."""
        if self._rounds.due_in(self._task.clock()) <= 0:
            self._has_news.set()

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            if claims := self._rounds.collect(self._task.clock()):
                through = self._rounds.valid_through_ms
                verdicts = await commit(self._catalog, self._task.settings, claims, through)
                await self._control.send(Outcome(verdicts=verdicts))
            now = self._task.clock()
            if start := self._rounds.start(now) or self._rounds.recall(now):
                await self._control.send(start)
            wait = min(LONGEST_WAIT, self._rounds.due_in(self._task.clock()))
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._has_news.wait()
