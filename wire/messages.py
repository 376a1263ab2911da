"""A topic of small messages that many tasks follow. A worker reads it once for them all."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.log_faults import Truncated
from tailrace.wire.topics import ensure_own_topic

SHORT_LIVED = {"retention.ms": str(3600_000), "max.message.bytes": str(9 << 20)}
WATCH_SECONDS = 2.0

#: Gets messages with the offset after them, or why no more will come.
Inbox = asyncio.Queue[tuple[log.Pairs, int] | Exception]


class _Reader:
    def __init__(self, cluster: Cluster, tp: TopicPartition, topic_id: str, start: int) -> None:
        self.inboxes: set[Inbox] = set()
        self._cluster = cluster
        self._tp = tp
        self._id = topic_id
        self._gone = Transient(f"topic {tp.topic} was deleted or truncated, and is opened again")
        self.running = asyncio.create_task(self._run(start))

    async def _run(self, start: int) -> None:
        try:
            with self._cluster:
                await together(self._read(start), self._watch())
        except Exception as error:
            for inbox in self.inboxes:
                inbox.put_nowait(self._gone if isinstance(error, Truncated) else error)

    async def _read(self, start: int) -> None:
        async with aclosing(log.follow(self._cluster, self._tp, start)) as batches:
            async for raw in batches:
                pairs = await compute(log.pairs_of, raw)
                for inbox in self.inboxes:
                    inbox.put_nowait((pairs, raw.end))

    async def _watch(self) -> None:
        """To its reader, a deleted topic is only silent."""
        name, is_gone = self._tp.topic, False
        while not is_gone:
            await asyncio.sleep(WATCH_SECONDS)
            with suppress(Transient):
                topic = (await self._cluster.refresh([name])).get(name)
                is_gone = topic is None or topic.id != self._id
        raise self._gone


_readers: dict[object, _Reader] = {}


class MessageTopic:
    def __init__(self, cluster: Cluster, topic: str, start: int, inbox: Inbox) -> None:
        self._cluster = cluster
        self._topic = topic
        self._start = start
        self._inbox = inbox

    async def send(self, key: bytes, value: bytes) -> None:
        await log.write(self._cluster, self._topic, [(key, value)])

    async def receive(self) -> log.Pairs:
        while not isinstance(item := await self._inbox.get(), Exception):
            pairs, end = item
            # The shared reader may have been behind when this one was opened.
            if end > self._start:
                return pairs[self._start - end :]
        self._inbox.put_nowait(item)
        raise item


@asynccontextmanager
async def message_topic(cluster: Cluster, topic: str) -> AsyncIterator[MessageTopic]:
    """From its present end. Only those with the same credentials share a reader."""
    await ensure_own_topic(cluster, topic, SHORT_LIVED)
    tp = TopicPartition(topic, 0)
    end = (await list_offsets(cluster, [tp], Edge.STABLE))[tp]
    if (known := cluster.topics.get(topic)) is None:
        raise Transient(f"topic {topic} was deleted while it was being opened")
    key = asyncio.get_running_loop(), cluster.client, topic, known.id
    if key not in _readers or _readers[key].running.done():
        _readers[key] = _Reader(cluster.sibling("connector-messages"), tp, known.id, end)
    reader, inbox = _readers[key], Inbox()
    reader.inboxes.add(inbox)
    try:
        yield MessageTopic(cluster, topic, end, inbox)
    finally:
        reader.inboxes.remove(inbox)
        if not reader.inboxes:
            if _readers.get(key) is reader:
                del _readers[key]
            reader.running.cancel()
            await asyncio.wait([reader.running])
