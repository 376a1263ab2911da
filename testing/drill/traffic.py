"""Steady numbered records, and the account of which of them a target holds."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

TOPIC = "drill"
ROUND_SECONDS = 0.25
RECORDS_PER_ROUND = 10
#: Longer than any outage of the source.
_PATIENCE_MS = 240_000
_CLOSING_SECONDS = 1

Record = dict[str, Any]


@dataclass
class Tally:
    #: How many were written to the source.
    records: int
    missing: int = 0
    doubled: int = 0
    #: Found in the target, but never written so.
    changed: int = 0
    #: Stored after a later record of their partition.
    reordered: int = 0

    @property
    def is_clean(self) -> bool:
        return self == Tally(self.records)


class Traffic:
    """Each partition's records count up from 0. The seed decides their content."""

    def __init__(self, partitions: int, seed: int) -> None:
        self.partitions = range(partitions)
        #: How many records each partition has been sent, acknowledged or not.
        self.sent = 0
        self._seed = seed
        self._is_ending = False

    @property
    def total(self) -> int:
        return self.sent * len(self.partitions)

    def record(self, partition: int, number: int) -> Record:
        digest = hashlib.blake2b(f"{self._seed}/{partition}/{number}".encode()).digest()
        return {"part": partition, "number": number, "text": digest.hex()[: 8 + digest[0] % 120]}

    def tally(self, found: Iterable[Record], is_ordered: bool) -> Tally:
        """`is_ordered` if each partition's records must be found in the order of their numbers."""
        tally = Tally(self.total)
        seen = [bytearray(self.sent) for _ in self.partitions]
        latest = [-1 for _ in self.partitions]
        for record in found:
            partition, number = record.get("part", -1), record.get("number", -1)
            if not (partition in self.partitions and number in range(self.sent)):
                tally.changed += 1
            elif seen[partition][number]:
                tally.doubled += 1
            else:
                seen[partition][number] = True
                tally.changed += record != self.record(partition, number)
                tally.reordered += is_ordered and number < latest[partition]
                latest[partition] = number
        tally.missing = sum(marks.count(False) for marks in seen)
        return tally

    @asynccontextmanager
    async def flowing(self, bootstrap: str) -> AsyncIterator[Self]:
        admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        try:
            await admin.start()
            await admin.create_topics([NewTopic(TOPIC, len(self.partitions), replication_factor=1)])
        finally:
            await admin.close()
        producer = AIOKafkaProducer(
            bootstrap_servers=bootstrap, enable_idempotence=True, request_timeout_ms=_PATIENCE_MS
        )
        await producer.start()
        self._writer = asyncio.create_task(self._write(producer))
        try:
            yield self
        finally:
            self._writer.cancel()
            # It would wait for ever to flush to a broker that is down.
            with suppress(TimeoutError):
                await asyncio.wait_for(producer.stop(), _CLOSING_SECONDS)

    def check(self) -> None:
        """Raise what has stopped the writer, if anything has."""
        if self._writer.done():
            self._writer.result()

    async def end(self) -> None:
        """Returns once all that was sent is acknowledged."""
        self._is_ending = True
        await self._writer

    async def _write(self, producer: AIOKafkaProducer) -> None:
        while not self._is_ending:
            numbers = range(self.sent, self.sent + RECORDS_PER_ROUND)
            self.sent = numbers.stop
            receipts = [
                await producer.send(TOPIC, orjson.dumps(self.record(partition, n)), None, partition)
                for partition in self.partitions
                for n in numbers
            ]
            await asyncio.gather(asyncio.sleep(ROUND_SECONDS), *receipts)
