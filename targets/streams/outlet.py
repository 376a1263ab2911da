"""Writing a transfer's records and marks to a cluster that does not hold its group.

No group there can fence an old owner. So each source partition has a transactional id of its own:
whoever starts it ends what others were writing for that partition, and only then reads its mark.
"""

from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack

import orjson

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.budget import MAX_TRANSFER
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal, require_format
from tailrace.core.positions import TopicPartition
from tailrace.targets.streams.messages import Batches, Room
from tailrace.targets.streams.settings import StreamSettings
from tailrace.targets.transfer.database import MARK_FORMAT, Mark
from tailrace.wire import apis, log
from tailrace.wire.cluster import Cluster
from tailrace.wire.produce import Producer
from tailrace.wire.topics import create_topic, ensure_own_topic, topic_traits
from tailrace.wire.transaction import Transaction

MARKS_TOPIC = f"{INTERNAL_PREFIX}transfers"
TRANSACTION_TIMEOUT_MS = 60_000
#: A fallback topic must take what the others are too small for.
FALLBACK_CONFIGS = {"max.message.bytes": str(64 << 20)}
#: Data Streams speaks only a part of Kafka's protocol.
NEEDED_FOR_MARKS = (apis.FIND_COORDINATOR, apis.LIST_OFFSETS, apis.FETCH, apis.END_TXN)


class Outlet:
    def __init__(self, settings: StreamSettings, cluster: Cluster, stack: AsyncExitStack) -> None:
        self.rooms: dict[str, Room] = {}
        #: Why there are no transactions, if there are none.
        self.refusal: str | None = None
        self._settings = settings
        self._cluster = cluster
        self._stack = stack
        self._producers: dict[TopicPartition, Producer] = {}

    @property
    def queued(self) -> int:
        return sum(producer.queued for producer in self._producers.values())

    async def claim(self, origins: Collection[TopicPartition]) -> dict[TopicPartition, Mark]:
        """Fence the earlier writers of these source partitions, and return their marks."""
        await self._cluster.refresh([])
        transactions = {origin: await self._transaction(origin) for origin in origins}
        broker = await self._cluster.any_broker()
        if lacking := [api.name for api in NEEDED_FOR_MARKS if not broker.version(api)]:
            self.refusal = f"the target speaks no recent version of {', '.join(lacking)}"
        else:
            await together(*map(self._start, transactions.values()))
        if self.refusal and self._settings.exactly_once == "required":
            raise Fatal(f"exactly.once.support is required, but {self.refusal}")
        for origin, transaction in transactions.items():
            producer = Producer(self._cluster, None if self.refusal else transaction)
            self._producers[origin] = await self._stack.enter_async_context(producer)
        return await self._read_marks() if origins and not self.refusal else {}

    async def prepare(self, topic: str, *, is_fallback: bool) -> None:
        cluster = self._cluster
        if topic not in await cluster.refresh([topic]):
            partitions = 1 if is_fallback else self._settings.partitions
            configs = FALLBACK_CONFIGS if is_fallback else {}
            await create_topic(cluster, topic, partitions, min(3, len(cluster.brokers)), configs)
        await cluster.await_leaders([TopicPartition(topic, 0)])
        traits = await topic_traits(cluster, topic)
        self.rooms[topic] = Room(len(cluster.topics[topic].leaders), traits.max_batch_size)

    async def send(self, origin: TopicPartition, batches: Batches) -> None:
        for tp, batch in batches:
            await self._producers[origin].send(tp, batch)
        while self.queued > 2 * MAX_TRANSFER:
            await max(self._producers.values(), key=lambda each: each.queued).flush()

    async def commit(self, marks: Mapping[TopicPartition, Mark]) -> None:
        await together(*(self._commit(origin, mark) for origin, mark in marks.items()))

    async def _commit(self, origin: TopicPartition, mark: Mark) -> None:
        producer = self._producers[origin]
        # The mark goes last: while it is uncommitted, no task can read the marks behind it.
        await producer.flush()
        if producer.transaction:
            value = orjson.dumps({"format": MARK_FORMAT, **mark._asdict()})
            await log.append(producer.send, MARKS_TOPIC, [(self._key(origin), value)])
            await producer.flush()
            await producer.transaction.commit()

    async def _transaction(self, origin: TopicPartition) -> Transaction:
        name = f"{self._settings.transactional_prefix}{origin.topic}:{origin.partition}"
        transaction = Transaction(self._cluster, name, TRANSACTION_TIMEOUT_MS)
        return await self._stack.enter_async_context(transaction)

    async def _start(self, transaction: Transaction) -> None:
        if refusal := await transaction.start():
            self.refusal = refusal

    async def _read_marks(self) -> dict[TopicPartition, Mark]:
        await ensure_own_topic(self._cluster, MARKS_TOPIC, log.COMPACTED)
        origins = {self._key(origin): origin for origin in self._producers}
        newest: dict[TopicPartition, bytes] = {}
        async for pairs in log.read_all(self._cluster, MARKS_TOPIC):
            newest |= {origins[key]: value for key, value in pairs if key in origins}
        return {origin: _decode(value) for origin, value in newest.items() if value}

    def _key(self, origin: TopicPartition) -> bytes:
        return orjson.dumps([self._settings.group, *origin])


def _decode(value: bytes) -> Mark:
    fields = orjson.loads(value)
    require_format(f"a record of {MARKS_TOPIC}", fields.get("format"), MARK_FORMAT)
    return Mark(*(fields[name] for name in Mark._fields))
