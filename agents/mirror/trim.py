"""Trimming the offset map to what the target retains."""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np

from tailrace.agents.job import Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.anchors import TARGET
from tailrace.targets.kafka.offset_map import Entry
from tailrace.targets.kafka.pruning import Swept, prune
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.members import active_groups
from tailrace.wire.topics import topic_traits

INTERVAL = 600.0
#: The map is taken in shares, each of which needs about this much memory to be trimmed.
SHARE_BYTES = 32 << 20
#: What an entry needs of that, and each number in it.
ENTRY_BYTES, NUMBER_BYTES = 300, 100
#: A compacted copy is read when it has this many runs, and twice as many as it was left with.
SWEEP_FROM = 1000
#: The most that a round reads of copies. The next round goes on from there.
SWEEP_BYTES = 128 << 20

#: A mirror's group, and a partition that it writes to.
Owner = tuple[str, TopicPartition]


def schedule(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    client = MirrorLink(settings, worker).home
    target = stack.enter_context(Cluster(client, f"connector-trim-{settings.name}", lenient=True))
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


@dataclass
class _Share:
    """Some owners' entries, from a stretch of the map."""

    owners: Collection[Owner]
    #: Where the stretch starts, and where the next does.
    start: int = 0
    rest: int | None = None
    #: How many came before it.
    index: int = 0
    size: int = 0
    stored: dict[Owner, dict[bytes, Entry]] = field(default_factory=lambda: defaultdict(dict))

    def take(self, pairs: log.Pairs, after: int) -> None:
        for key, value in pairs:
            if (owner := offset_map.owner(key)) in self.owners:
                self.stored[owner].pop(key, None)
                if value and self.rest is None:
                    self.stored[owner][key] = offset_map.decode(value)
                    self.size += _memory_for(value)
        if self.size > SHARE_BYTES and self.rest is None:
            self.rest = after


class Trimmer:
    """For a mirror's own entries, and for those of mirrors that are stopped or deleted."""

    def __init__(self, target: Cluster, group: str) -> None:
        self._target = target
        self._group = group
        #: The id that each topic had in the last round and has in this, or None if it is missing.
        self._last_ids: dict[str, str | None] = {}
        self._ids: dict[str, str | None] = {}
        #: By partition and index of the share.
        self._left: dict[tuple[TopicPartition, int], int] = {}
        self._unswept: dict[tuple[TopicPartition, int], range] = {}
        self._allowance = 0

    async def trim(self) -> None:
        if not await self._target.refresh([offset_map.TOPIC]):
            return
        self._last_ids, self._ids, self._allowance = self._ids, {}, SWEEP_BYTES
        sizes: Counter[Owner] = Counter()
        end = deletions_end = 0
        async for pairs, end in log.read_from(self._target, offset_map.TOPIC, 0):
            if await compute(_measure, pairs, sizes):
                deletions_end = end
        own = Counter({owner: size for owner, size in sizes.items() if owner[0] == self._group})
        for owners in _shares(own):
            await self._trim_all(_Share(owners), end, deletions_end)
        if others := sizes - own:
            running = await active_groups(self._target)
            for owners in _shares(
                Counter({o: n for o, n in others.items() if o[0] not in running})
            ):
                await self._trim_all(_Share(owners), end, deletions_end)

    async def _trim_all(self, share: _Share, end: int, deletions_end: int) -> None:
        """`end` is where the map ended as the round began."""
        while share.start < end:
            parts = log.read_from(self._target, offset_map.TOPIC, share.start)
            async with aclosing(cast(AsyncGenerator[tuple[log.Pairs, int], None], parts)) as read:
                async for pairs, after in read:
                    await compute(share.take, pairs, after)
                    # An entry that is deleted further on must not be written again.
                    if share.rest is not None and after >= deletions_end:
                        break
            await self._trim(share)
            share = _Share(share.owners, share.rest or end, index=share.index + 1)

    async def _trim(self, share: _Share) -> None:
        target, stored = self._target, {o: each for o, each in share.stored.items() if each}
        topics = await target.refresh(tp.topic for _, tp in stored)
        online = {tp for _, tp in stored if tp.topic in topics and target.leader(tp)}
        starts = await list_offsets(target, online, Edge.EARLIEST)
        is_all = share.start == 0 and share.rest is None
        added: log.Pairs = []
        removed: list[bytes] = []
        for (group, tp), entries in stored.items():
            if tp.topic in target.denied:
                continue
            topic_id = self._ids[tp.topic] = topics[tp.topic].id if tp.topic in topics else None
            # One broker's word that a topic is gone, or is another, may be out of date.
            is_sure = self._last_ids.get(tp.topic, "") == topic_id
            if topic_id is None:
                removed += entries if is_sure else ()
            elif tp in starts and (is_sure or _all_of(topic_id, entries.values())):
                swept = None
                if group == self._group:
                    swept = await self._sweep(tp, share.index, entries.values(), starts[tp])
                pruning = await compute(
                    partial(prune, entries, topic_id, starts[tp], swept, is_all=is_all)
                )
                added += [(offset_map.key(group, tp, name), value) for name, value in pruning.added]
                removed += pruning.removed
                if swept:
                    self._left[tp, share.index] = pruning.runs_left
        if removed:
            tombstones = cast(log.Pairs, [(key, None) for key in removed])
            await log.write(target, offset_map.TOPIC, added + tombstones)

    async def _sweep(
        self, tp: TopicPartition, index: int, entries: Collection[Entry], earliest: int
    ) -> Swept | None:
        """Where a compacted copy still holds records, if it is time to look."""
        runs, part = sum(len(entry.runs) for entry in entries), (tp, index)
        is_due = part in self._unswept or runs >= max(SWEEP_FROM, 2 * self._left.get(part, 0))
        if not is_due or self._allowance <= 0:
            return None
        if not (await topic_traits(self._target, tp.topic)).may_be_compacted:
            self._left[part] = runs
            return None
        stable = (await list_offsets(self._target, [tp], Edge.STABLE))[tp]
        todo = self._unswept.pop(part, None) or await compute(_span, entries)
        start, end = max(todo.start, earliest), min(todo.stop, stable)
        at, filled = start, [np.empty((0, 2), np.int64)]
        async with aclosing(log.read_between(self._target, tp, at, end)) as batches:
            async for raw in batches:
                filled.append(np.column_stack((raw.headers["base"], raw.headers["last"] + 1)))
                at, self._allowance = raw.end, self._allowance - len(raw.data)
                if self._allowance <= 0 and at < end:
                    self._unswept[part] = range(at, end)
                    break
        return Swept(start, min(at, end), np.concatenate(filled))


def _memory_for(value: bytes) -> int:
    return ENTRY_BYTES + NUMBER_BYTES * value.count(b",")


def _measure(pairs: log.Pairs, sizes: Counter[Owner]) -> bool:
    """True if any of them is a deletion."""
    for key, value in pairs:
        if value:
            sizes[offset_map.owner(key)] += _memory_for(value)
    return not all(value for _, value in pairs)


def _span(entries: Collection[Entry]) -> range:
    """The target's offsets from the first anchor up to the last."""
    anchors = np.concatenate([entry.runs[:, TARGET] for entry in entries])
    return range(anchors.min(), anchors.max())


def _all_of(topic_id: str, entries: Collection[Entry]) -> bool:
    return all(entry.label.logs[1] in ("", topic_id) for entry in entries)


def _shares(sizes: Counter[Owner]) -> list[set[Owner]]:
    """The largest first."""
    shares: list[set[Owner]] = []
    room = 0
    for owner, size in sizes.most_common():
        if not shares or size > room:
            shares.append(set())
            room = SHARE_BYTES
        shares[-1].add(owner)
        room -= size
    return shares
