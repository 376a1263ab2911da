"""The ways in which a source's log is no longer the one that was read."""

from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import TopicPartition


class Truncated(Held):
    def __init__(self, tp: TopicPartition, topic_id: str, offset: int, end: int) -> None:
        effect = f"go on from offset {end}, though the copy keeps records that the source has lost"
        super().__init__(
            tp,
            f"{tp} was truncated: it was read up to offset {offset}, but diverges at {end}",
            way_out=WayOut.of(effect, "truncated", tp, topic_id, offset),
        )
        self.end = end


class Gap(Held):
    pass


def retention_gap(tp: TopicPartition, topic_id: str, offset: int, earliest: int) -> Gap:
    return Gap(
        tp,
        f"{tp} has lost offsets {offset} to {earliest - 1} to retention or deletion",
        "set tailrace.retention.gap=skip to pass this gap and every later one",
        WayOut.of("go on without those records", "gap", tp, topic_id, offset),
    )


def recreation(tp: TopicPartition, stored_id: str, current_id: str) -> Held | None:
    if not (stored_id and current_id) or stored_id == current_id:
        return None
    effect = "copy the new topic from its start, after the old one's records"
    return Held(
        tp,
        f"topic {tp.topic} was recreated, or is on another cluster: the position belongs to"
        f" topic id {stored_id}, not {current_id}",
        "a connector of a new name starts afresh",
        WayOut.of(effect, "recreated", tp, stored_id, current_id),
    )


def check_log(tp: TopicPartition, stored_id: str, current_id: str) -> None:
    if fault := recreation(tp, stored_id, current_id):
        raise fault
