"""Reading partitions, read committed, and noticing when a log is not the one it was."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.core.budget import Account, Budget
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import apis
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch, read_batches
from tailrace.wire.cluster import Cluster, by_topic
from tailrace.wire.codes import Code, check, failure

log = logging.getLogger(__name__)

MAX_WAIT_MS = 500
MAX_PARTITION_FETCH = 2 << 20
RETRY_PAUSE = 0.25
#: Leaders move all the time. A partition that stays unreadable this long is reported.
QUIET_SECONDS = 2.0
#: A fetch that takes this long is reported, well before it times out.
SILENT_SECONDS = 10.0


@dataclass
class _Cursor:
    offset: int
    epoch: int
    topic_id: str
    retry_at: float = 0.0
    #: Why the partition cannot be read, and since when.
    trouble: tuple[str, float] | None = None


class Fetcher:
    """A partition that cannot be read is tried again for ever, and holds back no other."""

    def __init__(
        self,
        cluster: Cluster,
        positions: Mapping[TopicPartition, Position],
        budget: Budget,
        may_skip: Callable[[TopicPartition, int], bool],
    ) -> None:
        """`may_skip` says whether reading may jump from an offset that retention has deleted."""
        #: How far each partition can be read, as of its last fetch.
        self.ends: dict[TopicPartition, int] = {}
        self._cluster = cluster
        self._budget = budget
        self._may_skip = may_skip
        self._cursors = {
            tp: _Cursor(at.offset, at.epoch, at.topic_id) for tp, at in positions.items()
        }
        self._flights: dict[asyncio.Task[list[RawBatch]], tuple[str, list[TopicPartition]]] = {}
        self._asked_at: dict[str, float] = {}

    @property
    def trouble(self) -> str | None:
        for leader, asked_at in self._asked_at.items():
            if time.monotonic() - asked_at > SILENT_SECONDS:
                return f"Kafka at {leader} is not answering"
        long_ago = time.monotonic() - QUIET_SECONDS
        troubles = (cursor.trouble for cursor in self._cursors.values() if cursor.trouble)
        return next((cause for cause, since in troubles if since < long_ago), None)

    def drop(self, tp: TopicPartition) -> None:
        """Fetch no more of a partition. Batches that are under way may still come."""
        self._cursors[tp].retry_at = float("inf")

    async def batches(self) -> AsyncGenerator[RawBatch, None]:
        """Each partition's batches in order. One fetch for each broker runs ahead of the caller."""
        with self._budget.account(flushable=False) as memory:
            try:
                while True:
                    await self._start_fetches(memory)
                    ready = await self._collect()
                    await self._start_fetches(memory)
                    while ready:
                        yield ready[-1]
                        memory.add(-len(ready.pop().data))
            finally:
                for flight in self._flights:
                    flight.cancel()
                await asyncio.gather(*self._flights, return_exceptions=True)
                self._cluster.close_lane(self)

    async def _collect(self) -> list[RawBatch]:
        if not self._flights:
            await asyncio.sleep(RETRY_PAUSE)
            return []
        done, _ = await asyncio.wait(
            self._flights, timeout=RETRY_PAUSE, return_when=asyncio.FIRST_COMPLETED
        )
        for flight in done:
            del self._flights[flight]
        return [raw for flight in done for raw in flight.result()]

    async def _start_fetches(self, memory: Account) -> None:
        now = time.monotonic()
        flying = {tp for _, partitions in self._flights.values() for tp in partitions}
        due = [tp for tp, at in self._cursors.items() if at.retry_at <= now and tp not in flying]
        if stale := [
            tp for tp in due if self._cursors[tp].retry_at or not self._cluster.leader(tp)
        ]:
            try:
                await self._cluster.refresh(tp.topic for tp in stale)
            except Transient as error:
                self._postpone(stale, str(error))
            else:
                for tp in stale:
                    self._cursors[tp].retry_at = 0.0
        by_leader = defaultdict(list)
        for tp in due:
            if self._cursors[tp].retry_at:
                continue
            if leader := self._cluster.leader(tp):
                check_log(tp, self._cursors[tp].topic_id, self._cluster.topics[tp.topic].id)
                by_leader[leader].append(tp)
            else:
                self._postpone([tp], f"{tp} does not exist or has no leader")
        busy = {leader for leader, _ in self._flights.values()}
        for leader, partitions in by_leader.items():
            if leader not in busy:
                fetch = self._fetch(leader, partitions, self._request(partitions), memory)
                self._flights[asyncio.create_task(fetch)] = (leader, partitions)

    def _postpone(self, partitions: list[TopicPartition], cause: str) -> None:
        now = time.monotonic()
        for cursor in (self._cursors[tp] for tp in partitions):
            cursor.retry_at = max(cursor.retry_at, now + RETRY_PAUSE)
            cursor.trouble = (cause, cursor.trouble[1] if cursor.trouble else now)

    async def _fetch(
        self, leader: str, partitions: list[TopicPartition], request: Any, memory: Account
    ) -> list[RawBatch]:
        await self._budget.room()
        self._asked_at[leader] = time.monotonic()
        try:
            connection = await self._cluster.connect(leader, self)
            response = await connection.call(apis.FETCH, request)
            check(response.error, f"fetch from {leader}")
        except Transient as error:
            self._postpone(partitions, str(error))
            return []
        finally:
            del self._asked_at[leader]
        names = {topic["id"]: topic["name"] for topic in request["topics"]}
        ready, answers = [], {}
        for topic in response.topics:
            for answer in topic.partitions:
                tp = TopicPartition(topic.name or names[topic.id], answer.index)
                try:
                    if (gap := await self._inspect(tp, answer)) is not None:
                        ready.append(gap)
                    elif answer.records:
                        answers[tp] = answer
                    else:
                        self._cursors[tp].trouble = None
                except Transient as error:
                    self._postpone([tp], str(error))
        for tp, raw in (await compute(self._scan, answers) if answers else {}).items():
            if isinstance(raw, Transient):
                self._postpone([tp], str(raw))
            elif raw.end > raw.start:
                ready.append(raw)
        for raw in ready:
            # Those served go to the back: a broker fills its response in request order.
            cursor = self._cursors[raw.origin] = self._cursors.pop(raw.origin)
            cursor.offset, cursor.epoch, cursor.trouble = raw.end, raw.epoch, None
            memory.add(len(raw.data))
        return ready

    def _request(self, partitions: list[TopicPartition]) -> dict[str, Any]:
        size = self._budget.transfer_size() // len({*map(self._cluster.leader, self._cursors)})
        entries = []
        for tp in partitions:
            cursor = self._cursors[tp]
            entry = {
                "index": tp.partition,
                "current_epoch": self._cluster.topics[tp.topic].leaders[tp.partition].epoch,
                "offset": cursor.offset,
                "last_epoch": cursor.epoch,
                "max_bytes": min(size, MAX_PARTITION_FETCH),
            }
            entries.append((tp, entry))
        topics = by_topic(entries)
        for topic_entry in topics:
            topic_entry["id"] = bytes.fromhex(self._cluster.topics[topic_entry["name"]].id)
        return {"max_wait_ms": MAX_WAIT_MS, "max_bytes": size, "topics": topics}

    async def _inspect(self, tp: TopicPartition, answer: Any) -> RawBatch | None:
        """Raise what is wrong with a partition's answer, or return a gap that may be skipped."""
        offset = self._cursors[tp].offset
        if answer.error == Code.OFFSET_OUT_OF_RANGE:
            return await self._out_of_range(tp, offset)
        if answer.error:
            raise failure(answer.error, f"fetch {tp}")
        if answer.diverging and answer.diverging.end >= 0:
            if answer.diverging.end < offset:
                raise _truncated(tp, offset, answer.diverging.end)
            # A replica built from a compacted log does not know the epochs that left no record.
            self._cursors[tp].epoch = answer.diverging.epoch
        self.ends[tp] = answer.last_stable
        return None

    async def _out_of_range(self, tp: TopicPartition, offset: int) -> RawBatch:
        earliest = (await list_offsets(self._cluster, [tp], Edge.EARLIEST))[tp]
        check_log(tp, self._cursors[tp].topic_id, self._cluster.topics[tp.topic].id)
        if offset >= earliest:
            end = (await list_offsets(self._cluster, [tp], Edge.END))[tp]
            if offset > end:
                raise _truncated(tp, offset, end)
            raise Transient(f"the leader of {tp} does not know the epoch of offset {offset}")
        loss = f"{tp} has lost offsets {offset} to {earliest - 1} to retention or deletion"
        if not self._may_skip(tp, offset):
            raise Fatal(f"{loss}; set tailrace.retention.gap=skip to go on without them")
        log.warning("%s; going on from offset %d", loss, earliest)
        return RawBatch.empty(tp, offset, earliest)

    def _scan(self, answers: Mapping[TopicPartition, Any]) -> dict[TopicPartition, Any]:
        scanned: dict[TopicPartition, RawBatch | Transient] = {}
        for tp, answer in answers.items():
            aborted = [(entry.producer, entry.first) for entry in answer.aborted]
            try:
                scanned[tp] = read_batches(tp, self._cursors[tp].offset, answer.records, aborted)
            except Transient as error:
                scanned[tp] = error
        return scanned


def check_log(tp: TopicPartition, stored_id: str, current_id: str) -> None:
    if stored_id and current_id and stored_id != current_id:
        raise Fatal(
            f"topic {tp.topic} was recreated, or is on another cluster: the position belongs to"
            f" topic id {stored_id}, not {current_id}. A connector of a new name starts afresh"
        )


def _truncated(tp: TopicPartition, offset: int, end: int) -> Fatal:
    return Fatal(f"{tp} was truncated: it was read up to offset {offset}, but diverges at {end}")
