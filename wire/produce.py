"""Writing batches in order, several requests at a time, inside a transaction or not."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tailrace.core.budget import MAX_TRANSFER
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import PATIENCE, Cluster, by_partition, by_topic
from tailrace.wire.codes import REFUSALS, Code, code_name, failure
from tailrace.wire.connection import Connection
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.refusals import Judge, narrow
from tailrace.wire.transaction import Transaction

#: A broker recognises a repeat of only the last five batches of a partition.
IN_FLIGHT = 5
#: Five would leave a link with a round trip this long idle. If its connection is lost with more
#: under way, the broker may refuse their repeats, and the transaction is then done again.
FAR_ROUND_TRIP, FAR_IN_FLIGHT = 0.01, 256
#: About what a broker needs for a request. A wider window than that fills would only have each
#: request carry fewer partitions.
REQUEST_SECONDS = 0.0005
#: The queue for a far broker grows up to this many times, as far as a second's sending empties it.
FAR_DEPTH = 3
BROKER_TIMEOUT_MS = 20_000
#: The longest. The first retry is at once: a broker that is asked to verify two writes of one
#: transaction at the same moment turns the earlier away.
RETRY_PAUSE = 0.05


class Written(NamedTuple):
    """A batch that the broker has acknowledged."""

    source_offsets: range | Int64s
    target_offset: int


class _Entry(NamedTuple):
    batch: Outgoing
    judge: Judge | None
    sequence: int
    sealed: list[Any]


@dataclass(slots=True)
class _Lane:
    """One partition's batches that are not yet acknowledged, the first `flying` of them sent."""

    queue: deque[_Entry] = field(default_factory=deque)
    flying: int = 0
    #: Where they were sent. Answers from two brokers could overtake each other.
    leader: str | None = None
    failed: bool = False
    #: The answer that refused the first batch for what it holds.
    refusal: Any = None
    #: A batch in the queue may be in the log already.
    is_unclear: bool = False
    has_written: bool = False
    troubled_since: float | None = None
    sequence: int = 0


class _Flight(NamedTuple):
    response: asyncio.Future[memoryview]
    partitions: list[TopicPartition]


class _Pace:
    """How fast `count` rose, over the last stretch of a second or more."""

    def __init__(self) -> None:
        self.count = self._rate = 0
        self._since = time.monotonic()

    def per_second(self) -> int:
        if (elapsed := time.monotonic() - self._since) >= 1:
            self._rate, self.count = int(self.count / elapsed), 0
            self._since += elapsed
        return self._rate


