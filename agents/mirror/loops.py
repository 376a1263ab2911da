"""Keeping records from going round between clusters that mirror each other under one name.

Every batch that a mirror writes carries its transactional producer id. The mirror declares that id
on its target before it writes, so a mirror in the other direction can leave those batches out.
"""

import asyncio
import math
import time
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import numpy as np

from tailrace.agents.link import Opening, Screen
from tailrace.agents.mirror.echoes import Evidence, blindness, continued
from tailrace.agents.mirror.java_flow import JavaFlow
from tailrace.agents.mirror.origins import Declarer, Origins, Route, Span, log_id
from tailrace.agents.mirror.twins import has_twin
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.holds import Held
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.batches import TRANSACTIONAL, RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Denied

#: Seconds between the looks that no batch has called for.
LOOK_INTERVAL = 10.0
#: Some producers take a new id for each transaction.
MAX_KNOWN_PRODUCERS = 100_000

#: A task keeps its clusters from shift to shift, and so reads each declaration once.
_origins: "weakref.WeakKeyDictionary[Cluster, Origins]" = weakref.WeakKeyDictionary()


@asynccontextmanager
async def open_screen(settings: MirrorSettings, opening: Opening) -> AsyncIterator[Screen | None]:
    if not (copies := _copies_at_risk(settings, opening.positions)):
        yield None
        return
    guard = _Guard(settings, opening, copies)
    await guard.start()
    watcher = asyncio.create_task(guard.watch())
    try:
        yield guard.screen
    finally:
        watcher.cancel()
        await asyncio.gather(watcher, return_exceptions=True)


async def two_way(
    settings: MirrorSettings, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
) -> set[TopicPartition]:
    """The source partitions whose copy has writers of its own, as it is mirrored back.

    It announces this mirror, since the one in the other direction may be waiting for the same.
    """
    if not (copies := _copies_at_risk(settings, partitions)):
        return set()
    own, theirs = _origins_of(home), _origins_of(source)
    routes = _bare_routes(source, home, copies)
    await own.catch_up()
    # Where another mirror has copied this way before, starting afresh would double its work.
    routes = {
        tp: route
        for tp, route in routes.items()
        if not _evidence(own, copies[tp], route.copy, route.source).has_copies
    }
    intents = {
        copies[tp]: route
        for tp, route in routes.items()
        if settings.group not in own.routes(copies[tp], route.copy)
    }
    await own.declare(Declarer(settings.group, source.id or ""), None, intents)
    if not await _can_catch_up(theirs):
        return set()
    return {tp for tp, at in routes.items() if _evidence(theirs, tp, at.source, at.copy).is_two_way}


async def without_echoes(
    settings: MirrorSettings, source: Cluster, home: Cluster, raw: RawBatch
) -> RawBatch:
    """As far as others have declared them. Unlike a task's screen, this declares nothing."""
    tp, theirs = raw.origin, _origins_of(source)
    copy = _copies_at_risk(settings, [tp]).get(tp)
    if not (copy and await home.refresh([copy.topic]) and await _can_catch_up(theirs)):
        return raw
    evidence = _evidence(theirs, tp, log_id(source, tp.topic), log_id(home, copy.topic))
    producers = theirs.producers.keys() & raw.headers["producer"].tolist()
    return evidence.without_echoes(raw, {each: theirs.producers[each] for each in producers}, ())


