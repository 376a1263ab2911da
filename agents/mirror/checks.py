"""What a mirror checks of each partition and its copy, and the ways out that it takes."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from tailrace.agents.checks import Checks, Ends, Recall
from tailrace.agents.link import Link
from tailrace.agents.mirror.rewind import resume_point
from tailrace.agents.mirror.settling import abort_command, settle
from tailrace.agents.mirror.tails import overwritten, written_on
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.log_faults import recreation
from tailrace.wire.metadata import Topic
from tailrace.wire.rights import grant, lacking
from tailrace.wire.topics import describe_configs

#: How long a partition that has just been made may take to be known.
NEW_PARTITION_PATIENCE = 2.0
MIN_IN_SYNC = "min.insync.replicas"

logger = logging.getLogger(__name__)


class CopyChecks(Checks):
    def __init__(self, link: Link, ends: Ends) -> None:
        super().__init__(ends)
        self._link = link
        self._copies: Mapping[str, Topic] = {}
        self._min_in_sync: Mapping[str, int] = {}

    async def reachable(self, partitions: Collection[TopicPartition]) -> list[TopicPartition]:
        source, home, at_home = self._ends.source, self._ends.home, self._link.at_home
        awaited = [tp for tp in partitions if tp not in self._ends.were_held]
        async for _ in attempts(NEW_PARTITION_PATIENCE):
            self.sources = await source.refresh(tp.topic for tp in partitions)
            self._copies = await home.refresh((at_home(tp).topic for tp in partitions), rights=True)
            if all(source.leader(tp) and home.leader(at_home(tp)) for tp in awaited):
                break
        self._min_in_sync = await _min_in_sync(home, self._copies)
        reachable = []
        for tp in partitions:
            if held := self._obstacle(tp, at_home(tp)):
                self._ends.hold(held)
            else:
                reachable.append(tp)
        return reachable

    def _obstacle(self, tp: TopicPartition, copy: TopicPartition) -> Held | None:
        home = self._ends.home
        sides = (self._ends.source, tp, "source", "Read"), (home, copy, "target", "Write")
        for cluster, partition, side, right in sides:
            if not cluster.leader(partition):
                is_denied = partition.topic in cluster.denied
                fix = grant(cluster, right, "topic", partition.topic) if is_denied else ""
                return Held(tp, f"on the {side}, {cluster.why_offline(partition)}", fix)
        topic = self._copies[copy.topic]
        for right in lacking(topic.rights):
            cause = f"there is no right to {right} topic {copy.topic} on the target"
            return Held(tp, cause, grant(home, right, "topic", copy.topic))
        leader = topic.leaders[copy.partition]
        # A transaction that touches it could not end, and no later one could begin.
        if leader.in_sync < min(leader.replicas, self._min_in_sync.get(copy.topic, 1)):
            cause = f"on the target, {copy} has fewer replicas in sync than min.insync.replicas"
            return Held(tp, cause, "start the brokers that hold its replicas")
        return None

    async def tied_to_logs(
        self, positions: Mapping[TopicPartition, Position], recall: Recall
    ) -> dict[TopicPartition, Position]:
        at_home, home = self._link.at_home, self._ends.home
        copies = [*map(at_home, positions)]
        written = {
            at_home(tp): at
            for tp, at in positions.items()
            if at.target_offset and not self._is_recreated(at_home(tp), at)
        }
        stable = await list_offsets(home, copies, Edge.STABLE)
        ends = await list_offsets(home, copies, Edge.END)
        lost = {copy for copy, at in written.items() if ends[copy] < at.target_offset}
        unsettled = [copy for copy in copies if stable[copy] < ends[copy] and copy not in lost]
        blocked = await settle(self._link, home, unsettled, written)
        # A log loses records only when its leader changes. It may have grown again since.
        lasts = {
            copy: at.target_offset - 1
            for copy, at in written.items()
            if copy not in lost and at.target_epoch != self._epoch(copy)
        }
        blocked |= {copy for copy, last in lasts.items() if stable[copy] <= last}
        lost |= await overwritten(home, {c: at for c, at in lasts.items() if c not in blocked})
        # The marker of the last commit follows its records.
        grown = {
            copy: range(at.target_offset, stable[copy])
            for copy, at in written.items()
            if stable[copy] > at.target_offset + 1 and self._link.fills_copies_alone
        }
        ahead = await written_on(self._link, home, grown)
        behind = {tp: at for tp, at in positions.items() if at_home(tp) in ahead}
        if behind and (later := _later(await recall([*behind]), behind)):
            return await self.tied_to_logs({**positions, **later}, recall)
        tied = {}
        for tp, position in positions.items():
            copy = at_home(tp)
            try:
                if copy in blocked:
                    raise self._behind_transaction(tp, copy, stable[copy])
                if position.target_offset and self._is_recreated(copy, position):
                    position = await self._onto_new_copy(tp, copy, position)
                elif copy in lost:
                    position = await self._rewound(tp, copy, position)
                elif copy in ahead:
                    position = self._past_lost_commit(tp, copy, position)
                if held := recreation(tp, position.topic_id, self.sources[tp.topic].id):
                    self._pass(held)
                    position = await self._from_start(tp, position.after_break())
            except Held as held:
                self._ends.hold(held)
            else:
                tied[tp] = replace(
                    position,
                    topic_id=self.sources[tp.topic].id,
                    target_id=self._copies[copy.topic].id,
                    target_epoch=self._epoch(copy),
                )
        return tied

    def _epoch(self, copy: TopicPartition) -> int:
        """Its leader's, from before the log was checked."""
        return self._copies[copy.topic].leaders[copy.partition].epoch

    def _behind_transaction(self, tp: TopicPartition, copy: TopicPartition, first: int) -> Held:
        cause = f"on the target, {copy} waits for the transaction at its offset {first} to end"
        return Held(
            tp, cause, f"if it outlasts its timeout, {abort_command(self._ends.home, copy, first)}"
        )

    def _past_lost_commit(
        self, tp: TopicPartition, copy: TopicPartition, position: Position
    ) -> Position:
        cause = (
            f"on the target, {copy} has records of this mirror from offset {position.target_offset}"
            " on, which its position does not cover: Kafka has lost a commit of the group"
        )
        effect = f"go on from offset {position.offset}, which doubles those records"
        self._pass(Held(tp, cause, way_out=WayOut.of(effect, "ahead", tp, position.target_offset)))
        return replace(position, era=position.era + 1)

    def _pass(self, held: Held) -> None:
        """Raise it, unless its way out has been approved."""
        if not (held.way_out and held.is_approved(self._link.approvals)):
            raise held
        logger.warning("%s. It was approved to %s", held.cause, held.way_out.effect)

    def _is_recreated(self, copy: TopicPartition, position: Position) -> bool:
        return recreation(copy, position.target_id, self._copies[copy.topic].id) is not None

    async def _onto_new_copy(
        self, tp: TopicPartition, copy: TopicPartition, position: Position
    ) -> Position:
        ids = position.target_id, self._copies[copy.topic].id
        cause = (
            f"on the target, topic {copy.topic} was recreated, or is on another cluster: the"
            f" position belongs to topic id {ids[0]}, not {ids[1]}"
        )
        effect = "copy all that the source holds into it again"
        self._pass(Held(tp, cause, way_out=WayOut.of(effect, "new copy", tp, *ids)))
        return replace(await self._from_start(tp, position), target_offset=0)

    async def _from_start(self, tp: TopicPartition, position: Position) -> Position:
        start = (await list_offsets(self._ends.source, [tp], Edge.EARLIEST))[tp]
        return replace(position, offset=start, topic_id="", epoch=-1, era=position.era + 1)

    async def _rewound(
        self, tp: TopicPartition, copy: TopicPartition, position: Position
    ) -> Position:
        home = self._ends.home
        cause = (
            f"on the target, {copy} was truncated: it has lost records that were copied,"
            f" up to its offset {position.target_offset - 1}"
        )
        stable = (await list_offsets(home, [copy], Edge.STABLE))[copy]
        if stable < (await list_offsets(home, [copy], Edge.END))[copy]:
            fix = abort_command(self._ends.home, copy, stable)
            raise Held(tp, f"{cause}, and a transaction that was cut short is still open", fix)
        facts = "lost", tp, position.target_id, position.target_offset, position.era
        self._pass(Held(tp, cause, way_out=WayOut.of("copy those records again", *facts)))
        end = min(stable, position.target_offset)
        if point := await resume_point(home, self._link.group, copy, end):
            rewound = replace(position, offset=point[0], target_offset=point[1])
            return replace(rewound, epoch=-1, era=position.era + 1)
        return replace(await self._from_start(tp, position), target_offset=0)


def _later(
    recalled: Mapping[TopicPartition, Position], in_group: Mapping[TopicPartition, Position]
) -> dict[TopicPartition, Position]:
    """A commit that the group has lost may have left its positions in their topic.

    With no epoch, each is checked against the record that it ends at.
    """
    return {
        tp: replace(at, target_epoch=-1)
        for tp, at in recalled.items()
        if at.target_offset > in_group[tp].target_offset
        and (at.era, at.target_id) == (in_group[tp].era, in_group[tp].target_id)
    }


async def _min_in_sync(home: Cluster, topics: Mapping[str, Topic]) -> dict[str, int]:
    """Of the topics that lack a replica, as far as the mirror may read their configs."""
    short = [
        name
        for name, topic in topics.items()
        if any(leader.in_sync < leader.replicas for leader in topic.leaders.values())
    ]
    found, _ = await describe_configs(home, short, writable=False)
    return {name: int(own[MIN_IN_SYNC].value) for name, own in found.items() if MIN_IN_SYNC in own}
