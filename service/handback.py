"""Handing a mirror back to MirrorMaker 2."""

import asyncio
from contextlib import ExitStack, closing

from tailrace.agents import stored
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.predecessor import Predecessor, Store
from tailrace.agents.mirror.saved import is_of_group, saved_positions
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.connectors import Conflict, Connectors, TimedOut
from tailrace.service.status import Json
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka import stored_by_java as java
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.connect_group import members_of
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.ranges import last_values, write_keyed
from tailrace.wire.topics import ensure_own_topic

DRAIN_SECONDS = 60.0
Positions = dict[TopicPartition, Position]


async def hand_back(connectors: Connectors, name: str) -> Json:
    plan = await connectors.plan(name)
    if not (plan.connector.has_job and isinstance(plan.settings, MirrorSettings)):
        raise Conflict(f"Connector {name} is not a mirror, and so has nothing to hand back")
    with ExitStack() as stack:
        handback = Handback(plan.settings, plan.worker, stack)
        await handback.check()
        await connectors.set_state(name, "STOPPED")
        async for _ in attempts(DRAIN_SECONDS):
            if connectors.status(name)["connector"]["state"] == "STOPPED" and (
                await handback.is_drained()
            ):
                # A client that hangs up must not cut it short.
                return await asyncio.shield(_finish(handback, stack.pop_all()))
    raise TimedOut(f"Connector {name} is stopping, but has not drained yet: try again")


async def _finish(handback: "Handback", stack: ExitStack) -> Json:
    with stack:
        return await handback.run()


