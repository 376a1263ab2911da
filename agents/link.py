"""Which partitions a connector reads, and where its group keeps their positions."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from tailrace.agents.checks import Checks, Ends
from tailrace.config.clients import Client, connector_client
from tailrace.config.connector import INTERNAL_PREFIX, SinkSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.prefix import Prefix


@dataclass
class Discovered:
    #: The partition count of each source topic that is ready to be read.
    topics: dict[str, int] = field(default_factory=dict)
    #: Why some topics are not.
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Opening:
    source: Cluster
    home: Cluster
    positions: Mapping[TopicPartition, Position]
    #: The producer id of all that this shift writes, or None outside transactions.
    producer: int | None
    #: Holds a partition back for the rest of the shift.
    hold: Callable[[Held], None]


#: Takes the batches that must not be delivered out of a fetch. It may raise `Held`.
Screen = Callable[[RawBatch], Awaitable[RawBatch]]


class Link(ABC):
    source: Client
    #: The cluster of the connector's group: the source for a sink, and else the target.
    home: Client
    group: str
    #: Tasks that may share a group have the same strategy.
    strategy = "tailrace"
    #: Where a partition with no position starts: "earliest" or "latest".
    offset_reset: str
    #: Seconds between looks for new topics and partitions.
    refresh_interval: float
    session_timeout_ms: int
    heartbeat_interval_ms: int
    #: Set for a Kafka target: with a member's rank, its transactional id.
    transactional_prefix: str | None = None
    transactions_required = False
    transaction_timeout_ms = 0
    #: Whether all that it writes to a partition's copy comes from that partition.
    fills_copies_alone = False
    #: Whether a partition that is `Held` leaves the others running.
    holds_partitions = False
    #: If set, the job is told of lulls, with at least this many seconds between them.
    lull_pause: float | None = None
    #: The tokens of the ways out that have been approved.
    approvals: frozenset[str] = frozenset()

    @property
    def first_edge(self) -> Edge:
        return Edge.EARLIEST if self.offset_reset == "earliest" else Edge.STABLE

    @abstractmethod
    def selects(self, topic: str) -> bool: ...

    @abstractmethod
    async def discover(self, source: Cluster, home: Cluster) -> Discovered:
        """Find the topics to read, and make ready for them. Any task may do so, at any time."""

    def home_topic(self, topic: str) -> str:
        """The topic under which the group keeps a source topic's positions."""
        return topic

    def at_home(self, tp: TopicPartition) -> TopicPartition:
        return TopicPartition(self.home_topic(tp.topic), tp.partition)

    def checks(self, ends: Ends) -> Checks:
        return Checks(ends)

    async def first_positions(
        self, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
    ) -> Mapping[TopicPartition, Position | Held]:
        """For partitions with no position: where another tool has left them, or why they must
        not start. The rest start as `offset_reset` says."""
        return {}

    async def inherited_positions(
        self, offsets: Mapping[TopicPartition, int]
    ) -> Mapping[TopicPartition, Position]:
        """Called before a sink adopts offsets that another tool has committed for its group.
        Returns the positions that differ from them."""
        return {}

    def open_screen(self, opening: Opening) -> AbstractAsyncContextManager[Screen | None]:
        """Entered in each shift, after the positions are read and before any record is."""
        return nullcontext()


class SinkLink(Link):
    def __init__(self, settings: SinkSettings, worker: WorkerSettings) -> None:
        self._settings = settings
        self.source = self.home = connector_client("consumer", settings, worker)
        self.session_timeout_ms = settings.session_timeout_ms or worker.task_session_timeout_ms
        self.heartbeat_interval_ms = (
            settings.heartbeat_interval_ms or worker.task_heartbeat_interval_ms
        )
        self.group = settings.group
        self.approvals = frozenset(settings.resolved)
        self.offset_reset = settings.offset_reset or worker.offset_reset
        self.refresh_interval = (settings.metadata_max_age_ms or worker.metadata_max_age_ms) / 1000

    def selects(self, topic: str) -> bool:
        return self._settings.selects(topic)

    async def discover(self, source: Cluster, home: Cluster) -> Discovered:
        settings, found = self._settings, {}
        if settings.topic_patterns:
            allowed = partial(self._may_match, source.prefix)
            matched = await source.find(settings.topic_patterns, allowed)
            found = {name: topic for name, topic in matched.items() if not topic.internal}
        if listed := [*settings.topic_names, *filter(None, [settings.replayed_topic])]:
            # A topic that is both named and matched is read once, as it is named.
            named = set(map(source.prefix.full, listed))
            found = {name: t for name, t in found.items() if source.prefix.full(name) not in named}
            found |= await source.refresh(listed)
        return Discovered(
            {name: len(topic.leaders) for name, topic in found.items() if self.selects(name)},
            [f"topic {name} does not exist yet" for name in listed if name not in found],
        )

    def _may_match(self, prefix: Prefix, name: str) -> bool:
        """No pattern reaches Tailrace's topics or the sink's own, however it spells them."""
        side_topics = self._settings.side_topics(self._settings.name).values()
        is_written = any(prefix.full(topic.name) == prefix.full(name) for topic in side_topics)
        return not (is_written or INTERNAL_PREFIX in name)
