"""What is checked of partitions and their positions before a shift starts on them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace

from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.cluster import Cluster
from tailrace.wire.log_faults import check_log
from tailrace.wire.metadata import Topic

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
        for tp, position in positions.items():
            check_log(tp, position.topic_id, self.sources[tp.topic].id)
        return {tp: replace(at, topic_id=self.sources[tp.topic].id) for tp, at in positions.items()}
