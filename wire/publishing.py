"""Producing records that cannot be read again, so that an outage is waited out in place."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from crc32c import crc32c

from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.batches import TRANSACTIONAL
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.codes import check
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.produce import Producer
from tailrace.wire.refusals import Judge
from tailrace.wire.transaction import Transaction

#: A transaction may stay open for this much longer than a fault is waited out.
TIMEOUT_MARGIN = 10.0
_CRC, _ATTRIBUTES = slice(17, 21), 21


class Undecided(Transient):
    """Kafka was asked to commit, and has not said whether it did."""


class _Idempotence(Transaction):
    """A producer id with no transactions: a broker knows a repeat, and nothing can be aborted."""

    async def start(self) -> None:
        self.id = None  # type: ignore[assignment]
        request = {"transactional_id": None, "timeout_ms": self._timeout_ms}
        async for _ in attempts():
            response = await (await self._cluster.any_broker()).call(apis.INIT_PRODUCER_ID, request)
            if not response.error:
                break
        check(response.error, "get a producer id")
        self.producer, self.epoch = response.producer, response.epoch

    async def include(self, partitions: Iterable[TopicPartition]) -> None:
        pass


class Publisher(Producer):
    """It repeats a batch under the same sequence number for `patience` seconds."""

    transaction: Transaction

    def __init__(self, cluster: Cluster, transaction: Transaction, patience: float) -> None:
        super().__init__(cluster, transaction)
        self.is_atomic = not isinstance(transaction, _Idempotence)
        self._patience = patience
        self._troubled: dict[TopicPartition, float] = {}

    async def commit(self) -> None:
        """Wait for every acknowledgement, and show readers all that was sent."""
        await self.flush()
        async for _ in attempts(self._patience):
            try:
                return await self.transaction.commit()
            except Transient as error:
                cause = error
        raise Undecided(str(cause))

    async def abort(self) -> None:
        """Hide from readers all that was sent since the last commit."""
        await self.flush()
        await self.transaction.end(commit=False)

    def _queue(self, tp: TopicPartition, batch: Outgoing, judge: Judge | None) -> None:
        super()._queue(tp, batch, judge)
        if not self.is_atomic:
            sealed = self._lanes[tp].queue[-1].sealed
            header = bytearray(sealed[0])
            header[_ATTRIBUTES + 1] &= ~TRANSACTIONAL
            header[_CRC] = crc32c(sealed[1], crc32c(header[_ATTRIBUTES:])).to_bytes(4)
            sealed[0] = bytes(header)

    async def _start_again(self) -> None:
        now = time.monotonic()
        for tp, lane in self._active.items():
            if lane.troubled_since is None:
                self._troubled[tp] = now
            elif now - self._troubled[tp] < self._patience:
                lane.troubled_since = max(lane.troubled_since, now - 1)
        await super()._start_again()


@asynccontextmanager
async def publisher(
    cluster: Cluster, transactional_id: str | None, patience: float, *, atomic: bool
) -> AsyncIterator[Publisher]:
    """It fences the id's earlier holders. Unless it must be `atomic`, it does without
    transactions where the cluster refuses them."""
    timeout_ms = int((patience + TIMEOUT_MARGIN) * 1000)
    transaction = Transaction(cluster, transactional_id or "", timeout_ms)
    refusal = await transaction.start() if transactional_id else "they are turned off"
    if refusal and atomic:
        raise Fatal(f"transactions are needed, and {refusal}")
    if refusal:
        transaction = _Idempotence(cluster, "", timeout_ms)
        await transaction.start()
    async with transaction, Publisher(cluster, transaction, patience) as producer:
        yield producer
