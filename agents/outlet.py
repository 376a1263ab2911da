"""The topics that a sink writes beside its target: dead letters and reports."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Protocol

from tailrace.config.clients import Client, connector_client
from tailrace.config.connections import BOOTSTRAP
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import SideTopic
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.columns import to_records
from tailrace.wire.log import read_between
from tailrace.wire.packing import pack
from tailrace.wire.produce import Producer
from tailrace.wire.topics import create_topic, topic_traits

#: A letter keeps its record's timestamp, so retention by time could delete it on arrival. It is
#: also larger than its record was.
LETTER_CONFIGS = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "max.message.bytes": str(8 << 20),
}
LAST_WRITE_SECONDS = 5.0


class Outlet(Protocol):
    partitions: int

    async def write(self, partition: int, records: Records) -> int:
        """Append records of bytes, at least once. Returns the offset after the last."""

    async def end(self, partition: int) -> int: ...

    def read(self, partition: int, start: int, end: int) -> AsyncGenerator[Records, None]:
        """The offsets, timestamps and headers of the records in a range."""


def partition_for(origin: TopicPartition, outlet: Outlet) -> int:
    """All that concerns one source partition goes to one place, and so keeps its order."""
    return (zlib.crc32(origin.topic.encode()) + origin.partition) % outlet.partitions


def side_clients(
    role: str, settings: SinkSettings, worker: WorkerSettings
) -> tuple[Client, Client]:
    """The clients that write and create the topic of a role. Raises `InvalidConfig`."""
    clients = []
    for kind, own in (("producer", settings.reporter_producer), ("admin", settings.reporter_admin)):
        layer = {} if role == "letters" else {BOOTSTRAP: settings.reporter_bootstrap or "", **own}
        clients.append(connector_client(kind, settings, worker, layer, f"reporter.{kind}."))
    producer, admin = clients
    return producer, admin if set(admin.bootstrap) == set(producer.bootstrap) else producer


@asynccontextmanager
async def open_outlet(
    settings: SinkSettings, worker: WorkerSettings, index: int, role: str, topic: SideTopic
) -> AsyncIterator["KafkaOutlet"]:
    producer, admin = await asyncio.to_thread(side_clients, role, settings, worker)
    kind = "dlq" if role == "letters" else "reporter"
    writer = producer, f"connector-{kind}-producer-{settings.name}-{index}"
    creator = admin, f"connector-{kind}-adminclient-{settings.name}"
    async with outlet_to(topic, writer, creator, has_letters=role == "letters") as outlet:
        yield outlet


@asynccontextmanager
async def outlet_to(
    topic: SideTopic, writer: tuple[Client, str], admin: tuple[Client, str], *, has_letters: bool
) -> AsyncIterator["KafkaOutlet"]:
    """Creates the topic unless it exists. Each client comes with its id."""
    with Cluster(*writer) as cluster:
        if topic.name not in await cluster.refresh([topic.name]):
            replicas = topic.replicas or min(3, len(cluster.brokers))
            configs = LETTER_CONFIGS if has_letters else {}
            with Cluster(*admin) as creator:
                await create_topic(creator, topic.name, topic.partitions, replicas, configs)
        await cluster.await_partitions([TopicPartition(topic.name, 0)], cluster.knows)
        traits = await topic_traits(cluster, topic.name)
        outlet = KafkaOutlet(cluster, topic.name, traits.max_batch_size)
        try:
            yield outlet
        finally:
            await outlet.settle()


class KafkaOutlet:
    def __init__(self, cluster: Cluster, topic: str, size_limit: int = 0) -> None:
        self.partitions = len(cluster.topics[topic].leaders)
        self._cluster = cluster
        self._topic = topic
        self._size_limit = size_limit
        self._writes: set[asyncio.Task[int]] = set()

    async def write(self, partition: int, records: Records) -> int:
        write = asyncio.create_task(self._write(TopicPartition(self._topic, partition), records))
        self._writes.add(write)
        await asyncio.wait([write])
        self._writes.remove(write)
        return write.result()

    async def settle(self) -> None:
        """Let a write whose caller was cancelled land, before a new owner looks for it."""
        try:
            if self._writes:
                await asyncio.wait(self._writes, timeout=LAST_WRITE_SECONDS)
        finally:
            for write in self._writes:
                write.cancel()
            await asyncio.gather(*self._writes, return_exceptions=True)

    async def end(self, partition: int) -> int:
        tp = TopicPartition(self._topic, partition)
        return (await list_offsets(self._cluster, [tp], Edge.STABLE))[tp]

    async def read(self, partition: int, start: int, end: int) -> AsyncGenerator[Records, None]:
        tp = TopicPartition(self._topic, partition)
        async with aclosing(read_between(self._cluster, tp, start, end)) as batches:
            async for raw in batches:
                pieces = to_records(raw, ["header"])
                while (records := await compute(next, pieces, None)) is not None:
                    yield records

    async def _write(self, tp: TopicPartition, records: Records) -> int:
        batches = await compute(lambda: list(pack(records, Codec.LZ4, self._size_limit)))
        async with Producer(self._cluster) as producer:
            for batch in batches:
                await producer.send(tp, batch)
            await producer.flush()
        return producer.ends[tp]