class Handback:
    def __init__(self, settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> None:
        self._settings = settings
        self._link = link = MirrorLink(settings, worker)
        client_id = f"connector-adminclient-{settings.name}"
        self._source = stack.enter_context(Cluster(link.source, client_id))
        self._home = stack.enter_context(Cluster(link.home, client_id))
        self._offsets = stack.enter_context(closing(GroupOffsets(self._home, link.group)))
        self._successor = Predecessor(settings, worker, self._source, self._home, stack)
        self._warnings: list[str] = []

    async def check(self) -> None:
        """Refuse what can be foreseen, before the mirror is stopped."""
        await self._source.refresh([])
        await self._successor.load()
        if running := await self._successor.running():
            raise Conflict(
                f"MirrorMaker 2 is running, in group {running.group}, and reads positions only as"
                " it starts: stop it first"
            )
        if (store := self._store()) and store.refusal:
            raise Conflict(f"MirrorMaker 2's positions are out of reach: {store.refusal}")

    async def is_drained(self) -> bool:
        return not await members_of(self._home, self._link.group)

    async def run(self) -> Json:
        """Until the last step, a second try finds the same positions."""
        by_copy = await self._read_positions()
        if not by_copy:
            raise Conflict(
                f"Connector {self._settings.name} has no positions: it has been handed back"
                " already, or has never started"
            )
        positions, store = await self._by_source(by_copy), self._store()
        name, alias = self._java_name(store), self._settings.source_alias
        lasts = {java.Place(name, alias, tp): at.offset - 1 for tp, at in sorted(positions.items())}
        if store:
            await ensure_own_topic(store.cluster, store.topic, log.COMPACTED)
            records = [java.position(*each) for each in lasts.items()]
            await write_keyed(store.cluster, store.topic, records)
        await self._write_syncs(positions)
        await self._forget(by_copy)
        return {
            "name": self._settings.name,
            "topic": store.topic if store else None,
            "connector": name,
            "offsets": [java.api_entry(*each) for each in lasts.items()],
            "warnings": self._warnings,
        }

    async def offsets(self) -> list[Json]:
        """The positions, for a caller that gives them to Connect's API before `release`."""
        by_copy = await self._read_positions()
        positions = await self._by_source(by_copy) if by_copy else {}
        alias = self._settings.source_alias
        return [
            java.api_entry(java.Place("", alias, tp), at.offset - 1)
            for tp, at in sorted(positions.items())
        ]

    async def release(self, *, is_overtaken: bool) -> list[str]:
        """Give up the positions, and return warnings. Those that MirrorMaker has overtaken
        would make false syncs."""
        if by_copy := await self._read_positions():
            if not is_overtaken:
                await self._write_syncs(await self._by_source(by_copy))
            await self._forget(by_copy)
        return self._warnings

    def _store(self) -> Store | None:
        """The topic that MirrorMaker will read. A standalone one reads none."""
        stores, dedicated = self._successor.stores, self._successor.dedicated_topic
        if self._settings.offsets_topic:
            return stores[0]
        if self._settings.java_offsets:
            return None
        likeliest_first = [
            *(store for store in stores if store.positions),
            *(store for store in stores if store.topic == dedicated and store.exists),
            *(store for store in stores if store.is_named or store.topic == dedicated),
        ]
        return likeliest_first[0]

    def _java_name(self, store: Store | None) -> str:
        successor = self._successor
        used = {place.connector for each in successor.stores for place in each.positions}
        if self._settings.java_name or not store:
            return successor.names[0]
        if store.topic == successor.dedicated_topic:
            return java.DEDICATED_NAME
        return next((name for name in successor.names if name in used), successor.names[0])

    async def _read_positions(self) -> Positions:
        """By copy. The group's offsets come first, and their durable copies serve for the rest."""
        found = await saved_positions(self._home, self._link.group)
        copies = {*found, *await self._offsets.read_all()}
        for copy, committed in (await self._offsets.read(copies)).items() if copies else ():
            position = stored.from_metadata(copy, committed.metadata)
            if position and position.target_offset == committed.offset:
                found[copy] = position
        return found

    async def _by_source(self, by_copy: Positions) -> Positions:
        """A topic id names the source even if the config no longer does. Of the copies that a
        source has had, its present one counts, and else the one that came furthest."""
        source, home = self._source, self._home
        topics = await source.refresh()
        by_id = {topic.id: name for name, topic in topics.items() if topic.id}
        spellings = (spelt for name in topics for spelt in (name, source.prefix.full(name)))
        by_name = {
            home.prefix.full(self._link.home_topic(name)): name
            for name in spellings
            if self._link.selects(name)
        }
        positions, lost = {}, set()
        for copy, at in sorted(
            by_copy.items(),
            key=lambda item: (home.prefix.full(item[0].topic) in by_name, item[1].offset),
        ):
            name = by_id.get(at.topic_id) if at.topic_id else by_name.get(home.prefix.full(copy[0]))
            if name:
                positions[self._successor.spelt(copy._replace(topic=name))] = at
            else:
                lost.add(copy.topic)
        self._warnings += [
            f"the source of topic {topic} was deleted or recreated, so it gets no position:"
            " MirrorMaker 2 goes by its old one, if it has any"
            for topic in sorted(lost)
        ]
        return positions

    async def _write_syncs(self, positions: Positions) -> None:
        """Its old syncs would send groups back to the takeover until each partition has news."""
        records = [
            java.sync(tp, java.Sync(at.offset - 1, at.target_offset - 1))
            for tp, at in positions.items()
            if at.offset and at.target_offset
        ]
        for cluster, topic in await self._successor.sync_topics():
            try:
                await write_keyed(cluster, topic, records)
            except TailraceError as error:
                self._warnings.append(
                    f"MirrorMaker 2's checkpoints will be early for idle partitions: {error}"
                )

    async def _forget(self, by_copy: Positions) -> None:
        """A later start must take over anew, and count no offsets across MirrorMaker's work."""
        home, group = self._home, self._link.group
        try:
            await home.await_leaders([TopicPartition(offset_map.TOPIC, 0)])
            anchors = [
                key for key in await last_values(home, offset_map.TOPIC) if is_of_group(key, group)
            ]
            await write_keyed(home, offset_map.TOPIC, [(key, None) for key in anchors])
        except Fatal as error:
            self._warnings.append(f"take over again only under a new connector name: {error}")
        keys = [stored.position_key(group, copy) for copy in by_copy]
        await write_keyed(home, POSITIONS_TOPIC, [(key, None) for key in keys])
        # Deleting offsets takes a further right. One without Tailrace's metadata is no position.
        topics = await home.refresh(copy.topic for copy in by_copy)
        blank = {
            copy: Committed(at.target_offset, "")
            for copy, at in by_copy.items()
            if copy.topic in topics and home.knows(copy)
        }
        if not await self._offsets.advance(blank, lower=True):
            raise Conflict(
                f"Connector {self._settings.name} was resumed during the handback:"
                " do not start MirrorMaker 2, and hand it back again"
            )
