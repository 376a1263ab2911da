"""The records that `tailrace skip` has approved as dead letters, for one shift of a sink."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

import numpy as np

from tailrace.agents.failures import Failure
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import SideTopic
from tailrace.core.holds import Held, Unwritable, WayOut, lettered_places
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records

WITHHELD = "the target could not take it, and it was skipped by hand"


class Skips:
    """An approved record becomes a letter only if it fails again.

    The exception is one that the job cannot reject, as it fails long after it was handed over. That
    is withheld from the job.
    """

    def __init__(self, settings: SinkSettings, positions: Mapping[TopicPartition, Position]):
        """`positions` may be kept up to date: a job can raise their eras."""
        self._settings = settings
        self._positions = positions
        self._tokens = frozenset(settings.resolved)
        self._offsets: dict[int, list[int]] = defaultdict(list)
        for partition, offset in sorted(lettered_places(self._tokens)):
            self._offsets[partition].append(offset)
        #: The approved offsets that no position has passed.
        self._ahead = {
            tp: ahead for tp, at in positions.items() if (ahead := self._approved_from(tp, at))
        }

    def side_topics(self) -> dict[str, SideTopic]:
        """Only a task with a record to set aside needs the default topic, and the rights to it."""
        settings = self._settings
        letters = {"letters": settings.letter_topic} if self._ahead else {}
        return letters | settings.side_topics(settings.name)

    def any_within(self, tp: TopicPartition, start: int, end: int) -> bool:
        return any(start <= offset < end for offset in self._ahead.get(tp, ()))

    def covers(self, tp: TopicPartition, offset: int) -> bool:
        return offset in self._ahead.get(tp, ())

    def unapproved(self, tp: TopicPartition, failure: Failure) -> Failure:
        """From its first record that is not approved."""
        approved = takewhile(lambda offset: self.covers(tp, int(offset)), failure.offsets)
        return failure[len([*approved]) :]

    def stuck(self, tp: TopicPartition, offset: int, cause: str) -> Held:
        return Held(tp, cause, way_out=self._way_out("rejected", tp, offset), offset=offset)

    def unwritable(self, error: Unwritable) -> Held | None:
        """None if the record cannot have come from this task's partitions."""
        tp, offset = error.partition, error.offset
        if tp in self._positions and offset >= self._positions[tp].offset:
            way_out = self._way_out("withheld", tp, offset)
        elif self._settings.replayed_topic:
            way_out = self._way_out_of_replay(tp, offset)
        else:
            return None
        return Held(tp, str(error), way_out=way_out, offset=offset)

    def withheld(self, records: Records, class_name: str) -> Failure | None:
        """The records of a batch, as it was fetched, that the job must not see."""
        tp = records.origin
        offsets = [
            offset
            for offset in self._ahead.get(tp, ())
            if self._way_out("withheld", tp, offset).token in self._tokens
            and offset in records.offsets
        ]
        if self._offsets and records.places is not None:
            offsets = sorted({*offsets, *self._withheld_letters(records)})
        if not offsets:
            return None
        return Failure(np.array(offsets), [WITHHELD] * len(offsets), "TASK_PUT", class_name)

    def _withheld_letters(self, records: Records) -> list[int]:
        """A job names a replayed record by its first place."""
        places = records.shown_places()
        approved = [offset for offsets in self._offsets.values() for offset in offsets]
        found = []
        for row in np.flatnonzero(np.isin(places.field("offset"), approved)).tolist():
            topic, partition, offset = places[row].as_py().values()
            way_out = self._way_out_of_replay(TopicPartition(topic, partition), offset)
            if way_out.token in self._tokens:
                found.append(int(records.offsets[row]))
        return found

    def _approved_from(self, tp: TopicPartition, position: Position) -> set[int]:
        return {
            offset
            for offset in self._offsets.get(tp.partition, ())
            for kind in ("rejected", "withheld")
            if offset >= position.offset and self._way_out(kind, tp, offset).token in self._tokens
        }

    def _way_out(self, kind: str, tp: TopicPartition, offset: int) -> WayOut:
        at = self._positions[tp]
        return WayOut.as_letter(tp, offset, kind, at.topic_id, at.era)

    def _way_out_of_replay(self, tp: TopicPartition, offset: int) -> WayOut:
        return WayOut.as_letter(tp, offset, "replayed", str(self._settings.replay))
