"""A group's committed offsets."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.core.errors import Fenced, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator, attempts, by_partition, by_topic
from tailrace.wire.codes import Code, check, failure
from tailrace.wire.group import Assignment
from tailrace.wire.transaction import Transaction

#: Longer than the transaction of a dead owner stays open: its timeout, and the broker's sweep.
UNSTABLE_PATIENCE = 45.0
#: A request becomes one batch of the broker's offsets topic, which takes a megabyte by default.
COMMIT_BYTES = 512 << 10
HANGING = "a transaction has not ended: see kafka-transactions.sh find-hanging"
_HAS_MEMBERS = (Code.UNKNOWN_MEMBER_ID, Code.REBALANCE_IN_PROGRESS)


class Unstable(Transient):
    """A transaction that wrote to the group has stayed open for too long."""


class Committed(NamedTuple):
    offset: int
    metadata: str


class GroupOffsets:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self._group = group
        self._coordinator = Coordinator(cluster, Coordinator.GROUP, group)

    async def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Committed]:
        """The offsets that exist, once no open transaction could still change them."""
        return await self._fetch({"topics": by_topic((tp, tp[1]) for tp in partitions)})

    async def read_all(self) -> dict[TopicPartition, Committed]:
        """Every offset as it stands, without waiting for open transactions."""
        return await self._fetch({"topics": None, "stable": False})

    async def advance(
        self, offsets: Mapping[TopicPartition, Committed], *, lower: bool = False
    ) -> bool:
        """From outside the group, commit those offsets that are higher than its own, or all.

        False if the broker refuses, as it does while the group has members.
        """
        if not lower:
            topics = by_topic((tp, tp[1]) for tp in offsets)
            own = await self._fetch({"topics": topics, "stable": False})
            offsets = {tp: at for tp, at in offsets.items() if tp not in own or at[0] > own[tp][0]}
        request = {"group": self._group, "generation": -1, "member": ""}
        for topics in self._in_parts(offsets) if offsets else ():
            code, _ = await self._coordinator.call(apis.OFFSET_COMMIT, request | {"topics": topics})
            if code in _HAS_MEMBERS:
                return False
            check(code, f"commit for group {self._group}")
        return True

    def close(self) -> None:
        self._coordinator.close()

    async def _fetch(self, request: Mapping[str, Any]) -> dict[TopicPartition, Committed]:
        request = {"group": self._group, **request}
        async for _ in attempts(UNSTABLE_PATIENCE):
            code, response = await self._coordinator.call(apis.OFFSET_FETCH, request)
            if code != Code.UNSTABLE_OFFSET_COMMIT:
                break
        doing = f"read the offsets of group {self._group}"
        if code == Code.UNSTABLE_OFFSET_COMMIT:
            raise Unstable(str(failure(code, doing, HANGING)))
        check(code, doing)
        return {
            tp: Committed(entry.offset, entry.metadata or "")
            for tp, entry in by_partition(response.topics)
            if entry.offset >= 0 and tp.topic is not None
        }

    async def commit(
        self,
        assignment: Assignment,
        offsets: Mapping[TopicPartition, Committed],
        transaction: Transaction | None = None,
    ) -> None:
        """Commit under the assignment's generation. Any failure ends the assignment."""
        if assignment.spoiled:
            raise Fenced(f"an earlier commit for group {self._group} has failed")
        request = {
            "group": self._group,
            "generation": assignment.generation,
            "member": assignment.member,
        }
        api = apis.OFFSET_COMMIT
        if transaction:
            await transaction.include_group(self._group)
            api, request = apis.TXN_OFFSET_COMMIT, request | transaction.identity
        try:
            for topics in self._in_parts(offsets):
                doing = f"commit for group {self._group}"
                await self._coordinator.require(api, request | {"topics": topics}, doing)
        except BaseException:
            assignment.spoiled = True
            raise

    def _in_parts(self, offsets: Mapping[TopicPartition, Committed]) -> Iterator[Any]:
        part: list[tuple[TopicPartition, Any]] = []
        size = 0
        for tp, at in offsets.items():
            if size > COMMIT_BYTES:
                yield by_topic(part)
                part, size = [], 0
            part.append((tp, {"index": tp[1], **at._asdict()}))
            size += len(self._group) + len(tp.topic) + len(at.metadata) + 50
        yield by_topic(part)
