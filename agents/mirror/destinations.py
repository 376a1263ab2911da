"""The topics, other than a partition's copy, that a mirror's transforms send its records to."""

from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.saved import SourceLog, furthest, saved_positions
from tailrace.agents.mirror.settling import abort_command, own_hanging
from tailrace.agents.post import Post
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.pipeline_settings import MERGED
from tailrace.targets.kafka.topics import Copies
from tailrace.wire.topics import missing_rights


@dataclass(frozen=True)
class _CopiesAt(Copies):
    topic: str

    def _copy(self, name: str) -> str:
        return self.topic


class Destinations:
    """For one shift."""

    def __init__(
        self, post: Post, sources: Mapping[str, int], positions: Mapping[TopicPartition, Position]
    ) -> None:
        """`sources` has the partition count of every topic that the connector copies."""
        assert isinstance(post.link, MirrorLink)
        self._post = post
        self._link = post.link
        self._sources = sources
        self._positions = positions
        self._admitted: set[tuple[TopicPartition, TopicPartition]] = set()
        self._prepared: set[tuple[str, str]] = set()
        #: The connector's positions under all the names that its copies have had.
        self._stored: dict[TopicPartition, Position] = {}
        self._furthest: dict[SourceLog, tuple[TopicPartition, Position]] = {}

    async def admit(self, origin: TopicPartition, target: TopicPartition, first: int) -> None:
        """Raise `Held` unless records from offset `first` on may go to `target`."""
        if (origin, target) in self._admitted:
            return
        home = self._post.home
        if not self._stored:
            self._stored = await saved_positions(home, self._link.group)
            self._furthest = furthest(self._stored)
        self._refuse_repeat(origin, first)
        if (origin.topic, target.topic) not in self._prepared:
            await self._prepare(origin, target.topic)
            self._prepared.add((origin.topic, target.topic))
        if not home.leader(target):
            raise _held(origin, target.topic, home.why_offline(target))
        for hanging, *_ in (await own_hanging(self._link, home, [target])).values():
            # The next commit there would decide for its records too, and no position tells how.
            reason = (
                f"a transaction hangs at offset {hanging.first} of partition {target.partition}"
            )
            fix = abort_command(home, target, hanging.first)
            raise _held(origin, target.topic, f"{reason}, which may or may not have committed", fix)
        self._admitted.add((origin, target))

    def _refuse_repeat(self, origin: TopicPartition, first: int) -> None:
        """A renamed copy starts afresh, but what is routed elsewhere may be there already."""
        topic_id = self._positions[origin].topic_id
        tp, at = self._furthest.get((topic_id, origin.partition), (origin, Position(0)))
        if tp != self._link.at_home(origin) and at.offset > first:
            held = Held(
                origin,
                f"its records before offset {at.offset} were copied when its copy was"
                f" {tp.topic}, so the topics that the transforms send them to may have them",
                "restore the earlier transforms",
                WayOut.of("send them again", "rerouted", origin, topic_id, tp, at.offset),
            )
            if not held.is_approved(self._link.approvals):
                raise held

    async def _prepare(self, origin: TopicPartition, topic: str) -> None:
        source, home = self._post.source, self._post.home
        if source.id == home.id and self._link.selects(topic):
            raise _held(origin, topic, "the mirror would read it too", "add it to topics.exclude")
        if denied := await missing_rights(home, [topic], "Write"):
            raise _held(origin, topic, str(denied[topic]))
        existing = (await home.refresh([topic])).get(topic)
        if self._is_copy(topic, existing.id if existing else None):
            raise _held(
                origin,
                topic,
                "it is the copy of a topic, or was, and its offsets are translated",
                f"route them to a new topic, and name that in {MERGED} if topics are to share it",
            )
        count = self._sources[origin.topic]
        if existing and len(existing.leaders) >= count:
            return
        with self._link.open_copies() as own:
            copies = _CopiesAt(**vars(own), topic=topic)
            if failures := await (copies.grow if existing else copies.create)(
                {origin.topic: count}
            ):
                raise _held(origin, topic, str(failures[origin.topic]))
        await home.await_leaders([TopicPartition(topic, index) for index in range(count)])

    def _is_copy(self, topic: str, topic_id: str | None) -> bool:
        """Or was one: its old position would copy again what is routed there now."""
        full = self._post.home.prefix.full
        copies = [self._link.home_topic(name) for name in self._sources]
        copies += [tp.topic for tp, at in self._stored.items() if at.target_id == topic_id]
        return full(topic) in map(full, copies)


def _held(origin: TopicPartition, topic: str, reason: str, fix: str = "") -> Held:
    return Held(origin, f"the transforms send records to topic {topic}, but {reason}", fix)
