"""Trimming a mirror's entries in the offset map to what the target retains."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, aclosing, suppress
from typing import cast

import numpy as np
import orjson

from tailrace.agents.job import Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.offset_map import Entry
from tailrace.targets.kafka.pruning import Swept, prune
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import topic_traits

INTERVAL = 600.0
#: The map is taken in shares of about this many bytes. Decoded, an entry takes four times its size.
SHARE_BYTES = 8 << 20
#: A compacted copy is read when it has this many runs, and twice as many as it was left with.
SWEEP_FROM = 1000
#: The most that a round reads of copies. The next round goes on from there.
SWEEP_BYTES = 128 << 20

Stored = dict[TopicPartition, dict[bytes, Entry]]


def schedule(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    client = MirrorLink(settings, worker).home
    target = stack.enter_context(Cluster(client, f"connector-trim-{settings.name}"))
    trimmer, is_starting = Trimmer(target, settings.group), True

    async def trim() -> list[str]:
        nonlocal is_starting
        if not is_starting:
            # Reading the map is a right that a mirror can do without.
            with suppress(TailraceError):
                await trimmer.trim()
        is_starting = False
        return []

    return {trim: INTERVAL} if settings.enabled else {}


class Trimmer:
    def __init__(self, target: Cluster, group: str) -> None:
        self._target = target
        self._group = group
        self._key_start = orjson.dumps([group, ""]).removesuffix(b'""]')
        #: The id that each topic had in the last round, or None if it was missing.
        self._ids: dict[str, str | None] = {}
        self._left: dict[TopicPartition, int] = {}
        self._unswept: dict[TopicPartition, range] = {}
        self._allowance = 0

    async def trim(self) -> None:
        sizes: Counter[TopicPartition] = Counter()
        async for pairs in log.read_all(self._target, offset_map.TOPIC):
            await compute(self._measure, pairs, sizes)
        self._allowance, ids = SWEEP_BYTES, dict[str, str | None]()
        for share in _shares(sizes):
            stored: Stored = defaultdict(dict)
            async for pairs in log.read_all(self._target, offset_map.TOPIC):
                await compute(self._collect, pairs, share, stored)
            ids |= await self._trim({tp: entries for tp, entries in stored.items() if entries})
        self._ids = ids

    def _own(self, pairs: log.Pairs) -> Iterator[tuple[TopicPartition, bytes, bytes]]:
        own = (pair for pair in pairs if pair[0].startswith(self._key_start))
        return ((offset_map.owner(key)[1], key, value) for key, value in own)

    def _measure(self, pairs: log.Pairs, sizes: Counter[TopicPartition]) -> None:
        for tp, _, value in self._own(pairs):
            sizes[tp] += len(value)

    def _collect(self, pairs: log.Pairs, share: Collection[TopicPartition], stored: Stored) -> None:
        for tp, key, value in self._own(pairs):
            if tp in share:
                stored[tp].pop(key, None)
                if value:
                    stored[tp][key] = offset_map.decode(value)

    async def _trim(self, stored: Stored) -> dict[str, str | None]:
        target = self._target
        topics = await target.refresh(tp.topic for tp in stored)
        ids = {tp.topic: topics[tp.topic].id if tp.topic in topics else None for tp in stored}
        online = [tp for tp in stored if tp.topic in topics and target.leader(tp)]
        starts = await list_offsets(target, online, Edge.EARLIEST)
        added: log.Pairs = []
        removed: list[bytes] = []
        for tp, entries in stored.items():
            topic_id = ids[tp.topic]
            # One broker's word that a topic is gone, or is another, may be out of date.
            is_sure = self._ids.get(tp.topic, "") == topic_id
            if topic_id is None:
                removed += entries if is_sure else ()
            elif tp in starts and (is_sure or _all_of(topic_id, entries.values())):
                swept = await self._sweep(tp, entries.values(), starts[tp])
                pruning = await compute(prune, entries, topic_id, starts[tp], swept)
                added += [(offset_map.key(self._group, tp, n), v) for n, v in pruning.added]
                removed += pruning.removed
                if swept:
                    self._left[tp] = pruning.runs_left
        if removed:
            tombstones = cast(log.Pairs, [(key, None) for key in removed])
            await log.write(target, offset_map.TOPIC, added + tombstones)
        return ids

    async def _sweep(
        self, tp: TopicPartition, entries: Collection[Entry], earliest: int
    ) -> Swept | None:
        """Where a compacted copy still holds records, if it is time to look."""
        runs = sum(len(entry.runs) for entry in entries)
        is_due = tp in self._unswept or runs >= max(SWEEP_FROM, 2 * self._left.get(tp, 0))
        if not is_due or self._allowance <= 0:
            return None
        if not (await topic_traits(self._target, tp.topic)).may_be_compacted:
            self._left[tp] = runs
            return None
        stable = (await list_offsets(self._target, [tp], Edge.STABLE))[tp]
        todo = self._unswept.pop(tp, range(earliest, stable))
        at, end = todo.start, min(todo.stop, stable)
        filled = [np.empty((0, 2), np.int64)]
        async with aclosing(log.read_between(self._target, tp, at, end)) as batches:
            async for raw in batches:
                filled.append(np.column_stack((raw.headers["base"], raw.headers["last"] + 1)))
                at, self._allowance = raw.end, self._allowance - len(raw.data)
                if self._allowance <= 0 and at < end:
                    self._unswept[tp] = range(at, end)
                    break
        return Swept(todo.start, min(at, end), np.concatenate(filled))


def _all_of(topic_id: str, entries: Collection[Entry]) -> bool:
    return all(entry.label.logs[1] in ("", topic_id) for entry in entries)


def _shares(sizes: Counter[TopicPartition]) -> list[set[TopicPartition]]:
    """The largest partitions first."""
    shares: list[set[TopicPartition]] = []
    room = 0
    for tp, size in sizes.most_common():
        if not shares or size > room:
            shares.append(set())
            room = SHARE_BYTES
        shares[-1].add(tp)
        room -= size
    return shares
