"""Membership of a consumer group, which alone decides who owns a partition.

Every commit names the generation and member id of the assignment that it was made under. A
stock consumer would retry a refused commit under its next generation, and be accepted.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from tailrace.core.errors import Fatal, Fenced, TailraceError, Transient, require_format
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator, by_topic
from tailrace.wire.codes import COORDINATOR_BUSY, FENCED, Code, check
from tailrace.wire.schema import Reader, Struct, Writer

FORMAT = 1
#: How long the other members may take to drain before a rebalance goes on without them.
REBALANCE_TIMEOUT_MS = 60_000
LEAVE_TIMEOUT = 2.0
HURRIED_INTERVAL = 0.2


class Occupied(Transient):
    """The group has members of another kind."""


@dataclass
class Assignment:
    generation: int
    member: str
    leads: bool
    #: The member's number in this generation, from 0.
    rank: int
    #: The partition count of each source topic that the group shares out.
    topics: Mapping[str, int]
    partitions: list[TopicPartition]
    #: A rebalance has begun. Commits are still accepted until the member rejoins.
    ending: asyncio.Event = field(default_factory=asyncio.Event)
    #: The partitions may have another owner already.
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    #: Why the last heartbeat failed, if it did.
    fault: TailraceError | None = None
    #: A commit was refused, or its result is unclear.
    spoiled: bool = False

    @property
    def all_partitions(self) -> frozenset[TopicPartition]:
        return frozenset(_partitions(self.topics))

    @property
    def is_current(self) -> bool:
        return not (self.ending.is_set() or self.lost.is_set() or self.spoiled)


class Pace:
    """A member learns of a rebalance only by a heartbeat, so it beats faster when one is near."""

    def __init__(self) -> None:
        self._hurried_until = 0.0
        self._wait: asyncio.Timeout | None = None

    def hurry(self, seconds: float) -> None:
        self._hurried_until = time.monotonic() + seconds
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)

    async def rest(self, interval: float) -> None:
        if time.monotonic() < self._hurried_until:
            interval = min(interval, HURRIED_INTERVAL)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._wait:
                    await asyncio.sleep(interval)
        finally:
            self._wait = None


class Member:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        strategy: str,
        session_timeout_ms: int,
        heartbeat_interval_ms: int,
        home_topic: Callable[[str], str],
        pace: Pace | None = None,
    ) -> None:
        """A broker admits only members that name the same `strategy`.

        `home_topic` gives the topic on this cluster under which a source topic is listed.
        """
        self.group = group
        self.assignment: Assignment | None = None
        self._coordinator = Coordinator(cluster, Coordinator.GROUP, group)
        self._prefix = cluster.prefix
        self._session_timeout_ms = session_timeout_ms
        self._heartbeat_interval = heartbeat_interval_ms / 1000
        self._home_topic = home_topic
        self._strategy = strategy
        self._pace = pace or Pace()
        self._id = ""
        self._needs_new_id = False
        self._heartbeats: asyncio.Task[None] | None = None

    async def join(self, topics: Mapping[str, int]) -> Assignment:
        """Take part in a rebalance. The leader's `topics` are the ones shared out."""
        self._stop_heartbeats()
        if self.assignment and (self.assignment.lost.is_set() or self.assignment.spoiled):
            # Under a new id the generation is sure to move, so that a commit whose result was
            # unclear cannot land after the positions have been read again.
            self._needs_new_id = True
        self.assignment = None
        if self._needs_new_id:
            await self._give_up_id()
        while self.assignment is None:
            self.assignment = await self._rebalance(topics)
        self._heartbeats = asyncio.create_task(self._beat(self.assignment))
        return self.assignment

    async def leave(self) -> None:
        self._stop_heartbeats()
        with suppress(TailraceError, TimeoutError):
            async with asyncio.timeout(LEAVE_TIMEOUT):
                await self._give_up_id()
        self._id = ""

    async def _give_up_id(self) -> None:
        """Raises until the coordinator has heard: it would wait a session for a forgotten id."""
        self._coordinator.close()  # A join that is still waiting would hold up the connection.
        if self._id:
            request = {"group": self.group, "member": self._id}
            timeout = self._session_timeout_ms / 1000
            code, _ = await self._coordinator.call(apis.LEAVE_GROUP, request, timeout)
            if code in COORDINATOR_BUSY:
                check(code, f"leave group {self.group}")
        self._id, self._needs_new_id = "", False

    async def confirm(self, assignment: Assignment) -> None:
        """Raise `Fenced` if the group is known to have gone on without this assignment."""
        await self._heartbeat(assignment)
        if isinstance(assignment.fault, Fenced):
            assignment.lost.set()
            raise assignment.fault

    async def _rebalance(self, topics: Mapping[str, int]) -> Assignment | None:
        subscription = self._encode(apis.SUBSCRIPTION, {"topics": [*map(self._home_topic, topics)]})
        request = {
            "group": self.group,
            "member": self._id,
            "session_timeout_ms": self._session_timeout_ms,
            "rebalance_timeout_ms": REBALANCE_TIMEOUT_MS,
            "protocols": [{"name": self._strategy, "metadata": subscription}],
        }
        timeout = REBALANCE_TIMEOUT_MS / 1000 + 5
        code, joined = await self._coordinator.call(apis.JOIN_GROUP, request, timeout)
        if code in (0, Code.MEMBER_ID_REQUIRED):
            self._id = joined.member
        if code == 0:
            request = {
                "group": self.group,
                "member": self._id,
                "generation": joined.generation,
                "assignments": self._share_out(topics, [entry.member for entry in joined.members]),
            }
            code, synced = await self._coordinator.call(apis.SYNC_GROUP, request, timeout)
        if code == 0:
            if share := apis.ASSIGNMENT.read(Reader(synced.assignment, 0, False)).user_data:
                return self._accept(joined, orjson.loads(share))
            # A group of the newer consumer protocol admits anyone, and the broker assigns.
            await self.leave()
            code = Code.INCONSISTENT_GROUP_PROTOCOL
        if code in (Code.UNKNOWN_MEMBER_ID, Code.GROUP_ID_NOT_FOUND):
            self._id = ""
        elif code == Code.INCONSISTENT_GROUP_PROTOCOL:
            raise Occupied(
                f"group {self.group} has members that are not this connector's tasks:"
                " waiting for them to stop. Does Kafka Connect still run a connector of this name?"
            )
        elif code == Code.INVALID_SESSION_TIMEOUT:
            raise Fatal(
                f"the brokers do not allow a session timeout of {self._session_timeout_ms} ms:"
                " see their group.min.session.timeout.ms and group.max.session.timeout.ms"
            )
        elif code != Code.MEMBER_ID_REQUIRED and code not in FENCED:
            check(code, f"join group {self.group}")
        return None

    def _share_out(self, topics: Mapping[str, int], members: list[str]) -> list[dict[str, Any]]:
        shares = []
        for rank, member in enumerate(sorted(members)):
            share = {"format": FORMAT, "topics": topics, "rank": rank, "members": len(members)}
            listed = by_topic(
                (TopicPartition(self._home_topic(topic), index), index)
                for topic, index in _partitions(topics)[rank :: len(members)]
            )
            encoded = self._encode(
                apis.ASSIGNMENT, {"topics": listed, "user_data": [orjson.dumps(share)]}
            )
            shares.append({"member": member, "assignment": encoded})
        return shares

    def _encode(self, layout: Struct, value: Mapping[str, Any]) -> list[Any]:
        out = Writer(0, flexible=False, prefix=self._prefix)
        layout.write(out, value)
        return out.buffers

    def _accept(self, joined: Any, share: Mapping[str, Any]) -> Assignment:
        require_format(f"the assignment of group {self.group}", share["format"], FORMAT)
        mine = _partitions(share["topics"])[share["rank"] :: share["members"]]
        leads = joined.leader == self._id
        return Assignment(joined.generation, self._id, leads, share["rank"], share["topics"], mine)

    async def _beat(self, assignment: Assignment) -> None:
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < self._session_timeout_ms / 1000:
            await self._pace.rest(self._heartbeat_interval)
            await self._heartbeat(assignment)
            if assignment.fault is None:
                heard_at = time.monotonic()
            elif not isinstance(assignment.fault, Transient):
                break
        assignment.lost.set()

    async def _heartbeat(self, assignment: Assignment) -> None:
        request = {"group": self.group, "generation": assignment.generation, "member": self._id}
        try:
            timeout = self._session_timeout_ms / 1000
            code, _ = await self._coordinator.call(apis.HEARTBEAT, request, timeout)
            if code == Code.REBALANCE_IN_PROGRESS:
                assignment.ending.set()
            else:
                check(code, f"stay in group {self.group}")
        except TailraceError as error:
            assignment.fault = error
        else:
            assignment.fault = None

    def _stop_heartbeats(self) -> None:
        if self._heartbeats:
            self._heartbeats.cancel()


def _partitions(topics: Mapping[str, int]) -> list[TopicPartition]:
    return [TopicPartition(name, i) for name, count in sorted(topics.items()) for i in range(count)]
