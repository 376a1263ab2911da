"""What mirrors declare on their target: which producers are theirs, and where their copies came
from. It lies in the positions topic, which every mirror may write."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import orjson

from tailrace.agents import stored
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.errors import Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Denied

T = TypeVar("T")


class Span(NamedTuple):
    """What a mirror wrote to a partition, from one offset up to the next span."""

    start: int
    source: str
    #: Whether its batches carry a declared producer id.
    is_marked: bool


class Route(NamedTuple):
    """One mirror's way into one partition. Topics are given as `log_id` names them."""

    source: str
    copy: str
    #: None yet, if the mirror waits to begin.
    spans: tuple[Span, ...] = ()
    #: Where the source's own copies came from, however indirectly.
    upstream: tuple[str, ...] = ()
    #: The mirror may not read the declarations on its source, and so copies every record.
    is_blind: bool = False
    #: It has seen a mirror in the other direction, now or earlier.
    is_two_way: bool = False


class Declarer(NamedTuple):
    group: str
    #: The id of the cluster that it copies from.
    cluster: str


def log_id(cluster: Cluster, topic: str) -> str:
    """A topic that is made anew has none of the old one's records, and so is another origin."""
    if topic not in cluster.topics:
        raise Transient(f"topic {topic} has just gone")
    return cluster.topics[topic].id or f"{cluster.id}/{topic}"


class Origins:
    """One cluster's declarations, as of the last `catch_up`."""

    def __init__(self, cluster: Cluster) -> None:
        self.producers: dict[int, Declarer] = {}
        #: Rises whenever something has been read.
        self.revision = 0
        self._cluster = cluster
        self._log = log.Tail(cluster, POSITIONS_TOPIC)
        self._reading = asyncio.Lock()
        self._routes: dict[TopicPartition, dict[str, Route | None]] = defaultdict(dict)
        #: What a newer release has added to each route.
        self._unknown: dict[tuple[str, TopicPartition], dict[str, object]] = {}
        self._positions: dict[TopicPartition, dict[str, bytes]] = defaultdict(dict)

    async def catch_up(self) -> None:
        """Raises `Denied` or `Held` if there is no right to."""
        async with self._reading:
            await self._log.catch_up(self._take, self._forget)
        if POSITIONS_TOPIC in self._cluster.denied:
            raise Denied(f"there is no right to read topic {POSITIONS_TOPIC}")

    def routes(self, tp: TopicPartition, its_log: str) -> dict[str, Route]:
        """By group."""
        return {
            group: route for group, route in _present(self._routes[tp]) if route.copy == its_log
        }

    def writers(self, tp: TopicPartition, its_log: str) -> dict[str, Position]:
        """The positions of the mirrors that have written to a partition, declared or not."""
        positions = {
            group: stored.position_from(stored.decode(f"the position of {tp}", value))
            for group, value in _present(self._positions[tp])
        }
        return {
            group: position
            for group, position in positions.items()
            if position.target_offset and position.target_id in (its_log, "")
        }

    async def declare(
        self, declarer: Declarer, producer: int | None, routes: Mapping[TopicPartition, Route]
    ) -> bool:
        """Write what is new, if anything is: outside transactions, to precede the records."""
        group, pairs = declarer.group, []
        if producer is not None and self.producers.get(producer) != declarer:
            key = orjson.dumps([group, "producer", producer])
            pairs.append((key, stored.encode(cluster=declarer.cluster)))
        for tp, route in routes.items():
            if self._routes[tp].get(group) != route:
                fields = route._asdict() | {"spans": [span._asdict() for span in route.spans]}
                fields |= self._unknown.get((group, tp), {})
                pairs.append((orjson.dumps([group, "route", *tp]), stored.encode(**fields)))
        if pairs:
            await log.write(self._cluster, POSITIONS_TOPIC, pairs)
            self._take(pairs)
        return bool(pairs)

    def _take(self, pairs: log.Pairs) -> None:
        for key, value in dict(pairs).items():
            match orjson.loads(key):
                case [group, "position", topic, partition]:
                    self._positions[TopicPartition(topic, partition)][group] = value
                case [group, "route", topic, partition]:
                    tp = TopicPartition(topic, partition)
                    self._routes[tp][group] = _route(tp, value) if value else None
                    self._unknown[group, tp] = stored.others(
                        orjson.loads(value or b"{}"), Route._fields
                    )
                case [group, "producer", producer] if value:
                    fields = stored.decode(f"the origin of producer {producer}", value)
                    self.producers[producer] = Declarer(group, fields["cluster"])
        self.revision += 1

    def _forget(self) -> None:
        self.revision += 1
        for known in (self.producers, self._routes, self._unknown, self._positions):
            known.clear()


def _present(values: Mapping[str, T | None]) -> list[tuple[str, T]]:
    # A copy, since another thread may be catching up.
    return [(group, value) for group, value in dict(values).items() if value]


def _route(tp: TopicPartition, value: bytes) -> Route:
    fields = stored.decode(f"the origin of {tp}", value)
    return Route(
        fields["source"],
        fields["copy"],
        tuple(Span(*map(span.get, Span._fields)) for span in fields["spans"]),
        tuple(fields["upstream"]),
        fields["is_blind"],
        fields["is_two_way"],
    )
