"""What moving a position does, and how that is told. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailrace.config.connector import ConnectorSettings
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.status import Json
from tailrace.targets.kafka.anchors import may_be_same

MAX_TOLD = 5


@dataclass(frozen=True)
class Change:
    origin: TopicPartition
    before: Position | None
    after: Position

    @classmethod
    def of(
        cls,
        origin: TopicPartition,
        before: Position | None,
        offset: int,
        ids: tuple[str, str],
        *,
        is_reset: bool,
    ) -> "Change":
        """`ids` are those that the source's topic and its copy, if any, have now."""
        old = before or Position(offset)
        is_same_copy = may_be_same(old.target_id, ids[1])
        is_same = is_same_copy and may_be_same(old.topic_id, ids[0])
        # A reset also gives up work that is half published, which may be what has failed.
        starts_anew = not is_same or (is_reset and offset < old.reach)
        new = old.rewound_to(offset) if starts_anew else old.moved_to(offset)
        if not may_be_same(old.topic_id, ids[0]):
            new = new.after_break()
        if not is_same_copy:
            new = replace(new, target_offset=0, target_epoch=-1)
        new = replace(new, topic_id=ids[0], target_id=ids[1] or old.target_id, is_reset=is_reset)
        return cls(origin, before, new)

    @property
    def _is_same_log(self) -> bool:
        return self.before is not None and may_be_same(self.before.topic_id, self.after.topic_id)

    @property
    def repeated(self) -> range:
        """The offsets that the target may have already, and is given again."""
        before, after = self.before, self.after
        if not (before and self._is_same_log and may_be_same(before.target_id, after.target_id)):
            return range(0)
        return range(after.offset, before.reach if after.era > before.era else 0)

    @property
    def skipped(self) -> range:
        if not (self.before and self._is_same_log):
            return range(0)
        return range(self.before.offset, self.after.offset)

    @property
    def opens_copy(self) -> bool:
        return bool(self.after.target_id) and not (self.before and self.before.target_id)

    def described(self) -> Json:
        return {
            **self.origin._asdict(),
            "from": self.before.offset if self.before and not self.before.is_reset else None,
            "to": self.after.offset,
            "repeats": len(self.repeated),
            "skips": len(self.skipped),
        }


def consequences(settings: ConnectorSettings, changes: Sequence[Change]) -> list[str]:
    """Sentences for the person who asked."""
    sentences = []
    if repeated := _spans([(change.origin, change.repeated) for change in changes]):
        sentences += [f"Read again: {repeated}.", settings.rewind_effect()]
        if getattr(settings, "dead_letter_topic", None):
            sentences.append("Dead letters among them are tried again, and their letters stay.")
    if skipped := _spans([(change.origin, change.skipped) for change in changes]):
        sentences.append(f"Skipped: {skipped}.")
    if any(change.before and change.before.pending != change.after.pending for change in changes):
        sentences.append("A write was left half done, and what it has stored stays.")
    if any(change.opens_copy for change in changes):
        sentences.append(
            "Where the mirror had no position of its own, it will not check whether MirrorMaker 2"
            " still runs, or what the copy holds already."
        )
    return sentences


def _spans(spans: list[tuple[TopicPartition, range]]) -> str:
    told = [f"offsets {span.start} to {span[-1]} of {tp}" for tp, span in spans if span]
    more = f", and some of {len(told) - MAX_TOLD} more partitions" * (len(told) > MAX_TOLD)
    return ", ".join(told[:MAX_TOLD]) + more
