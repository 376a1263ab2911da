"""What MirrorMaker 2 has left on the clusters, and whether it still runs."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.config.clients import worker_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import stored_by_java as java
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.stored_by_java import Place, Sync
from tailrace.wire.cluster import Cluster
from tailrace.wire.connect_group import connect_groups, members_of
from tailrace.wire.ranges import last_values, last_writes

STRIMZI_GROUP = "mirrormaker2-cluster"
#: MirrorMaker writes a sync for every 100 records, and only the last of a partition is needed.
SYNCS_REACH = 2_000_000


@dataclass
class Store:
    """A topic that may hold MirrorMaker's positions."""

    cluster: Cluster
    topic: str
    #: Whether a key names it. Else it is a guess.
    is_named: bool
    exists: bool = False
    refusal: str | None = None
    #: The last copied offsets of this flow, the weakest connector name first.
    positions: dict[Place, int] = field(default_factory=dict)


class Running(NamedTuple):
    group: str
    members: list[str]


class Predecessor:
    def __init__(
        self,
        settings: MirrorSettings,
        worker: WorkerSettings,
        source: Cluster,
        home: Cluster,
        stack: ExitStack,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._source = source
        self._home = home
        self._workers = stack.enter_context(
            Cluster(worker_client(worker), f"connector-adminclient-{settings.name}")
        )
        alias, dedicated = settings.source_alias, java.DEDICATED_NAME
        guesses = [settings.name, dedicated, f"{alias}->{settings.target_alias}.{dedicated}"]
        #: The names under which it may have stored positions, the likeliest first.
        self.names = [settings.java_name] if settings.java_name else guesses
        self.dedicated_topic = f"mm2-offsets.{alias}.internal"
        # A connector's own topic is where its producer writes, and so on the target.
        named = [(home, settings.offsets_topic), (self._workers, worker.offsets_topic)]
        guessed = [(home, self.dedicated_topic), (home, f"{STRIMZI_GROUP}-offsets")]
        #: The strongest first.
        self.stores = [
            Store(cluster, topic, (cluster, topic) in named)
            for cluster, topic in dict.fromkeys([*named, *guessed])
            if topic
        ]
        #: When it last stored each position, as of `load`.
        self.stored_at: dict[TopicPartition, int] = {}

    async def load(self) -> dict[TopicPartition, int]:
        """The last copied offset of each partition of the source that has one."""
        for store in self.stores:
            try:
                store.exists = bool(await store.cluster.refresh([store.topic]))
                writes = await last_writes(store.cluster, store.topic) if store.exists else {}
            except Fatal as error:
                store.refusal = str(error)
            else:
                store.positions = await compute(self._take, writes)
            if store.topic in store.cluster.denied:
                store.refusal = f"there is no right to describe topic {store.topic}"
        given = self._settings.java_offsets
        layers = [store.positions for store in reversed(self.stores)]
        layers.append(await compute(java.read_api_reply, given) if given else {})
        return {
            place.source: offset
            for layer in layers
            for place, offset in layer.items()
            if place.alias == self._settings.source_alias
        }

    def _take(self, writes: dict[bytes, tuple[bytes, int]]) -> dict[Place, int]:
        """The positions of this flow, the weakest connector name first."""
        found = {}
        for key, (value, moment) in writes.items():
            for place, offset in java.read_positions({key: value}).items():
                if place.connector in self.names and place.alias == self._settings.source_alias:
                    found[place] = offset
                    self.stored_at[place.source] = max(moment, self.stored_at.get(place.source, 0))
        return dict(sorted(found.items(), key=lambda item: -self.names.index(item[0].connector)))

    @property
    def has_run(self) -> bool:
        """Whether the stores show that it has run this flow, or was set up to."""
        own = (self.dedicated_topic, self._settings.offsets_topic)
        return self._settings.java_offsets is not None or any(
            store.positions or (store.exists and store.topic in own) for store in self.stores
        )

    def spelt(self, tp: TopicPartition) -> TopicPartition:
        """A source partition as MirrorMaker names it."""
        return tp._replace(topic=self._source.prefix.full(tp.topic))

    async def sync_topics(self) -> list[tuple[Cluster, str]]:
        """Those of the possible topics of offset syncs that exist and may be described."""
        settings, found = self._settings, []
        sides = (self._source, settings.target_alias), (self._home, settings.source_alias)
        for cluster, alias in sides:
            for separator in {settings.separator, "."}:
                topic = separator.join(("mm2-offset-syncs", alias, "internal"))
                try:
                    found += [(cluster, name) for name in await cluster.refresh([topic])]
                except Fatal:
                    continue
        return found

    async def syncs(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Sync]:
        """The last sync of each. They are hints, which the logs must confirm."""
        keys = {java.sync_key(self.spelt(tp)): tp for tp in partitions}
        found: dict[TopicPartition, Sync] = {}
        for cluster, topic in await self.sync_topics() if keys else ():
            try:
                values = await last_values(cluster, topic, SYNCS_REACH)
            except Fatal:
                continue
            for key in keys.keys() & values.keys():
                if sync := java.read_sync(values[key]):
                    found[keys[key]] = max(sync, found.get(keys[key], sync))
        return found

    async def running(self) -> Running | None:
        """A dedicated node counts as long as it is in its group. A distributed worker may stay
        for other connectors, and counts only with a task of this one."""
        dedicated = f"{self._settings.source_alias}-mm2"
        likely = [(self._home, dedicated), (self._home, STRIMZI_GROUP)]
        if self._worker.connect_group:
            likely.append((self._workers, self._worker.connect_group))
        listed = [(self._home, name) for name in sorted(await connect_groups(self._home))]
        for cluster, group in dict.fromkeys([*likely, *listed]):
            members = [each for each in await members_of(cluster, group) if each.is_connect]
            if (cluster, group) not in likely:
                # Any Connect cluster may be rebalancing, and then shows no tasks.
                members = [each for each in members if each.work is not None]
            # The dedicated nodes of every other source have a connector of the same name.
            names = set(self.names) - ({java.DEDICATED_NAME} if group.endswith("-mm2") else set())
            if ids := [m.id for m in members if group == dedicated or m.may_run(names)]:
                return Running(group, sorted(ids))
        return None
