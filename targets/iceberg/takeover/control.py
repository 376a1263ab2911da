"""What the Java sink's control topic holds that its coordinator has not dealt with."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.core.errors import Transient
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.takeover.events import Written, decode
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.columns import to_records
from tailrace.wire.connect_group import members_of
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.ranges import read_ranges

SUMMARY_PREFIX = "kafka.connect.offsets."

#: Offsets of the control topic, by partition.
Marks = Mapping[int, int]


class Event(NamedTuple):
    partition: int
    offset: int
    timestamp_ms: int
    written: Written


@dataclass
class Backlog:
    #: How far the coordinator had committed every table.
    done: Marks
    #: Both are empty if the topic does not exist.
    starts: Marks = field(default_factory=dict)
    ends: Marks = field(default_factory=dict)
    #: Whether the group has a record of any kind from `done` on.
    has_records: bool = False
    events: list[Event] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Whether the topic is known to have all that the coordinator had yet to deal with."""
        gaps = (start > self.done.get(index, 0) for index, start in self.starts.items())
        return bool(self.done) and not any(gaps)


class ControlTopic:
    """One Java sink's share of it. Its records and summaries spell both names in full."""

    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self.topic, self.group = cluster.prefix.full(topic), cluster.prefix.full(group)
        self.coordinator = f"{self.group}-coord"
        #: Under this key, a snapshot's summary has the `Marks` below which its table lacks nothing.
        self.key = f"{SUMMARY_PREFIX}{self.topic}.{self.group}"
        self._cluster = cluster

    async def backlog(self) -> Backlog:
        """Raises `Transient` while the Java sink may still add to it, or commit it."""
        cluster = self._cluster
        if await members_of(cluster, self.coordinator):
            raise self._still_running()
        topic = (await cluster.refresh([self.topic])).get(self.topic)
        if topic is None:
            return Backlog({})
        partitions = [TopicPartition(self.topic, index) for index in topic.leaders]
        with closing(GroupOffsets(cluster, self.coordinator)) as offsets:
            done = {tp: at.offset for tp, at in (await offsets.read(partitions)).items()}
        ends = await self._settled_ends(partitions)
        starts = await list_offsets(cluster, partitions, Edge.EARLIEST)
        backlog = Backlog(_by_index(done), _by_index(starts), _by_index(ends))
        ranges = {tp: range(max(starts[tp], done.get(tp, 0)), ends[tp]) for tp in partitions}
        await read_ranges(cluster, ranges, lambda raw: self._take(raw, backlog))
        return backlog

    async def is_shorter_than(self, marks: Marks) -> bool:
        """Asked after the marks were read, as another task may just have raised them."""
        known = self._cluster.topics[self.topic].leaders
        partitions = [TopicPartition(self.topic, index) for index in marks if index in known]
        ends = _by_index(await list_offsets(self._cluster, partitions, Edge.END))
        return any(mark > ends.get(index, 0) for index, mark in marks.items())

    async def close_backlog(self, backlog: Backlog) -> None:
        """Move the coordinator past it, so that it is never looked at again."""
        ends = {TopicPartition(self.topic, at): Committed(n, "") for at, n in backlog.ends.items()}
        with closing(GroupOffsets(self._cluster, self.coordinator)) as offsets:
            if not await offsets.advance(ends):
                raise self._still_running()

    def _still_running(self) -> Transient:
        return Transient(
            f"the Java sink's coordinator is still in group {self.coordinator}: waiting for it to"
            " stop. One that was killed is dropped after its session timeout"
        )

    async def _settled_ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        ends = await list_offsets(self._cluster, partitions, Edge.END)
        async for _ in attempts():
            stable = await list_offsets(self._cluster, partitions, Edge.STABLE)
            if not (unsettled := [tp for tp in partitions if stable[tp] < ends[tp]]):
                return ends
        raise Transient(
            f"a transaction is open in the Java sink's control {unsettled[0]}: waiting for it to"
            " end. If that takes minutes, see kafka-transactions.sh find-hanging"
        )

    def _take(self, raw: RawBatch, backlog: Backlog) -> bool:
        name = self.group.encode()
        for records in to_records(raw, ("value",)):
            places = zip(records.offsets.tolist(), records.timestamps.tolist(), strict=True)
            for (offset, time), value in zip(places, records.value.to_pylist(), strict=True):
                if name not in (value or b""):
                    continue
                try:
                    group, written = decode(value)
                except ValueError as error:
                    backlog.unreadable.append(f"offset {offset} of {raw.origin} ({error})")
                    continue
                backlog.has_records |= group == self.group
                if group == self.group and written:
                    backlog.events.append(Event(raw.origin.partition, offset, time, written))
        return True


def _by_index(offsets: Mapping[TopicPartition, int]) -> Marks:
    return {tp.partition: offset for tp, offset in offsets.items()}
