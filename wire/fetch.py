"""Reading partitions, and noticing when a log is not the one it was."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.core.budget import Account, Budget, Tenant
from tailrace.core.compute import compute_unless_brief
from tailrace.core.errors import Transient
from tailrace.core.holds import Held, fail
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import apis
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch, read_batches
from tailrace.wire.cluster import Cluster, by_topic
from tailrace.wire.codes import SESSION_LOST, Code, check, failure
from tailrace.wire.fetch_session import Session
from tailrace.wire.log_faults import Truncated, check_log, retention_gap
from tailrace.wire.rights import grant

log = logging.getLogger(__name__)

#: How long a broker may hold a fetch: longer after `IDLE_AFTER` empty ones. Records end the wait.
WAIT_MS, IDLE_WAIT_MS = 500, 5000
IDLE_AFTER = 4
#: A partition gets this much of a fetch, or more if it has few to share it with.
PARTITION_SHARE = 1 << 20
RETRY_PAUSE = 0.25
#: Leaders move all the time. A partition that stays unreadable this long is reported.
QUIET_SECONDS = 2.0
#: A fetch that takes this long is reported, well before it times out.
SILENT_SECONDS = 10.0


@dataclass(slots=True)
class _Cursor:
    offset: int
    epoch: int
    topic_id: str
    #: Where it is fetched from, and that leader's epoch.
    session: Session | None = None
    leader_epoch: int = -1


class Fetcher:
    """A partition that cannot be read is tried again for ever, and holds back no other."""

    def __init__(
        self,
        cluster: Cluster,
        positions: Mapping[TopicPartition, Position],
        budget: Budget | Tenant,
        may_skip: Callable[[TopicPartition, int], bool],
        *,
        hold: Callable[[Held], None] = fail,
        approvals: Collection[str] = (),
        committed: bool = True,
        max_size: Callable[[], int] | None = None,
    ) -> None:
        """`may_skip` says whether reading may jump from an offset that retention has deleted.

        A partition that is passed to `hold` is read no further. `max_size` caps a round of fetches.
        """
        #: How far each partition can be read, as of its last fetch.
        self.ends: dict[TopicPartition, int] = {}
        #: The partitions that had more than their last fetch brought.
        self.behind: set[TopicPartition] = set()
        #: How many batches have arrived.
        self.fetched = 0
        self._cluster = cluster
        self._budget = budget
        self._may_skip = may_skip
        self._hold = hold
        self._approvals = approvals
        self._committed = committed
        self._max_size = max_size or budget.transfer_size
        self._cursors = {
            tp: _Cursor(at.offset, at.epoch, at.topic_id) for tp, at in positions.items()
        }
        self._sessions: dict[str, Session] = defaultdict(Session)
        #: The partitions in no session, and when to look for their leaders again.
        self._unrouted = dict.fromkeys(positions, 0.0)
        #: Why some cannot be read, and since when.
        self._troubles: dict[TopicPartition, tuple[str, float]] = {}
        #: Each topic's id as of when its leaders were looked up, and the reverse.
        self._ids: dict[str, bytes] = {}
        self._names: dict[bytes, str] = {}
        self._flights: dict[asyncio.Task[list[RawBatch]], str] = {}
        self._asked_at: dict[str, float] = {}

    @property
    def trouble(self) -> str | None:
        for leader, asked_at in self._asked_at.items():
            if time.monotonic() - asked_at > SILENT_SECONDS:
                return f"Kafka at {leader} is not answering"
        long_ago = time.monotonic() - QUIET_SECONDS
        return next((cause for cause, since in self._troubles.values() if since < long_ago), None)

    def drop(self, tp: TopicPartition) -> None:
        """Fetch no more of a partition. Batches that are under way may still come."""
        self._unroute(tp)
        self._unrouted.pop(tp, None)
        self._troubles.pop(tp, None)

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
            await (asyncio.sleep(RETRY_PAUSE) if self._unrouted else asyncio.Future())
            return []
        pause = RETRY_PAUSE if self._unrouted else None
        done, _ = await asyncio.wait(
            self._flights, timeout=pause, return_when=asyncio.FIRST_COMPLETED
        )
        for flight in done:
            del self._flights[flight]
        return [raw for flight in done if not flight.cancelled() for raw in flight.result()]

    async def _start_fetches(self, memory: Account) -> None:
        now = time.monotonic()
        if due := [tp for tp, retry_at in self._unrouted.items() if retry_at <= now]:
            await self._route(due)
        busy = set(self._flights.values())
        for leader, session in self._sessions.items():
            if session.partitions and leader not in busy:
                self._flights[asyncio.create_task(self._fetch(leader, session, memory))] = leader

    async def _route(self, due: list[TopicPartition]) -> None:
        cluster = self._cluster
        if stale := [tp for tp in due if self._unrouted[tp] or not cluster.leader(tp)]:
            try:
                await cluster.refresh(tp.topic for tp in stale)
            except Transient as error:
                self._postpone(stale, str(error))
                due = [tp for tp in due if not self._unrouted.get(tp)]
        for tp in (tp for tp in due if tp in self._unrouted):
            if not (leader := cluster.leader(tp)):
                self._postpone([tp], cluster.why_offline(tp))
                continue
            cursor, topic = self._cursors[tp], cluster.topics[tp.topic]
            try:
                check_log(tp, cursor.topic_id, topic.id)
            except Held as held:
                self._stop(held)
                continue
            self._ids[tp.topic] = bytes.fromhex(topic.id)
            self._names[self._ids[tp.topic]] = tp.topic
            cursor.session = self._sessions[leader]
            cursor.leader_epoch = topic.leaders[tp.partition].epoch
            self._cut_short(leader)
            cursor.session.move_on(tp)
            del self._unrouted[tp]

    def _cut_short(self, leader: str) -> None:
        """Give up a long wait, so that a partition that has moved here need not sit it out."""
        session = self._sessions[leader]
        if leader in self._asked_at and session.idle_fetches >= IDLE_AFTER:
            next(flight for flight, to in self._flights.items() if to == leader).cancel()
            self._cluster.hang_up(leader, self)
            session.restart()

    def _wait_ms(self, session: Session) -> int:
        if session.idle_fetches < IDLE_AFTER:
            return WAIT_MS
        longest = int(1000 * self._cluster.client.request_timeout / 4)
        return max(WAIT_MS, min(IDLE_WAIT_MS, longest))

    def _unroute(self, tp: TopicPartition) -> None:
        self.behind.discard(tp)
        if (cursor := self._cursors.get(tp)) and cursor.session:
            cursor.session.remove(tp)
            cursor.session = None

    def _postpone(self, partitions: Iterable[TopicPartition], cause: str) -> None:
        now = time.monotonic()
        for tp in partitions:
            if self._cursors[tp].session or tp in self._unrouted:
                self._unroute(tp)
                self._unrouted[tp] = now + RETRY_PAUSE
                self._troubles[tp] = cause, self._troubles.get(tp, ("", now))[1]

    def _stop(self, held: Held) -> None:
        self.drop(held.partition)
        self._hold(held)

    async def _fetch(self, leader: str, session: Session, memory: Account) -> list[RawBatch]:
        await self._budget.room()
        ready, answers = [], {}
        for topic in await self._call(leader, session):
            name = topic.name or self._names[topic.id]
            for answer in topic.partitions:
                tp = TopicPartition(name, answer.index)
                if tp not in session.partitions:
                    continue
                try:
                    if answer.error:
                        ready.append(await self._gap_or_error(tp, answer.error))
                    elif self._inspect(tp, answer):
                        answers[tp] = self._cursors[tp].offset, answer
                except Transient as error:
                    self._postpone([tp], str(error))
                except Held as held:
                    self._stop(held)
        size = sum(len(answer.records) for _, answer in answers.values())
        for tp, raw in (await compute_unless_brief(size, _scan, answers) if size else {}).items():
            if isinstance(raw, Transient):
                self._postpone([tp], str(raw))
            elif raw.end > raw.start:
                self._troubles.pop(tp, None)
                ready.append(raw)
        ready = [raw for raw in ready if raw.origin in session.partitions]
        for raw in ready:
            cursor = self._cursors[raw.origin]
            cursor.offset, cursor.epoch = raw.end, raw.epoch
            session.move_on(raw.origin)
            if raw.end >= self.ends.get(raw.origin, 0):
                self.behind.discard(raw.origin)
            memory.add(len(raw.data))
        self.fetched += len(ready)
        return ready

    async def _call(self, leader: str, session: Session) -> list[Any]:
        """The response's topics, or none if it has failed."""
        self._asked_at[leader] = time.monotonic()
        try:
            connection = await self._cluster.connect(leader, self)
            response = await connection.call(apis.FETCH, self._request(session))
            if response.error in SESSION_LOST:
                session.restart()
                return []
            check(response.error, f"fetch from {leader}")
        except Transient as error:
            session.restart()
            self._postpone([*session.partitions], str(error))
            return []
        finally:
            del self._asked_at[leader]
        session.answered(response.session)
        return list(response.topics)

    def _request(self, session: Session) -> dict[str, Any]:
        brokers = sum(bool(each.partitions) for each in self._sessions.values())
        size = min(self._budget.transfer_size(), self._max_size()) // max(1, brokers)
        ask = session.ask()
        share = min(size, max(PARTITION_SHARE, size // max(1, len(session.partitions))))
        entries = []
        for tp in ask.partitions:
            cursor = self._cursors[tp]
            entry = {
                "index": tp.partition,
                "current_epoch": cursor.leader_epoch,
                "offset": cursor.offset,
                "last_epoch": cursor.epoch,
                "max_bytes": share,
            }
            entries.append((tp, entry))
        topics, forgotten = by_topic(entries), by_topic((tp, tp.partition) for tp in ask.forgotten)
        for topic in (*topics, *forgotten):
            topic["id"] = self._ids[topic["name"]]
        return {
            "max_wait_ms": self._wait_ms(session),
            "max_bytes": size,
            "isolation": apis.READ_COMMITTED if self._committed else apis.READ_UNCOMMITTED,
            "session": ask.session,
            "session_epoch": ask.epoch,
            "topics": topics,
            "forgotten": forgotten,
        }

    def _inspect(self, tp: TopicPartition, answer: Any) -> bool:
        """Whether an answer without an error has records."""
        cursor = self._cursors[tp]
        if answer.diverging and answer.diverging.end >= 0:
            if answer.diverging.end < cursor.offset:
                raise Truncated(tp, cursor.topic_id, cursor.offset, answer.diverging.end)
            # A replica built from a compacted log does not know the epochs that left no record.
            cursor.epoch = answer.diverging.epoch
            assert cursor.session
            cursor.session.move_on(tp)
        self.ends[tp] = answer.last_stable if self._committed else answer.high_watermark
        if cursor.offset < self.ends[tp]:
            self.behind.add(tp)
        if not answer.records:
            self._troubles.pop(tp, None)
        return bool(answer.records)

    async def _gap_or_error(self, tp: TopicPartition, code: int) -> RawBatch:
        """Return a gap that may be skipped, or raise what is wrong."""
        cluster, cursor = self._cluster, self._cursors[tp]
        if code == Code.TOPIC_AUTHORIZATION_FAILED:
            cause = str(failure(code, f"fetch {tp}"))
            raise Held(tp, cause, grant(cluster, "Read", "topic", tp.topic))
        if code != Code.OFFSET_OUT_OF_RANGE:
            raise failure(code, f"fetch {tp}")
        earliest = (await list_offsets(cluster, [tp], Edge.EARLIEST))[tp]
        check_log(tp, cursor.topic_id, cluster.topics[tp.topic].id)
        if cursor.offset >= earliest:
            end = (await list_offsets(cluster, [tp], Edge.END))[tp]
            if cursor.offset > end:
                raise Truncated(tp, cursor.topic_id, cursor.offset, end)
            raise Transient(f"the leader of {tp} does not know the epoch of offset {cursor.offset}")
        gap = retention_gap(tp, cursor.topic_id, cursor.offset, earliest)
        if not (self._may_skip(tp, cursor.offset) or gap.is_approved(self._approvals)):
            raise gap
        log.warning("%s; going on from offset %d", gap.cause, earliest)
        return RawBatch.empty(tp, cursor.offset, earliest)


def _scan(answers: Mapping[TopicPartition, tuple[int, Any]]) -> dict[TopicPartition, Any]:
    """Takes each partition's answer with the offset that was asked for."""
    scanned: dict[TopicPartition, RawBatch | Transient] = {}
    for tp, (offset, answer) in answers.items():
        aborted = [(entry.producer, entry.first) for entry in answer.aborted]
        try:
            scanned[tp] = read_batches(tp, offset, answer.records, aborted)
        except Transient as error:
            scanned[tp] = error
    return scanned
