"""Measuring a connector's lag from Kafka alone, whatever its tasks are doing."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tailrace.agents.link import Link
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.standing import Standing
from tailrace.agents.mirror.survey import survey
from tailrace.config.clients import Client
from tailrace.config.connector import ConnectorSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import retention
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.admin import Edge
from tailrace.wire.cluster import Cluster
from tailrace.wire.lending import Lender
from tailrace.wire.metadata import Topic
from tailrace.wire.sounding import Allowance, Peek, Peeker, edges, log_sizes, some_configs

#: In seconds: for a connection, so that the next broker gets its turn; for a step; for a leader.
CONNECT_PATIENCE, STEP_PATIENCE, LEADER_PATIENCE = 3.0, 10.0, 10.0
#: Between the two looks at a log's end that give its growth.
GROWTH_SECONDS = 1.0

#: A topic's configs, a log's size, and the offsets that it gains in a second.
_Limits = tuple[Mapping[str, str], int | None, float]


@dataclass
class Lag:
    """One partition. None is "not known", and `notes` say why."""

    origin: TopicPartition
    #: The next offset to copy, and the one after the last that can be read.
    position: int | None = None
    end: int | None = None
    records: int | None = None
    seconds: float | None = None
    #: Infinite if nothing limits it.
    retention_left: float | None = None
    #: The topic config that sets `retention_left`.
    retention_limit: str | None = None
    #: Offsets that were deleted before they were copied.
    lost: int = 0
    notes: list[str] = field(default_factory=list)
    #: Where `position` is taken from, if none is stored that holds.
    counts_from: Edge | None = None

    def rank(self) -> tuple[object, ...]:
        """Worst first: lost, not known, soonest deleted, oldest, longest."""
        left = math.inf if self.retention_left is None else self.retention_left
        behind = (-(self.seconds or 0), -(self.records or 0))
        return (not self.lost, self.records is not None, left, *behind, self.origin)

    def retention_fields(self) -> dict[str, Any]:
        """As the API shows them."""
        left = self.retention_left
        limit = self.retention_limit or ("lost" if self.lost else "none")
        return {
            "retention_left_seconds": None
            if left is None or left == math.inf
            else math.floor(left),
            "retention_limit": "unknown" if left is None else limit,
        }


class Logs(NamedTuple):
    """A look at a source, which is enough to tell that a connector is still caught up."""

    #: Each topic's id and number of partitions.
    topics: Mapping[str, tuple[str, int]]
    ends: Mapping[TopicPartition, int | TailraceError]


class _Sample(NamedTuple):
    #: The topic's id, and the offset from which it was read.
    place: tuple[str, int]
    peek: Peek
    taken_at: float


class _Behind(NamedTuple):
    lag: Lag
    uncopied: range
    log_offsets: int


class Meter:
    """Made once and taken often, it reads a partition again only when its position has moved."""

    def __init__(
        self,
        settings: ConnectorSettings,
        worker: WorkerSettings,
        link: Link,
        stack: ExitStack,
        lender: Lender | None = None,
    ) -> None:
        lend = (lender or Lender(f"connector-lag-{settings.name}")).lend

        def connect(client: Client) -> Cluster:
            hasty = replace(client, connect_timeout=min(client.connect_timeout, CONNECT_PATIENCE))
            return stack.enter_context(lend(hasty))

        self._settings = settings
        self._link = link
        self._source, self._home = connect(link.source), connect(link.home)
        self._admin = connect(link.source_admin if isinstance(link, MirrorLink) else link.source)
        self._standing = Standing(settings, worker, link, self._source, self._home)
        self._samples: dict[TopicPartition, _Sample] = {}
        self.source = self._source.client
        self.brokers = link.source.bootstrap, link.home.bootstrap
        #: Where each partition ended at the last measurement.
        self.ends: dict[TopicPartition, int | None] = {}
        self._known_topics: Mapping[str, tuple[str, int]] | None = None

    def has_seen(self, logs: Logs) -> bool:
        """Whether its logs end as they did, and none of its topics has come, gone or grown."""
        before = self._known_topics or _shapes(self._source.topics)
        self._known_topics = now = logs.topics
        changed = [] if before == now else [name for name, _ in before.items() ^ now.items()]
        is_still = all(logs.ends.get(tp) == end for tp, end in self.ends.items())
        return is_still and not any(map(self._link.selects, changed))

    async def take(self, fetch_bytes: int, only_topic: str | None = None) -> list[Lag]:
        """Worst first. It raises only if a whole cluster, or the connector's group, fails it."""
        lags = {
            (tp := TopicPartition(name, index)): Lag(tp)
            for name in await self._chosen()
            if only_topic in (None, name)
            for index in self._source.topics[name].leaders
        }
        homes = {self._home.prefix.full(name): topic for name, topic in self._home.topics.items()}
        async with _step("the connector's positions"):
            # Before the ends are read, so that no position is past one.
            positions = await self._standing.read(lags)
        by_leader = defaultdict(list)
        for tp, lag in lags.items():
            position = positions.get(tp)
            if isinstance(position, str):
                lag.notes.append(position)
            elif leader := self._source.leader(tp):
                lag.counts_from = self._place(lag, position, homes)
                by_leader[leader].append(lag)
            else:
                lag.notes.append("it has no leader")
        allowance = Allowance(fetch_bytes)
        await asyncio.gather(*(self._at_leader(*each, allowance) for each in by_leader.items()))
        behind = {tp for tp, lag in lags.items() if lag.position != lag.end}
        self._samples = {tp: sample for tp, sample in self._samples.items() if tp in behind}
        self.ends = {tp: lag.end for tp, lag in lags.items()}
        return sorted(lags.values(), key=Lag.rank)

    async def _chosen(self) -> Iterable[str]:
        """Both clusters' topics are read anew. A mirror's own search would create some."""
        settings, link, source, home = self._settings, self._link, self._source, self._home
        for cluster, side in ((source, "source"), (home, "target")):
            async with _step(f"the {side}"):
                cluster.topics.clear()
                await cluster.refresh([])
        async with _step("the topics"):
            if isinstance(settings, MirrorSettings):
                return (await survey(settings, link.selects, source, home)).copies
            found = await link.discover(source, home)
        return found.topics.keys() - {getattr(settings, "replayed_topic", None)}

    def _place(
        self, lag: Lag, position: Position | None, homes: Mapping[str, Topic]
    ) -> Edge | None:
        """Give it its position, or return the edge of its log that stands in for one."""
        topic = lag.origin.topic
        copy = homes.get(self._home.prefix.full(self._link.home_topic(topic)))
        if position is None:
            lag.notes.append("it has no position yet")
            return Edge.EARLIEST if self._link.offset_reset == "earliest" else Edge.STABLE
        if _differ(position.topic_id, self._source.topics[topic].id):
            lag.notes.append("its topic was recreated")
            return Edge.EARLIEST
        if position.target_id and (not copy or _differ(position.target_id, copy.id)):
            lag.notes.append("its copy was deleted")
            return Edge.EARLIEST
        lag.position = position.offset
        return None

    async def _at_leader(self, address: str, lags: list[Lag], allowance: Allowance) -> None:
        deadline, began = asyncio.get_running_loop().time() + LEADER_PATIENCE, time.monotonic()
        behind: dict[TopicPartition, _Behind] = {}
        try:
            async with _step(f"Kafka at {address}", deadline):
                broker = await self._source.connect(address)
                ends = await edges(broker, (lag.origin for lag in lags), Edge.STABLE)
                moving = (lag.origin for lag in lags if lag.position != ends[lag.origin])
                starts = await edges(broker, moving, Edge.EARLIEST)
        except TailraceError as error:
            for lag in lags:
                lag.notes.append(str(error))
            return
        for lag in lags:
            end = ends[lag.origin]
            if found := self._measure(lag, starts.get(lag.origin, end), end):
                behind[lag.origin] = found
        if behind:
            peeker = Peeker(self._source, broker, allowance)
            limits, _ = await asyncio.gather(
                self._limits(address, behind, began, deadline), self._peek(peeker, behind, deadline)
            )
            for tp, each in behind.items():
                self._finish(each, peeker.found.get(tp), limits[tp])

    def _measure(
        self, lag: Lag, start: int | TailraceError, end: int | TailraceError
    ) -> _Behind | None:
        if not (isinstance(start, int) and isinstance(end, int)):
            lag.notes.append(str(end if isinstance(start, int) else start))
            return None
        lag.end = end = max(start, end)
        if lag.position is None:
            lag.position = start if lag.counts_from is Edge.EARLIEST else end
        if lag.position > end:
            lag.notes.append(f"its log was truncated: it ends at {end}, before the position")
            return None
        if lag.position < start:
            lag.lost, lag.retention_left = start - lag.position, 0.0
            lag.notes.append(f"offsets {lag.position} to {start - 1} were deleted uncopied")
        uncopied = range(max(start, lag.position), end)
        lag.records = len(uncopied)
        if not uncopied:
            _catch_up(lag)
        return _Behind(lag, uncopied, end - start) if uncopied else None

    async def _peek(
        self, peeker: Peeker, behind: Mapping[TopicPartition, _Behind], deadline: float
    ) -> None:
        """First those that were read longest ago, and of those the nearest to their log's start."""
        due = []
        for tp, (_, uncopied, log_offsets) in behind.items():
            sample = self._samples.get(tp)
            is_in_place = sample and sample.place == (self._source.topics[tp.topic].id, uncopied[0])
            if sample and is_in_place and (sample.peek.records or sample.peek.end == uncopied.stop):
                peeker.found[tp] = sample.peek
            else:
                due.append((sample.taken_at if sample else 0, -len(uncopied) / log_offsets, tp))
        ranges = {tp: behind[tp].uncopied for *_, tp in sorted(due)}
        try:
            async with _step("its records", deadline):
                await peeker.peek(ranges)
        except TailraceError as error:
            peeker.found = dict.fromkeys(ranges, error) | peeker.found
        for tp, offsets in ranges.items():
            if isinstance(peek := peeker.found.get(tp), Peek):
                place = (self._source.topics[tp.topic].id, offsets.start)
                self._samples[tp] = _Sample(place, peek, time.monotonic())

    async def _limits(
        self, address: str, behind: Mapping[TopicPartition, _Behind], began: float, deadline: float
    ) -> Mapping[TopicPartition, _Limits | TailraceError]:
        try:
            async with _step("its retention", deadline):
                configs = await some_configs(self._admin, {tp[0] for tp in behind}, retention.KEYS)
                known = {name: keys for name, keys in configs.items() if isinstance(keys, Mapping)}
                sizes, growth = {}, {}
                if sized := [tp for tp in behind if retention.limits_size(known.get(tp.topic, {}))]:
                    await self._admin.refresh({tp.topic for tp in sized})
                    leader = await self._admin.connect(self._admin.leader(sized[0]) or address)
                    sizes = await log_sizes(leader, sized)
                if sizes:
                    await asyncio.sleep(GROWTH_SECONDS)
                    ends = await edges(await self._source.connect(address), sizes, Edge.STABLE)
                    growth = {
                        tp: (end - behind[tp].uncopied.stop) / (time.monotonic() - began)
                        for tp, end in ends.items()
                        if isinstance(end, int)
                    }
        except TailraceError as error:
            return dict.fromkeys(behind, error)
        return {
            tp: keys
            if isinstance(keys, TailraceError)
            else (keys, sizes.get(tp), growth.get(tp, 0))
            for tp in behind
            for keys in [configs[tp.topic]]
        }

    def _finish(
        self, behind: _Behind, peek: Peek | TailraceError | None, limits: _Limits | TailraceError
    ) -> None:
        lag, uncopied, log_offsets = behind
        earlier = self._samples.get(lag.origin)
        if isinstance(peek, Peek):
            lag.records = peek.records + uncopied.stop - peek.end
            if not lag.records:
                _catch_up(lag)
                return
        elif peek is None and earlier and earlier.peek.records:
            peek = earlier.peek
        else:
            lag.notes.append(str(peek or "too many lag for its records to be read: ask by topic"))
            return
        now = time.time()
        if peek.first_time >= 0:
            lag.seconds = max(0.0, now - peek.first_time / 1000)
        else:
            lag.notes.append("its records have no timestamps")
        if lag.lost:
            return
        if isinstance(limits, TailraceError):
            lag.notes.append(str(limits))
            return
        configs, log_bytes, growth = limits
        age = now - peek.max_time / 1000 if peek.max_time >= 0 else None
        backlog = retention.Backlog(
            age, len(uncopied), peek.bytes_per_offset, log_offsets, log_bytes, growth
        )
        lag.retention_left, reason = retention.outlook(configs, backlog)
        if lag.retention_left is not None:
            lag.retention_limit = reason or None
        elif reason not in lag.notes:
            lag.notes.append(reason)