class Producer:
    """After it has raised, what it wrote is unclear, and it cannot be used again."""

    def __init__(
        self,
        cluster: Cluster,
        transaction: Transaction | None = None,
        max_queued: Callable[[], int] = lambda: MAX_TRANSFER,
    ) -> None:
        #: Bytes that are not yet acknowledged.
        self.queued = 0
        #: The offset after the last acknowledged record of each partition.
        self.ends: dict[TopicPartition, int] = {}
        #: The epoch of each partition's leader, as known when that record was acknowledged.
        self.epochs: dict[TopicPartition, int] = {}
        self._cluster = cluster
        self._max_queued = max_queued
        self.transaction = transaction
        self._lanes: dict[TopicPartition, _Lane] = defaultdict(_Lane)
        self._active: dict[TopicPartition, _Lane] = {}
        self._written: dict[TopicPartition, list[Written]] = {}
        self._stopped: set[Judge] = set()
        self._flights: dict[Connection, deque[_Flight]] = defaultdict(deque)
        self._work, self._progress = asyncio.Event(), asyncio.Event()
        self._refused: list[TopicPartition] = []
        self._trouble: TailraceError | None = None
        self._is_far = False
        self._pace = _Pace()

    @property
    def producer(self) -> int:
        return self.transaction.producer if self.transaction else -1

    async def __aenter__(self) -> Self:
        self._sender = asyncio.create_task(self._send_for_ever())
        self._sender.add_done_callback(lambda _: self._progress.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sender.cancel()
        await asyncio.gather(self._sender, return_exceptions=True)

    async def send(self, tp: TopicPartition, batch: Outgoing, judge: Judge | None = None) -> None:
        """Queue a batch, and wait while the queue is full.

        With no `judge`, a record that the broker refuses is fatal. A judge runs off the loop.
        """
        if judge not in self._stopped:
            self._queue(tp, batch, judge)
            self._work.set()
        await self._until_at_most(self._room())

    async def flush(self) -> dict[TopicPartition, list[Written]]:
        """Wait for every acknowledgement, and return those since the last flush."""
        await self._until_at_most(0)
        written, self._written = self._written, {}
        return written

    def _room(self) -> int:
        room = self._max_queued()
        return max(room, min(FAR_DEPTH * room, self._pace.per_second())) if self._is_far else room

    def _queue(self, tp: TopicPartition, batch: Outgoing, judge: Judge | None) -> None:
        lane = self._active[tp] = self._lanes[tp]
        if self.transaction:
            sealed = batch.sealed(self.producer, self.transaction.epoch, lane.sequence)
        else:
            sealed = batch.sealed()
        lane.queue.append(_Entry(batch, judge, lane.sequence, sealed))
        lane.sequence = (lane.sequence + len(batch.offsets)) % 2**31
        self.queued += batch.size

    async def _until_at_most(self, queued: int) -> None:
        while not self._sender.done():
            if self.queued <= queued:
                return
            self._progress.clear()
            await self._progress.wait()
        self._sender.result()

    async def _send_for_ever(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            self._take_responses()
            if not (self._trouble or self._refused):
                try:
                    await self._send_ready()
                except Transient as error:
                    self._trouble = error
            if (self._trouble or self._refused) and not any(self._flights.values()):
                await self._start_again()

    async def _start_again(self) -> None:
        """With nothing in flight, start again from each partition's oldest batch."""
        while self._refused:
            await self._settle(self._refused.pop())
        if self._trouble:
            now, troubled_for = time.monotonic(), 0.0
            for lane in self._active.values():
                lane.troubled_since = lane.troubled_since or now
                troubled_for = max(troubled_for, now - lane.troubled_since)
            if troubled_for > PATIENCE:
                raise self._trouble
            await asyncio.sleep(min(RETRY_PAUSE, troubled_for))
            with suppress(Transient):
                await self._cluster.refresh(tp.topic for tp in self._active)
        for lane in self._active.values():
            lane.flying, lane.failed = 0, False
        self._trouble = None
        self._work.set()

    async def _settle(self, tp: TopicPartition) -> None:
        """Replace a refused batch, and renumber those behind it, none of which was written."""
        lane = self._lanes[tp]
        answer, head, lane.refusal = lane.refusal, lane.queue[0], None
        if lane.is_unclear:
            raise Transient(f"{tp} refuses a batch that it may have accepted before")
        assert head.judge
        name = code_name(answer.error)
        blamed = {row.index: f"{name} ({row.reason})" for row in answer.bad_records}
        pieces, goes_on = await compute(narrow, tp, head.batch, name, blamed, head.judge)
        if not goes_on:
            self._stopped.add(head.judge)
        _, *behind = lane.queue
        self.queued -= sum(entry.batch.size for entry in lane.queue)
        lane.queue.clear()
        lane.sequence, lane.flying, lane.failed = head.sequence, 0, False
        del self._active[tp]
        for batch in pieces:
            self._queue(tp, batch, head.judge)
        for entry in behind:
            if goes_on or entry.judge != head.judge:
                self._queue(tp, entry.batch, entry.judge)
        self._progress.set()

    async def _send_ready(self) -> None:
        lanes = list(self._active.items())
        by_leader = defaultdict(list)
        for tp, lane in lanes:
            if not lane.flying:
                lane.leader = self._cluster.leader(tp)
            if lane.leader is None:
                raise Transient(self._cluster.why_offline(tp))
            by_leader[lane.leader].append((tp, lane))
        if self.transaction:
            await self.transaction.include(tp for tp, _ in lanes)
        for leader, ready in by_leader.items():
            connection = await self._cluster.connect(leader, Producer)
            window = IN_FLIGHT
            if connection.round_trip > FAR_ROUND_TRIP:
                self._is_far = True
                window = min(FAR_IN_FLIGHT, int(connection.round_trip / REQUEST_SECONDS))
            while len(self._flights[connection]) < window and (
                ready := [(tp, lane) for tp, lane in ready if self._may_send(lane)]
            ):
                self._send(connection, ready)

    def _may_send(self, lane: _Lane) -> bool:
        # A broker accepts a gap before an epoch's first batch, and if it has forgotten the producer
        # since. It then refuses the batch that was passed over, so the transaction cannot commit.
        may_follow = self.transaction is not None and lane.has_written
        return lane.flying < len(lane.queue) and (may_follow or not lane.flying)

    def _send(self, connection: Connection, lanes: list[tuple[TopicPartition, _Lane]]) -> None:
        entries = [
            (tp, {"index": tp[1], "records": at.queue[at.flying].sealed}) for tp, at in lanes
        ]
        request = {
            "transactional_id": self.transaction.id if self.transaction else None,
            "timeout_ms": BROKER_TIMEOUT_MS,
            "topics": by_topic(entries),
        }
        response = connection.send(apis.PRODUCE, request)
        response.add_done_callback(lambda _: self._work.set())
        self._flights[connection].append(_Flight(response, [tp for tp, _ in lanes]))
        for _, lane in lanes:
            lane.flying += 1

    def _take_responses(self) -> None:
        for connection, flights in list(self._flights.items()):
            while flights and flights[0].response.done():
                response, partitions = flights.popleft()
                try:
                    topics = connection.decode(apis.PRODUCE, response.result()).topics
                except Transient as error:
                    self._trouble = error
                    for tp in partitions:
                        self._lanes[tp].failed = self._lanes[tp].is_unclear = True
                else:
                    for tp, answer in by_partition(topics):
                        self._take_answer(tp, answer)
            if not flights:
                del self._flights[connection]

    def _take_answer(self, tp: TopicPartition, answer: Any) -> None:
        lane = self._lanes[tp]
        if lane.failed:
            # It follows a batch that will be sent again, and so will this one.
            lane.is_unclear |= answer.error not in (Code.OUT_OF_ORDER_SEQUENCE_NUMBER, *REFUSALS)
            return
        batch, judge = lane.queue[0][:2]
        if answer.error in REFUSALS and judge:
            lane.failed, lane.refusal = True, answer
            self._refused.append(tp)
            return
        if answer.error:
            span = f"offsets {batch.offsets[0]} to {batch.offsets[-1]}"
            error = failure(answer.error, f"write source {span} to {tp}", answer.reason)
            if not isinstance(error, Transient):
                raise error
            lane.failed, lane.is_unclear, self._trouble = True, True, error
            return
        if answer.offset < self.ends.get(tp, 0):
            raise Transient(f"{tp} has lost acknowledged records: its log is at {answer.offset}")
        self.ends[tp] = answer.offset + len(batch.offsets)
        if tp not in self._written:
            self._written[tp], self.epochs[tp] = [], self._cluster.leader_epoch(tp)
        self._written[tp].append(Written(batch.offsets, answer.offset))
        lane.queue.popleft()
        lane.flying -= 1
        if not lane.queue:
            del self._active[tp]
            lane.is_unclear = False
        self.queued -= batch.size
        self._pace.count += batch.size
        lane.has_written, lane.troubled_since = True, None
        self._progress.set()
