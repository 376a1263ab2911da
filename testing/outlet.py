"""A dead-letter or report topic in memory."""

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.testing.records import from_batch, to_batch
from tailrace.wire.batches import read_batches
from tailrace.wire.codecs import Codec
from tailrace.wire.columns import to_records
from tailrace.wire.packing import pack

if TYPE_CHECKING:
    from tailrace.testing.fake import FakeKafka


class FakeOutlet:
    partitions = 1

    def __init__(self, kafka: "FakeKafka", topic: str) -> None:
        self._kafka = kafka
        self._tp = TopicPartition(topic, 0)
        self._log = kafka.target[self._tp]

    async def write(self, partition: int, records: Records) -> int:
        self._kafka.on_step("before send")
        for batch in pack(records, Codec.NONE, self._kafka.max_batch_size):
            for record in from_batch(b"".join(batch.sealed())):
                self._log.append(record._replace(offset=len(self._log)))
        self._kafka.on_step("after send")
        return len(self._log)

    async def end(self, partition: int) -> int:
        return len(self._log)

    async def read(self, partition: int, start: int, end: int) -> AsyncGenerator[Records, None]:
        if rows := self._log[start:end]:
            for records in to_records(read_batches(self._tp, start, to_batch(rows)), ["header"]):
                yield records
