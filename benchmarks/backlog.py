"""Topics that hold a warm-up backlog and, hidden behind an open transaction, a timed one."""

import itertools
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.encodings import PLAIN, Encoding
from benchmarks.rig import PARTITIONS, BenchmarkError, Broker, wait_until
from benchmarks.segments import Batch, LogReader, compressed, in_transaction, marker, write_log
from tailrace.testing.events import events
from tailrace.testing.sandbox.server import HOST

EVENT_BYTES = 277

# A partition repeats itself after 14 MB, which is beyond every codec's window.
_POOL_EVENTS_PER_PARTITION = 50_000
#: Enough to round both backlogs up to whole batches.
_SPARE_EVENTS = 2000
_HOUR_MS = 3_600_000
_GATE_PRODUCER_ID = 1 << 40
_PRODUCER_ID = _GATE_PRODUCER_ID + 1
_BATCHES_PER_TRANSACTION = 5
_COMMITS_PER_ABORT = 9
_WRITE_TXN_MARKERS = 27


@dataclass(frozen=True)
class Shape:
    """What a producer made of the events. `batch_bytes` is counted before compression."""

    codec: str
    batch_bytes: int
    batch_records: int | None = None
    encoding: Encoding = PLAIN
    #: Any other size is cut from the events' text, so it is no longer JSON.
    value_bytes: int = EVENT_BYTES
    transactional: bool = False
    topics: int = 1
    partitions: int = PARTITIONS
    #: Each partition's records take so many keys in turn, and so many hours. None are shared.
    keys: int = _POOL_EVENTS_PER_PARTITION
    hours: int = 0
    #: A partition repeats itself after so many events.
    pool: int = _POOL_EVENTS_PER_PARTITION
    #: If set, it never does: each event has a random `id` below this, and a rising `version`.
    ids: int = 0
    #: Nor does it then, and no `id` comes twice.
    rising_ids: bool = False

    def topic_names(self, name: str) -> list[str]:
        return [name, *(f"{name}-t{number}" for number in range(1, self.topics))]

    def partitions_of(self, name: str) -> list[tuple[str, int]]:
        return list(itertools.product(self.topic_names(name), range(self.partitions)))


