"""Deciding which batches of a source partition are echoes: copies of the target's own records."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from tailrace.agents.mirror.origins import Declarer, Route, Span
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.batches import RawBatch

READ_RIGHT = f"Read on topic {POSITIONS_TOPIC} at its source"
_ANYWAY = "copy all the same, which is safe only if that flow has stopped for good"
_DOUBLING = "copy all the same, sending the target's own records back to it"


@dataclass(frozen=True)
class Evidence:
    """What a source partition's cluster tells of the mirrors that write to it."""

    tp: TopicPartition
    #: The `log_id` of this mirror's copy of it.
    copy: str
    routes: Mapping[str, Route]
    writers: Mapping[str, Position]
    #: MirrorMaker 2's position, if it has copied this mirror's copy to here.
    java_position: int | None = None

    @property
    def is_two_way(self) -> bool:
        declared = any(route.source == self.copy for route in self.routes.values())
        return declared or self.has_copies

    @property
    def has_copies(self) -> bool:
        """Whether a mirror has written records of `copy` here."""
        spans = (span for group in self.writers for span in self._spans(group))
        return any(span.source == self.copy for span in spans)

    @property
    def upstream(self) -> tuple[str, ...]:
        """Where the copies came from that pass the screen."""
        passing = [each for each in self.routes.values() if each.spans and each.source != self.copy]
        return tuple(sorted({log for each in passing for log in (each.source, *each.upstream)}))

    def is_reverse(self, group: str) -> bool:
        """Whether all that a mirror writes here from now on is an echo."""
        return any(span.source == self.copy for span in self._spans(group)[-1:])

    def covers(self, group: str, offset: int) -> bool:
        """Whether a mirror had committed an offset, and so declared all that bears on it."""
        return group in self.writers and offset < self.writers[group].target_offset

    def dangers(self, is_marking: bool) -> Iterator[Held]:
        """Why whatever this mirror writes might come back, or has been round already."""
        tp = self.tp
        for group, route in self.routes.items():
            name = _connector(group)
            if route.source != self.copy:
                if route.spans and self.copy in route.upstream:
                    cause = f"{name} brings the target's records to {tp} by way of a third cluster"
                    fix = "remove a flow so that no ring is left, or use DefaultReplicationPolicy"
                    yield Held(tp, cause, fix, WayOut.of(_DOUBLING, tp, group, "ring"))
            elif route.spans and route.is_blind:
                cause = f"{name} would copy the records of {tp} back, as it cannot tell them apart"
                fix = f"give that mirror {READ_RIGHT}, and restart it"
                yield Held(tp, cause, fix, WayOut.of(_ANYWAY, tp, group, "blind"))
            elif not is_marking:
                cause = f"{name} would copy the records of {tp} back, as no transaction marks them"
                fix = "give this mirror Write on its transactional ids, on Kafka 2.5 or later"
                yield Held(tp, cause, fix, WayOut.of(_ANYWAY, tp, group, "unmarked"))
        if self.java_position is not None and not any(end for *_, end in self._unmarked()):
            cause = f"MirrorMaker 2 has copied the target's records to {tp}, and does not mark them"
            fix = "stop it, and let Tailrace take over that flow too"
            yield Held(tp, cause, fix, WayOut.of(_DOUBLING, tp, self.java_position))

    def mixed_ranges(self, offset: int) -> Iterator[tuple[range, Held]]:
        """Where echoes that bear no mark lie among other records, for a reader at `offset`."""
        for group, start, so_far, end in self._unmarked():
            if end is not None and end <= offset:
                continue
            span, name = range(start, so_far if end is None else end), _connector(group)
            if end is None:
                cause = f"{name} copies the target's records to {self.tp} and does not mark them"
                fix = "upgrade it, or give it Write on its transactional ids"
            else:
                cause = (
                    f"below offset {end}, {self.tp} holds copies of the target's records that bear"
                    " no mark, from MirrorMaker 2, Tailrace 0.1 or a mirror without transactions"
                )
                fix = ""
            effect = f"leave out all that lies from offset {start} up to {span.stop}"
            yield span, Held(self.tp, cause, fix, WayOut.of(effect, self.tp, self.copy, span))

    def without_echoes(
        self, raw: RawBatch, declarers: Mapping[int, Declarer], left_out: Collection[range]
    ) -> RawBatch:
        """`declarers` has the declared ones among the batches' transactional producers."""
        bases = raw.headers["base"]
        is_echo = np.zeros(len(bases), np.bool_)
        for producer, declarer in declarers.items():
            if spans := self._spans(declarer.group):
                places = np.searchsorted([span.start for span in spans[1:]], bases, "right")
                is_from_copy = np.array([span.source == self.copy for span in spans])[places]
                is_echo |= is_from_copy & (raw.headers["producer"] == producer)
        for span in left_out:
            is_echo |= (bases >= span.start) & (bases < span.stop)
        return replace(raw, headers=raw.headers[~is_echo]) if is_echo.any() else raw

    def _spans(self, group: str) -> tuple[Span, ...]:
        if (route := self.routes.get(group)) and route.spans:
            return route.spans
        position = self.writers.get(group)
        return (Span(0, position.topic_id, False),) if position else ()

    def _unmarked(self) -> Iterator[tuple[str, int, int, int | None]]:
        """Each such span's group, start, how far it is written, and its end if it has one."""
        for group in {**self.routes, **self.writers}:
            spans = self._spans(group)
            so_far = self.writers[group].target_offset if group in self.writers else 0
            for span, following in zip_longest(spans, spans[1:]):
                if span.source == self.copy and not span.is_marked:
                    yield group, span.start, so_far, following.start if following else None


def continued(spans: tuple[Span, ...], span: Span) -> tuple[Span, ...]:
    """A mirror's spans, once it goes on with `span`."""
    if not spans and span.start:
        # Its position was left by a mirror that declared nothing.
        spans = (Span(0, span.source, False),)
    if spans and spans[-1][1:] == span[1:] and spans[-1].start <= span.start:
        return spans
    earlier = tuple(each for each in spans if each.start < span.start)
    return earlier if earlier and earlier[-1][1:] == span[1:] else (*earlier, span)


def blindness(tp: TopicPartition) -> Held:
    cause = f"{tp} gets records that its copy has already, as from a mirror in the other direction"
    return Held(tp, cause, f"give this mirror {READ_RIGHT}", WayOut.of(_DOUBLING, tp, "twin"))


def _connector(group: str) -> str:
    return f"the mirror {group.removeprefix('connect-')}"