async def logs_now(source: Cluster, partitions: Collection[TopicPartition]) -> Logs:
    ends: dict[TopicPartition, int | TailraceError] = {}
    async with _step("the source"):
        topics = _shapes(await source.refresh())
        if unlisted := {tp.topic for tp in partitions} - topics.keys():
            await source.refresh(unlisted)  # They spell the cluster's prefix out.
        by_leader = defaultdict(set)
        for tp in partitions:
            by_leader[source.leader(tp)].add(tp)
        for address, led in by_leader.items():
            if address:
                ends |= await edges(await source.connect(address), led, Edge.STABLE)
    return Logs(topics, ends)


def _shapes(topics: Mapping[str, Topic]) -> dict[str, tuple[str, int]]:
    return {name: (topic.id, len(topic.leaders)) for name, topic in topics.items()}


def _catch_up(lag: Lag) -> None:
    lag.seconds, lag.retention_left = 0.0, 0.0 if lag.lost else math.inf


def _differ(stored_id: str, present_id: str) -> bool:
    return bool(stored_id and present_id) and stored_id != present_id


@asynccontextmanager
async def _step(what: str, deadline: float | None = None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(deadline) if deadline else asyncio.timeout(STEP_PATIENCE):
            yield
    except TimeoutError:
        raise Transient(f"cannot read {what}: no answer in time") from None
