"""One epoch of a transactional id."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator, by_topic
from tailrace.wire.codes import Code, check
from tailrace.wire.schema import Api

ABORT_TIMEOUT = 1.0


class Transaction:
    """A run of transactions, one after another. After any error, start a new epoch."""

    def __init__(self, cluster: Cluster, transactional_id: str, timeout_ms: int) -> None:
        self.id = transactional_id
        self.producer = self.epoch = -1
        self._cluster = cluster
        self._timeout_ms = timeout_ms
        self._coordinator = Coordinator(cluster, Coordinator.TRANSACTION, transactional_id)
        self._partitions: set[TopicPartition] = set()
        self._is_open = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Abort what is open, so that readers need not wait for its timeout."""
        try:
            if self._is_open:
                with suppress(TailraceError, TimeoutError):
                    async with asyncio.timeout(ABORT_TIMEOUT):
                        await self._abort()
        finally:
            self._coordinator.close()

    async def start(self) -> str | None:
        """Fence the id's earlier holders and settle their transaction.

        Returns the reason if the cluster refuses transactions.
        """
        broker = await self._cluster.any_broker()
        if not broker.version(apis.TXN_OFFSET_COMMIT) or broker.version(apis.OFFSET_FETCH) != 7:
            return "the cluster is older than Kafka 2.5"
        request = {"transactional_id": self.id, "timeout_ms": self._timeout_ms}
        code, response = await self._coordinator.call(apis.INIT_PRODUCER_ID, request)
        if code == Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            return f"there is no right to the transactional id {self.id}"
        check(code, f"start transactions as {self.id}")
        self.producer, self.epoch = response.producer, response.epoch
        return None

    @property
    def identity(self) -> dict[str, Any]:
        return {"transactional_id": self.id, "producer": self.producer, "epoch": self.epoch}

    async def include(self, partitions: Iterable[TopicPartition]) -> None:
        if new := [tp for tp in partitions if tp not in self._partitions]:
            topics = by_topic((tp, tp.partition) for tp in new)
            doing = f"write to topic {new[0].topic} in a transaction"
            await self._add(apis.ADD_PARTITIONS_TO_TXN, doing, topics=topics)
            self._partitions.update(new)

    async def include_group(self, group: str) -> None:
        await self._add(apis.ADD_OFFSETS_TO_TXN, f"add group {group} to a transaction", group=group)

    async def commit(self) -> None:
        request = self.identity | {"commit": True}
        await self._coordinator.require(apis.END_TXN, request, "commit a transaction")
        self._partitions.clear()
        self._is_open = False

    async def _add(self, api: Api, doing: str, **fields: Any) -> None:
        self._is_open = True
        await self._coordinator.require(api, self.identity | fields, doing)

    async def _abort(self) -> None:
        await self._coordinator.call(apis.END_TXN, self.identity | {"commit": False})
