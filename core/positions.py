"""Where a connector stands in each source partition."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"topic {self.topic} partition {self.partition}"


@dataclass(frozen=True, slots=True)
class Pending:
    """Records up to `end` that an owner was about to publish, and may have published in part."""

    end: int
    #: What the job needs to publish the same thing again: JSON, best under 3,000 characters.
    detail: Mapping[str, Any] = field(default_factory=dict)
    #: Names the settings that shaped the output. The engine fills it in.
    rules: str = ""
    #: What a newer release stored in it, to be stored again.
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Position:
    #: The next offset to read. Everything before it is in the target.
    offset: int
    #: The id of the source topic, or "" on brokers that have no topic ids.
    topic_id: str = ""
    #: The leader epoch of the record before `offset`, or -1 if it is not known.
    epoch: int = -1
    pending: Pending | None = None
    #: For a Kafka target: the id of the topic written to, and the offset after the last write.
    target_id: str = ""
    target_offset: int = 0
    #: The epoch of the target's leader when that write was last known to be in its log.
    target_epoch: int = -1
    #: Rises at each rewind. That voids part of a mirror's offset map, and the offsets that
    #: Iceberg tables store.
    era: int = 0
    #: No dead letter of a record from `offset` on lies before this offset of the dead-letter topic.
    letters: int | None = None
    #: What the job stored with `offset`, to check its target by: JSON, under 3,500 characters.
    receipts: Mapping[str, Any] = field(default_factory=dict)
    #: It counts as no position: the next task moves it to where `auto.offset.reset` says.
    is_reset: bool = False
    #: What was delivered before a rewind, and may be in the target still, ends here.
    former_end: int = 0
    #: How often the source's log was recreated or truncated, and so gave offsets to new records.
    breaks: int = 0
    #: What a newer release stored in it, to be stored again.
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reach(self) -> int:
        """The target may hold records up to this offset."""
        return max(self.offset, self.pending.end if self.pending else 0)

    def rewound_to(self, offset: int) -> "Position":
        """All from `offset` on is delivered anew, whatever became of it before."""
        forgotten: dict[str, Any] = {"pending": None, "letters": None, "receipts": {}}
        anew = replace(self.succeeding(self), era=self.era + 1, **forgotten)
        return replace(anew, offset=offset, epoch=-1, is_reset=False)

    def succeeding(self, earlier: "Position") -> "Position":
        """With what must outlast an offset set by hand: an earlier era would skip records."""
        former_end = max(earlier.former_end, earlier.reach)
        kept = replace(self, era=earlier.era, breaks=earlier.breaks, unknown=earlier.unknown)
        return replace(kept, former_end=former_end)

    def after_break(self) -> "Position":
        return replace(self, breaks=self.breaks + 1)

    def moved_to(self, offset: int) -> "Position":
        """Half-published work that lies further on is still finished, so none of it is doubled."""
        if offset < self.offset:
            return self.rewound_to(offset)
        epoch = self.epoch if offset == self.offset else -1
        pending = self.pending if self.reach > offset else None
        return replace(self, offset=offset, epoch=epoch, pending=pending, is_reset=False)
