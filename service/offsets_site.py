"""A connector's partitions, logs and positions, seen from outside its tasks. It only reads."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from tailrace.agents.link import Link
from tailrace.agents.mirror.standing import Standing
from tailrace.agents.mirror.survey import survey
from tailrace.agents.plan import Plan
from tailrace.core.errors import Fatal, Fenced, InvalidConfig, Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.connectors import Conflict, TimedOut
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster

PLACES = "earliest, latest, an offset, or a time with its zone such as 2026-01-31T12:00:00Z"


@dataclass(frozen=True)
class Time:
    ms: int


#: A place in a log. A number is an offset.
Place = Edge | Time | int


def whole_number(field: str, value: object, least: int = 0, most: int = 2**63 - 2) -> int:
    """It may be given as text, which is how `parse_json` leaves numbers."""
    is_number = isinstance(value, str | int) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", str(value))
    if is_number and least <= (number := int(str(value))) <= most:
        return number
    raise InvalidConfig({field: f"must be a whole number from {least} to {most}"})


def parse_place(field: str, value: object, others: str = "") -> Place:
    text = value.strip().upper() if isinstance(value, str) else ""
    if text in ("EARLIEST", "LATEST"):
        return Edge.EARLIEST if text == "EARLIEST" else Edge.STABLE
    if text.isdecimal():
        return whole_number(field, text)
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            # Kafka gives negative times other meanings.
            return Time(max(0, round(time.timestamp() * 1000)))
    raise InvalidConfig({field: f"must be {others}{PLACES}"})


@dataclass(frozen=True)
class Scope:
    """Some of a connector's partitions. By default, all."""

    topic: str | None = None
    partition: int | None = None

    @classmethod
    def parse(cls, topic: object, partition: object) -> Self:
        if not (topic is None or isinstance(topic, str)):
            raise InvalidConfig({"topic": "must be text"})
        if partition is None:
            return cls(topic and topic.strip())
        if topic is None:
            raise InvalidConfig({"partition": "needs a topic"})
        return cls(topic.strip(), whole_number("partition", partition, most=2**31 - 1))


class Site:
    def __init__(self, plan: Plan, link: Link, stack: ExitStack) -> None:
        self.plan, self.link = plan, link
        self.is_mirror = isinstance(plan.settings, MirrorSettings)
        client_id = f"connector-adminclient-{plan.settings.name}"
        self.source = self.home = stack.enter_context(Cluster(link.source, client_id))
        if link.transactional_prefix:
            self.home = stack.enter_context(Cluster(link.home, client_id))
        #: The partition count of each topic that the connector reads.
        self.topics: dict[str, int] = {}

    async def look(self) -> None:
        """A mirror's own search would create topics. Replayed dead letters are left out."""
        settings, source = self.plan.settings, self.source
        if self.is_mirror:
            found = await survey(settings, self.link.selects, source, self.home)
            self.topics = {name: len(found.sources[name].leaders) for name in found.copies}
        else:
            self.topics = (await self.link.discover(source, self.home)).topics
            self.topics.pop(getattr(settings, "replayed_topic", ""), None)

    def partitions(self, scope: Scope | None = None) -> list[TopicPartition]:
        """Raises `InvalidConfig` if the scope names what the connector does not read."""
        if scope is None or scope.topic is None:
            counts = sorted(self.topics.items())
            return [TopicPartition(name, i) for name, count in counts for i in range(count)]
        name, full = scope.topic, self.source.prefix.full
        if name not in self.topics:
            name = next((each for each in self.topics if full(each) == full(name)), "")
        if not name:
            raise InvalidConfig({"topic": f"the connector reads no topic {scope.topic!r:.300}"})
        if scope.partition is None:
            return [TopicPartition(name, index) for index in range(self.topics[name])]
        if scope.partition >= self.topics[name]:
            raise InvalidConfig({"partition": f"topic {name} has no partition {scope.partition}"})
        return [TopicPartition(name, scope.partition)]

    async def positions(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        """Those that exist, from where a task would take them."""
        plan, positions = self.plan, {}
        standing = Standing(plan.settings, plan.worker, self.link, self.source, self.home)
        known = await standing.read(partitions, hurries=False) if partitions else {}
        for tp, found in known.items():
            if isinstance(found, str):
                raise Transient(f"{tp}: {found}")
            positions[tp] = found
        return positions

    async def offsets_at(
        self, partitions: Collection[TopicPartition], place: Place
    ) -> dict[TopicPartition, int]:
        """A time after a partition's last record stands for its end."""
        if isinstance(place, int):
            return dict.fromkeys(partitions, place)
        if isinstance(place, Edge):
            return await list_offsets(self.source, partitions, place)
        # First, so that a record that comes between the two looks is not passed over.
        ends = await list_offsets(self.source, partitions, Edge.STABLE)
        found = await list_offsets(self.source, partitions, place.ms)
        return {tp: ends[tp] if offset < 0 else offset for tp, offset in found.items()}


@asynccontextmanager
async def visit(plan: Plan, seconds: float, if_late: str = "") -> AsyncIterator[Site]:
    async with answering(plan, seconds, if_late):
        link = await asyncio.to_thread(plan.connector.link, plan.settings, plan.worker)
        with ExitStack() as stack:
            site = Site(plan, link, stack)
            await site.look()
            yield site


@asynccontextmanager
async def answering(plan: Plan, seconds: float, if_late: str = "") -> AsyncIterator[None]:
    """What fails inside becomes a refusal that shows no secret."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimedOut(f"Request timed out after {seconds:.0f} seconds{if_late}") from None
    except (Transient, Fenced) as error:
        raise Transient(plan.resolution.hide("", str(error))) from None
    except Fatal as error:
        raise Conflict(plan.resolution.hide("", str(error))) from None
