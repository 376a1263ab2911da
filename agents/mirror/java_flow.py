"""Noticing that a dedicated MirrorMaker 2 copies in the other direction, under the same names."""

from contextlib import suppress

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.stored_by_java import read_positions
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.ranges import last_values


class JavaFlow:
    def __init__(self, settings: MirrorSettings, source: Cluster) -> None:
        #: Its last copied offsets, by partition of this mirror's target.
        self.positions: dict[TopicPartition, int] = {}
        self._source = source
        self._topic = f"mm2-offsets.{settings.target_alias}.internal"
        self._renaming = f"{settings.target_alias}{settings.separator}"
        self._ends: dict[TopicPartition, int] = {}

    async def catch_up(self) -> None:
        """Without the right to read its positions, there are none."""
        source, name = self._source, self._topic
        with suppress(Fatal):
            # Asking by name would put a refusal in the broker's log each time.
            if name not in source.topics or name not in (found := await source.refresh([name])):
                return
            partitions = [TopicPartition(name, index) for index in found[name].leaders]
            if (ends := await list_offsets(source, partitions, Edge.STABLE)) == self._ends:
                return
            places = await compute(read_positions, await last_values(source, name))
            self._ends = ends
            # Under its default policy, it has written to other topics.
            self.positions = {
                place.source: offset
                for place, offset in places.items()
                if self._renaming + place.source.topic not in source.topics
            }
