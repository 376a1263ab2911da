"""Translating an offset of one partition, by its runs and its mirror's position."""

from collections.abc import Sequence

from tailrace.core.positions import Position
from tailrace.targets.kafka.anchors import SOURCE, TARGET, Anchors, Cut, by_logs, same_logs
from tailrace.targets.kafka.offset_map import Entry
from tailrace.targets.kafka.translation import AHEAD, EMPTY, UNMAPPED, Translation
from tailrace.targets.kafka.walks import Count, Tally


class Copy:
    """What one mirror has written to one partition."""

    def __init__(
        self, group: str, entries: Sequence[Entry], position: Position, earliest: int
    ) -> None:
        """`position` must have been read before the map. `earliest` is the target log's start."""
        self.group, self.position, self.earliest = group, position, earliest
        groups, logs = by_logs(entries), (position.topic_id, position.target_id)
        own = next((groups[each] for each in groups if same_logs(each, logs)), [])
        latest = Cut(position.era, position.offset, position.target_offset)
        self.anchors = Anchors([entries[index] for index in own], latest)
        self._follows_another_source = any(
            same_logs(each, ("", logs[1])) and not same_logs(each, logs) for each in groups
        )

    def to_target(self, offset: int, *, is_two_way: bool = False) -> Translation | Count:
        anchors, mirror, earliest = self.anchors, self.position, self.earliest
        doubt = AHEAD if offset > mirror.offset else None
        if offset >= mirror.offset:
            return Translation(mirror.target_offset, doubt)
        following = anchors.following(SOURCE, offset)
        _, end = self._start_of(following)
        if following == 0:
            if self._follows_another_source or (is_two_way and anchors.is_whole):
                return Translation(end, floor=0)
            count = Count(earliest, end, None, 0, 0, end, UNMAPPED)
        else:
            source, target, length, writer = self._run(following - 1)
            if (beyond := offset - source - length) < 0:
                return Translation(target + offset - source)
            count = Count(target + length, end, *writer, beyond, beyond)
        return count if max(count.at, earliest) < end else Translation(end)

    def to_source(self, offset: int, *, is_two_way: bool = False) -> Translation | Tally:
        anchors, mirror = self.anchors, self.position
        if mirror.offset and not (mirror.target_offset or is_two_way):
            # Transforms may have sent every record elsewhere.
            return Translation(0, EMPTY)
        if offset >= mirror.target_offset:
            return Translation(mirror.offset, floor=self._source_floor())
        following = anchors.following(TARGET, offset)
        limit, end = self._start_of(following)
        if following == 0:
            if is_two_way and anchors.is_whole:
                return Translation(limit, floor=0)
            return Translation(0, UNMAPPED if limit else None)
        source, target, length, writer = self._run(following - 1)
        if offset < target + length or source + length >= limit:
            return Translation(min(limit, source + min(length, offset - target)))
        return Tally(target + length, end, *writer, offset, source + length, limit, target + length)

    def before(self, end: int) -> tuple[int, int] | Tally | None:
        """The source and target offsets after the last record below `end`, where the log stops."""
        following = self.anchors.following(TARGET, end - 1)
        if following == 0:
            return None
        source, target, length, writer = self._run(following - 1)
        if end <= target + length:
            return source + end - target, end
        limit, _ = self._start_of(following)
        return Tally(target + length, end, *writer, end, source + length, limit, target + length)

    def surviving(self, offset: int, era: int) -> int:
        """How much of a source offset from an earlier era still means the same."""
        return min([offset, *(cut.source for cut in self.anchors.cuts if cut.era > era)])

    def _source_floor(self) -> int:
        mirror = self.position
        if not len(self.anchors):
            return mirror.offset if mirror.target_offset else 0
        source, target, length, _ = self._run(len(self.anchors) - 1)
        return min(mirror.offset, source + max(length, mirror.target_offset - target))

    def _run(self, index: int) -> tuple[int, int, int, tuple[int | None, int]]:
        """The last is its producer, and the sequence number that follows it."""
        source, target, length, sequence, entry = self.anchors.runs[index].tolist()
        producer = self.anchors.entries[entry].label.producer
        return source, target, length, (producer, sequence + length)

    def _start_of(self, index: int) -> tuple[int, int]:
        """The map may reach further than the position, which was read before it."""
        mirror = self.position
        if index == len(self.anchors):
            return mirror.offset, mirror.target_offset
        source, target, _, _ = self._run(index)
        return min(source, mirror.offset), min(target, mirror.target_offset)
