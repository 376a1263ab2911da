"""One epoch of a transactional id."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, Self

from tailrace.core.concurrency import together
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator, by_topic
from tailrace.wire.codes import Code, check, failure
from tailrace.wire.schema import Api

ABORT_TIMEOUT = 1.0


class Stuck(Transient):
    """The id's last transaction cannot end while a partition that it wrote is offline."""


class Transaction:
    """A run of transactions, one after another. After any error, start a new epoch."""

    def __init__(self, cluster: Cluster, transactional_id: str, timeout_ms: int) -> None:
        self.id = transactional_id
        self.producer = self.epoch = -1
        self._cluster = cluster
        self._timeout_ms = timeout_ms
        self._coordinator = Coordinator(cluster, Coordinator.TRANSACTION, transactional_id)
        self._partitions: set[TopicPartition] = set()
        self._groups: set[str] = set()
        self._is_open = False
        self._usual: tuple[Collection[TopicPartition], Collection[str]] = (), ()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Abort what is open, so that readers need not wait for its timeout."""
        try:
            with suppress(TailraceError, TimeoutError):
                async with asyncio.timeout(ABORT_TIMEOUT):
                    await self.end(commit=False)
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
        if code == Code.CONCURRENT_TRANSACTIONS:
            raise Stuck(str(failure(code, f"start transactions as {self.id}")))
        check(code, f"start transactions as {self.id}")
        self.producer, self.epoch = response.producer, response.epoch
        return None

    @property
    def identity(self) -> dict[str, Any]:
        return {"transactional_id": self.id, "producer": self.producer, "epoch": self.epoch}

    def always_include(self, tp: TopicPartition, group: str) -> None:
        """Add these as each transaction begins, which spares its commit two round trips."""
        self._usual = [tp], [group]

    async def include(self, partitions: Iterable[TopicPartition]) -> None:
        await self._add(partitions, ())

    async def include_group(self, group: str) -> None:
        await self._add((), [group])

    async def mark(
        self, partitions: Iterable[TopicPartition], groups: Iterable[str] = (), *, commit: bool
    ) -> None:
        """Write markers, by way of an empty transaction. They end what the id left open there."""
        await self._add(partitions, groups)
        await self.end(commit=commit)

    async def commit(self) -> None:
        await self.end(commit=True)

    async def end(self, *, commit: bool) -> None:
        if self._is_open:
            doing = "commit a transaction" if commit else "abort a transaction"
            await self._coordinator.require(apis.END_TXN, self.identity | {"commit": commit}, doing)
        self._partitions, self._groups, self._is_open = set(), set(), False

    async def _add(self, partitions: Iterable[TopicPartition], groups: Iterable[str]) -> None:
        new = [tp for tp in partitions if tp not in self._partitions]
        new_groups = set(groups) - self._groups
        if (new or new_groups) and not self._is_open:
            new, new_groups = list({*new, *self._usual[0]}), {*new_groups, *self._usual[1]}
            self._is_open = True
        calls = [
            self._ask(apis.ADD_OFFSETS_TO_TXN, f"add group {group} to a transaction", group=group)
            for group in new_groups
        ]
        if new:
            topics = by_topic((tp, tp.partition) for tp in new)
            names = ", ".join(sorted(topic["name"] for topic in topics)[:3])
            doing = f"write to topic {names} in a transaction"
            calls.append(self._ask(apis.ADD_PARTITIONS_TO_TXN, doing, topics=topics))
        await together(*calls)
        self._partitions.update(new)
        self._groups |= new_groups

    async def _ask(self, api: Api, doing: str, **fields: Any) -> None:
        await self._coordinator.require(api, self.identity | fields, doing)
