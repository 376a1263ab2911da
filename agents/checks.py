"""What is checked of partitions and their positions before a shift starts on them."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace

from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.log_faults import recreation, retention_gap
from tailrace.wire.metadata import Topic

logger = logging.getLogger(__name__)

#: Reads the durable copies of some partitions' positions.
Recall = Callable[[list[TopicPartition]], Awaitable[Mapping[TopicPartition, Position]]]


@dataclass(frozen=True)
class Ends:
    """The two ends of a shift's work."""

    source: Cluster
    home: Cluster
    #: Holds a partition back for the rest of the shift, or raises.
    hold: Callable[[Held], None]
    #: The partitions that an earlier shift held.
    were_held: Collection[TopicPartition]
    #: The tokens of the ways out that have been approved.
    approvals: Collection[str] = ()


async def gaps_before(source: Cluster, positions: Mapping[TopicPartition, Position]) -> list[Held]:
    """Where the source has deleted records from these positions on."""
    starts = await list_offsets(source, [*filter(source.leader, positions)], Edge.EARLIEST)
    return [
        retention_gap(tp, at.topic_id, at.offset, starts[tp])
        for tp, at in positions.items()
        if at.offset < starts.get(tp, 0)
    ]


class Checks:
    """For a sink. Each method leaves out the partitions that it holds back."""

    def __init__(self, ends: Ends) -> None:
        self._ends = ends
        #: The source's topics, as `reachable` found them.
        self.sources: Mapping[str, Topic] = {}

    async def reachable(self, partitions: Collection[TopicPartition]) -> list[TopicPartition]:
        source = self._ends.source
        # A partition that is offline must not keep the others from starting.
        self.sources = await source.await_partitions(partitions, source.knows)
        return list(partitions)

    async def tied_to_logs(
        self, positions: Mapping[TopicPartition, Position], recall: Recall
    ) -> dict[TopicPartition, Position]:
        """The positions, checked against the logs that they speak of, and with their ids."""
        ids = {tp: self.sources[tp.topic].id for tp in positions}
        recreated = [*filter(None, (recreation(tp, positions[tp].topic_id, ids[tp]) for tp in ids))]
        if unapproved := [held for held in recreated if not held.is_approved(self._ends.approvals)]:
            unapproved[0].others = unapproved[1:]
            raise unapproved[0]
        tied = dict(positions)
        for held in recreated:
            logger.warning("%s. It was approved to read the new topic from its start", held.cause)
            tp = held.partition
            start = (await list_offsets(self._ends.source, [tp], Edge.EARLIEST))[tp]
            tied[tp] = tied[tp].rewound_to(start).after_break()
        return {tp: replace(at, topic_id=ids[tp]) for tp, at in tied.items()}