class Backlog:
    """The counts are of each partition's committed records, rounded up to whole batches."""

    def __init__(self, broker: Broker, name: str, shape: Shape) -> None:
        self.warm_up_counts: list[int] = []
        self.counts: list[int] = []
        self.size = 0
        self._broker = broker
        self._shape = shape
        self._topics = shape.topic_names(name)
        self._partitions = shape.partitions_of(name)
        self._gates: list[int] = []
        self._ends: list[int] = []

    def load(self, registry: str, warm_up: int, timed: int) -> None:
        # Producing millions of tiny batches takes minutes, so the log files are written
        # first. The broker checks and adopts them as it creates the topic.
        shape, ways = self._shape, len(self._partitions)
        if shape.ids or shape.rising_ids:
            shape = replace(shape, pool=(warm_up + timed) // ways + _SPARE_EVENTS)
        pools = _pools(shape, registry)
        for number, partition in enumerate(self._partitions):
            skipped, pool = divmod(number, len(pools))
            batches = itertools.islice(itertools.cycle(pools[pool]), skipped, None)
            first, second = _take(batches, warm_up / ways), _take(batches, timed / ways)
            self.warm_up_counts.append(_records(first))
            self.counts.append(_records(first) + _records(second))
            gate = in_transaction(second.pop(0), _GATE_PRODUCER_ID, 0)
            if self._shape.transactional:
                producer = _TransactionalProducer(batches)
                first, second = [*producer.write(first)], [*producer.write(second)]
            log = [*first, gate, *second]
            self.size += write_log(self._broker.partition_folder(*partition), log)
            self._gates.append(_records(first))
            self._ends.append(_records(log))
        self._broker.create_topics(self._topics, self._shape.partitions)
        wait_until(self._is_served, f"the broker to adopt {self._topics[0]}")

    def release(self) -> None:
        """Commit the open transaction. No client library can commit one that it did not begin."""
        count = self._shape.partitions
        partitions = struct.pack(f">B{count}ix", count + 1, *range(count))
        request = b"".join(
            (
                struct.pack(">hhihx", _WRITE_TXN_MARKERS, 1, 0, -1),
                struct.pack(">Bqh?B", 2, _GATE_PRODUCER_ID, 0, True, len(self._topics) + 1),
                *(bytes([len(topic) + 1]) + topic.encode() + partitions for topic in self._topics),
                struct.pack(">ixx", 0),
            )
        )
        with socket.create_connection((HOST, self._broker.port), timeout=60) as connection:
            connection.sendall(len(request).to_bytes(4) + request)
            connection.recv(1 << 20)
        if self._offsets(IsolationLevel.READ_COMMITTED) != [end + 1 for end in self._ends]:
            raise BenchmarkError(f"The broker did not release the backlog of {self._topics[0]}.")

    def describe(self) -> str:
        """The shape of the batches, as the broker's log has them."""
        log = LogReader(self._broker.partition_folder(*self._partitions[0]))
        headers = (header for header, _ in log.new_batches() if not header.is_marker)
        sample = list(itertools.islice(headers, 1000))
        records = sum(header.records for header in sample) / len(sample)
        size = sum(header.size for header in sample) / len(sample)
        return f"{sample[0].codec}, {records:.0f} records and {size:,.0f} stored bytes a batch"

    def remove(self) -> None:
        self._broker.delete_topics(self._topics)

    def _is_served(self) -> bool:
        try:
            # Asked for offsets too early, the client remembers that the topic has no leaders.
            return self._broker.topics().issuperset(self._topics) and (
                self._offsets(IsolationLevel.READ_UNCOMMITTED) == self._ends
                and self._offsets(IsolationLevel.READ_COMMITTED) == self._gates
            )
        except KafkaException:
            return False

    def _offsets(self, isolation: IsolationLevel) -> list[int]:
        partitions = [TopicPartition(*partition) for partition in self._partitions]
        answers = self._broker.admin.list_offsets(
            dict.fromkeys(partitions, OffsetSpec.latest()), isolation_level=isolation
        )
        return [answers[partition].result().offset for partition in partitions]


class _TransactionalProducer:
    """Commits the batches that it is given, and aborts some of `spare` in between."""

    def __init__(self, spare: Iterator[Batch]) -> None:
        self._spare = spare
        self._sequence = 0

    def write(self, batches: list[Batch]) -> Iterator[Batch]:
        starts = range(0, len(batches), _BATCHES_PER_TRANSACTION)
        for number, start in enumerate(starts):
            # Counted from the end, so that the records that are compared span an abort.
            if (len(starts) - 1 - number) % _COMMITS_PER_ABORT == 0:
                aborted = itertools.islice(self._spare, _BATCHES_PER_TRANSACTION)
                yield from self._transaction(list(aborted), commit=False)
            committed = batches[start : start + _BATCHES_PER_TRANSACTION]
            yield from self._transaction(committed, commit=True)

    def _transaction(self, batches: list[Batch], commit: bool) -> Iterator[Batch]:
        for batch in batches:
            yield in_transaction(batch, _PRODUCER_ID, self._sequence)
            self._sequence += batch.records
        yield marker(_PRODUCER_ID, commit)


def _records(batches: list[Batch]) -> int:
    return sum(batch.records for batch in batches)


def _take(pool: Iterator[Batch], records: float) -> list[Batch]:
    taken = []
    while records > 0:
        taken.append(next(pool))
        records -= taken[-1].records
    return taken


@cache
def pool_events(seed: int) -> list[bytes]:
    return list(events(_POOL_EVENTS_PER_PARTITION, seed=seed))


def random_ids(below: int, partition: int, count: int) -> np.ndarray:
    """The ids of a partition's first records. No id is in two partitions."""
    draws = np.random.default_rng(partition).integers(below // PARTITIONS, size=count)
    return draws * PARTITIONS + partition


def _events(shape: Shape, seed: int) -> list[bytes]:
    if not (shape.ids or shape.rising_ids):
        return pool_events(seed)[: shape.pool]
    rests = itertools.cycle(event.partition(b",")[2] for event in pool_events(seed))
    rising = np.arange(shape.pool) * PARTITIONS + seed
    ids = enumerate((random_ids(shape.ids, seed, shape.pool) if shape.ids else rising).tolist(), 1)
    return [b'{"id":%d,"version":%d,%s' % (key, version, next(rests)) for version, key in ids]


@lru_cache(maxsize=1)
def _pools(shape: Shape, registry: str) -> list[list[Batch]]:
    return [_pool(shape, registry, seed) for seed in range(PARTITIONS)]


def _pool(shape: Shape, registry: str, seed: int) -> list[Batch]:
    plain, key_of = _events(shape, seed), shape.encoding.key_of
    values = list(map(shape.encoding.encoder(registry), plain))
    if (size := shape.value_bytes) < EVENT_BYTES:
        values = [value[:size] for value in values]
    elif size > EVENT_BYTES:
        text = b"\n".join(values)
        values = [text[end - size : end] for end in range(size, len(text), size)]
    first_timestamp = int(time.time() * 1000) - len(values)
    if shape.hours:
        first_timestamp -= first_timestamp % _HOUR_MS
    batches = []
    number = 0
    while number < len(values):
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, shape.batch_bytes)
        for delta in range(shape.batch_records or len(values)):
            if number == len(values):
                break
            key = key_of(plain[number]) if key_of else b"%d-%d" % (seed, number % shape.keys)
            hours_ago = shape.hours and seed * shape.hours + number % shape.hours
            timestamp = first_timestamp + number - hours_ago * _HOUR_MS
            if not builder.append(delta, timestamp, key, values[number], []):
                break
            number += 1
        batches.append(compressed(bytes(builder.build()), shape.codec))
    return batches
