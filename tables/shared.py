"""A Faust GlobalTable that changes only as its changelog does, and ways to wait for it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import cached_property

import faust
from aiokafka.errors import KafkaError
from faust.exceptions import ProducerSendError
from faust.tables.manager import TableManager
from faust.types import EventT, TopicT
from mode.utils.queues import ThrowableQueue

from tailrace.core.errors import Fatal, Transient

#: Reads a topic from an offset to its end: rows, and the offset after them.
Read = Callable[[str, int], AsyncIterator[tuple[list[tuple[bytes, bytes]], int]]]

log = logging.getLogger(__name__)


class Changes:
    """Wakes whoever waits for the tables or the membership to change."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def upcoming(self) -> asyncio.Event:
        """Set at the next change. Take it before reading the state, so as to miss none."""
        return self._next

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._next.wait()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.until(condition), seconds)
        return bool(condition())


class LosslessTableManager(TableManager):
    logger = logging.getLogger("faust.tables")

    @cached_property
    def changelog_queue(self) -> ThrowableQueue:
        """Faust empties its own as recovery ends, which can drop a change that has just come."""
        return self.app.FlowControlQueue(maxsize=0, clear_on_resume=False)


async def append(topic: TopicT, key: bytes, value: bytes | None) -> int:
    """Write a record to partition 0, and return its offset once it is durable."""
    try:
        sent = await topic.send(key=key, value=value, partition=0, force=True)
        return (await sent).offset
    except (KafkaError, ProducerSendError) as error:
        raise Transient(f"cannot write to {topic.get_topic_name()}: {error}") from error


class SharedTable:
    """Subclasses index the rows as they arrive."""

    def __init__(self, app: faust.App, name: str, changes: Changes, read: Read) -> None:
        self._read = read
        self._reading = asyncio.Lock()
        self._changes = changes
        self._rows = app.GlobalTable(
            name,
            key_type=bytes,
            value_type=bytes,
            partitions=1,
            recovery_buffer_size=1,
            on_changelog_event=self._on_changelog_event,
        )
        self.topic = self._rows.changelog_topic.get_topic_name()
        #: The changelog's offset up to which this worker has read.
        self.position = 0
        #: How often it had to be mended since Faust last passed a change on.
        self.missed_ends = 0

    async def reach(self, position: int) -> None:
        await self._changes.until(lambda: self.position >= position)

    async def _write(self, key: bytes, value: bytes | None) -> None:
        """Return once the row is durable and seen here. `table[key] = value` waits for neither."""
        await self.reach(await append(self._rows.changelog_topic, key, value) + 1)

    def _index(self, key: bytes, value: bytes | None) -> None:
        raise NotImplementedError

    async def _on_changelog_event(self, event: EventT) -> None:
        """Faust may drop changes that come during a rebalance, so gaps are read again."""
        message, self.missed_ends = event.message, 0
        async with self._reading:
            if message.offset > self.position:
                await self._read_on()
            elif message.offset == self.position:
                self._take([(message.key or b"", message.value)], message.offset + 1)

    async def mend(self) -> None:
        """Read the last changes, which Faust should have passed on by now."""
        self.missed_ends += 1
        async with self._reading:
            await self._read_on()

    async def _read_on(self) -> None:
        try:
            async for rows, after in self._read(self.topic, self.position):
                self._take(rows, after)
        except Transient as error:
            log.warning("Cannot read %s: %s", self.topic, error)

    def _take(self, rows: Sequence[tuple[bytes, bytes | None]], position: int) -> None:
        for key, value in rows:
            try:
                self._index(key, value or None)
            except (Fatal, ValueError, TypeError) as error:
                log.warning("Ignoring a row of %s below offset %d: %s", self.topic, position, error)
        self.position = position
        self._changes.notify()