class _Guard:
    def __init__(
        self,
        settings: MirrorSettings,
        opening: Opening,
        copies: Mapping[TopicPartition, TopicPartition],
    ) -> None:
        self._settings = settings
        self._opening = opening
        self._copies = copies
        self._own, self._theirs = _origins_of(opening.home), _origins_of(opening.source)
        # As the shift began: a topic that is made anew meanwhile is another's to report.
        self._routes = _bare_routes(opening.source, opening.home, copies)
        self._judged: object = None
        self._declared: dict[TopicPartition, Route] = {}
        self._looking = asyncio.Lock()
        self._is_blind = False
        self._java = JavaFlow(settings, opening.source)
        self._offsets = {tp: at.offset for tp, at in opening.positions.items()}
        self._evidence: dict[TopicPartition, Evidence] = {}
        self._holds: dict[TopicPartition, Held] = {}
        self._left_out: dict[TopicPartition, list[range]] = {}
        #: When each of the source's transactional producers was first looked into: see `_met`.
        self._known: dict[str | None, dict[int, float]] = defaultdict(dict)
        self._twinned: set[int] = set()

    async def start(self) -> None:
        await self._own.catch_up()
        await self._java.catch_up()
        # Again after declaring: of two mirrors that start at once, one then sees the other.
        if await self._look():
            await self._look()
        for held in self._holds.values():
            self._opening.hold(held)

    async def watch(self) -> None:
        """Not every change shows as a new producer: a mirror without transactions has none."""
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            if self._is_blind:
                self._known.clear()
            with suppress(TailraceError):
                await self._java.catch_up()
                await self._look(may_ask=not self._is_blind)

    async def screen(self, raw: RawBatch) -> RawBatch:
        if (tp := raw.origin) not in self._copies:
            return raw
        marked = raw.headers[raw.headers["attributes"] & TRANSACTIONAL != 0]
        producers = np.unique(marked["producer"]).tolist() if len(marked) else []
        if self._is_blind:
            await self._look_for_twins(replace(raw, headers=marked), producers)
        elif not all(self._is_settled(tp, each, int(marked["last"][-1])) for each in producers):
            await self._look()
        if len(met := self._met(tp)) > MAX_KNOWN_PRODUCERS:
            met.clear()
        for producer in producers:
            met.setdefault(producer, time.monotonic())
        if tp in self._holds:
            raise self._holds[tp]
        self._offsets[tp] = raw.end
        known = self._theirs.producers
        declarers = {each: known[each] for each in producers if each in known}
        if not (declarers or self._left_out[tp]):
            return raw
        return self._evidence[tp].without_echoes(raw, declarers, self._left_out[tp])

    def _met(self, tp: TopicPartition) -> dict[int, float]:
        """A producer of prefixed copies is known only under that prefix, since its mirror may
        come to keep names under the same id."""
        prefix = tp.topic.partition(self._settings.separator)[0]
        return self._known[prefix if self._evidence[tp].writers else None]

    def _is_settled(self, tp: TopicPartition, producer: int, offset: int) -> bool:
        if (declarer := self._theirs.producers.get(producer)) is None:
            return producer in self._met(tp)
        evidence = self._evidence[tp]
        if evidence.is_reverse(declarer.group) or evidence.covers(declarer.group, offset):
            return True
        # The mirrors of a ring that start together learn of each other only after a round of looks.
        is_old = time.monotonic() - self._met(tp).get(producer, math.inf) > 2 * LOOK_INTERVAL
        return is_old and declarer.cluster != self._opening.home.id

    async def _look(self, *, may_ask: bool = True) -> bool:
        """Judge each partition anew, and declare those that go on. True if that was news."""
        async with self._looking:
            self._is_blind = not (may_ask and await _can_catch_up(self._theirs))
            facts = self._theirs.revision, self._is_blind, self._java.positions
            if facts != self._judged:
                self._declared, self._judged = await compute(self._judge_all), facts
            declarer = Declarer(self._settings.group, self._opening.source.id or "")
            return await self._own.declare(declarer, self._opening.producer, self._declared)

    def _judge_all(self) -> dict[TopicPartition, Route]:
        for tp in self._copies:
            self._judge(tp)
        return {copy: self._route(tp) for tp, copy in self._copies.items() if tp not in self._holds}

    def _judge(self, tp: TopicPartition) -> None:
        settings, copy = self._settings, self._copies[tp]
        evidence = _evidence(self._theirs, tp, self._routes[tp].source, self._routes[tp].copy)
        if copy == tp:
            evidence = replace(evidence, java_position=self._java.positions.get(copy))
        mixed = list(evidence.mixed_ranges(self._offsets[tp]))
        faults = [*evidence.dangers(self._opening.producer is not None), *(h for _, h in mixed)]
        if unapproved := [held for held in faults if not held.is_approved(settings.resolved)]:
            self._holds[tp] = unapproved[0]
        self._evidence[tp], self._left_out[tp] = evidence, [span for span, _ in mixed]

    def _route(self, tp: TopicPartition) -> Route:
        route, opening = self._routes[tp], self._opening
        earlier = self._own.routes(self._copies[tp], route.copy).get(self._settings.group, route)
        span = Span(opening.positions[tp].target_offset, route.source, opening.producer is not None)
        return route._replace(
            spans=continued(earlier.spans, span),
            upstream=self._evidence[tp].upstream,
            is_blind=self._is_blind,
            is_two_way=earlier.is_two_way or self._evidence[tp].is_two_way,
        )

    async def _look_for_twins(self, raw: RawBatch, producers: list[int]) -> None:
        tp, source_id = raw.origin, self._opening.source.id
        for producer in producers - self._met(tp).keys():
            copiers = [p for p, each in self._own.producers.items() if each.cluster == source_id]
            batches = replace(raw, headers=raw.headers[raw.headers["producer"] == producer])
            if await has_twin(batches, self._opening.home, self._copies[tp], copiers):
                self._twinned.add(producer)
        if self._twinned.intersection(producers):
            held = blindness(tp)
            if not held.is_approved(self._settings.resolved):
                self._holds[tp] = held


def _copies_at_risk(
    settings: MirrorSettings, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, TopicPartition]:
    """Those whose name does not say where they came from, by their source."""
    copies = {tp: tp._replace(topic=settings.target_topic(tp.topic)) for tp in partitions}
    prefix = f"{settings.source_alias}{settings.separator}"
    return {tp: copy for tp, copy in copies.items() if copy.topic != prefix + tp.topic}


def _bare_routes(
    source: Cluster, home: Cluster, copies: Mapping[TopicPartition, TopicPartition]
) -> dict[TopicPartition, Route]:
    return {
        tp: Route(log_id(source, tp.topic), log_id(home, copy.topic)) for tp, copy in copies.items()
    }


def _origins_of(cluster: Cluster) -> Origins:
    if cluster not in _origins:
        _origins[cluster] = Origins(weakref.proxy(cluster))
    return _origins[cluster]


async def _can_catch_up(origins: Origins) -> bool:
    """Reading them is a right that a one-way mirror can do without."""
    try:
        await origins.catch_up()
    except (Denied, Held):
        return False
    return True


def _evidence(origins: Origins, tp: TopicPartition, its_log: str, copy: str) -> Evidence:
    return Evidence(tp, copy, origins.routes(tp, its_log), origins.writers(tp, its_log))
