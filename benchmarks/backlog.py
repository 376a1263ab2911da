"""A topic that holds a warm-up backlog and, hidden behind an open transaction, a timed one."""

import itertools
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.encodings import PLAIN, Encoding
from benchmarks.rig import PARTITIONS, BenchmarkError, Broker, wait_until
from benchmarks.segments import Batch, LogReader, compressed, in_transaction, write_log
from tailrace.testing.events import events
from tailrace.testing.sandbox.server import HOST

# A partition repeats itself after 14 MB, which is beyond every codec's window.
_POOL_EVENTS_PER_PARTITION = 50_000
_GATE_PRODUCER_ID = 1 << 40
_WRITE_TXN_MARKERS = 27


@dataclass(frozen=True)
class Shape:
    """What a producer made of the events. `batch_bytes` is counted before compression."""

    codec: str
    batch_bytes: int
    batch_records: int | None = None
    encoding: Encoding = PLAIN


class Backlog:
    """Counts are rounded up to whole batches."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self.topic = topic
        self.warm_up_ends: list[int] = []
        self.ends: list[int] = []
        self._broker = broker

    def load(self, shape: Shape, registry: str, warm_up: int, timed: int) -> None:
        # Producing millions of tiny batches takes minutes, so the log files are written
        # first. The broker checks and adopts them as it creates the topic.
        for partition in range(PARTITIONS):
            pool = itertools.cycle(_pool(shape, registry, partition))
            first, second = _take(pool, warm_up / PARTITIONS), _take(pool, timed / PARTITIONS)
            second[0] = in_transaction(second[0], _GATE_PRODUCER_ID)
            write_log(self._broker.partition_folder(self.topic, partition), first + second)
            self.warm_up_ends.append(sum(batch.records for batch in first))
            self.ends.append(self.warm_up_ends[-1] + sum(batch.records for batch in second))
        self._broker.create_topic(self.topic, PARTITIONS)
        wait_until(self._is_served, f"the broker to adopt {self.topic}")

    def release(self) -> None:
        """Commit the open transaction. No client library can commit one that it did not begin."""
        topic = self.topic.encode()
        request = b"".join(
            (
                struct.pack(">hhihx", _WRITE_TXN_MARKERS, 1, 0, -1),
                struct.pack(">Bqh?", 2, _GATE_PRODUCER_ID, 0, True),
                bytes((2, len(topic) + 1)) + topic,
                struct.pack(f">B{PARTITIONS}ix", PARTITIONS + 1, *range(PARTITIONS)),
                struct.pack(">ixx", 0),
            )
        )
        with socket.create_connection((HOST, self._broker.port), timeout=30) as connection:
            connection.sendall(len(request).to_bytes(4) + request)
            connection.recv(4096)
        if self._offsets(IsolationLevel.READ_COMMITTED) != [end + 1 for end in self.ends]:
            raise BenchmarkError(f"The broker did not release the backlog of {self.topic}.")

    def describe(self) -> str:
        """The shape of the batches, as the broker's log has them."""
        log = LogReader(self._broker.partition_folder(self.topic, 0))
        sample = [header for header, _ in itertools.islice(log.new_batches(), 1000)]
        records = sum(header.records for header in sample) / len(sample)
        size = sum(header.size for header in sample) / len(sample)
        return f"{sample[0].codec}, {records:.0f} records and {size:,.0f} stored bytes a batch"

    def _is_served(self) -> bool:
        try:
            # Asked for offsets too early, the client remembers that the topic has no leaders.
            return self._broker.has_topic(self.topic) and (
                self._offsets(IsolationLevel.READ_UNCOMMITTED) == self.ends
                and self._offsets(IsolationLevel.READ_COMMITTED) == self.warm_up_ends
            )
        except KafkaException:
            return False

    def _offsets(self, isolation: IsolationLevel) -> list[int]:
        partitions = [TopicPartition(self.topic, number) for number in range(PARTITIONS)]
        answers = self._broker.admin.list_offsets(
            dict.fromkeys(partitions, OffsetSpec.latest()), isolation_level=isolation
        )
        return [answers[partition].result().offset for partition in partitions]


def _take(pool: Iterator[Batch], records: float) -> list[Batch]:
    taken = []
    while records > 0:
        taken.append(next(pool))
        records -= taken[-1].records
    return taken


@cache
def _events(partition: int) -> list[bytes]:
    return list(events(_POOL_EVENTS_PER_PARTITION, seed=partition))


@cache
def _pool(shape: Shape, registry: str, partition: int) -> list[Batch]:
    values = list(map(shape.encoding.encoder(registry), _events(partition)))
    first_timestamp = int(time.time() * 1000) - len(values)
    batches = []
    number = 0
    while number < len(values):
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, shape.batch_bytes)
        for delta in range(shape.batch_records or len(values)):
            key = b"%d-%d" % (partition, number)
            if number == len(values) or not builder.append(
                delta, first_timestamp + number, key, values[number], []
            ):
                break
            number += 1
        batches.append(compressed(bytes(builder.build()), shape.codec))
    return batches
