"""Giving a connector its positions back.

What Kafka still holds is newer than the file, and stands. A position that only the file has is
squared with the target. It goes to the topic of positions, where tasks look if the group has none.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import orjson

from tailrace.agents import stored
from tailrace.agents.plan import Plan
from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.export_format import Item, Progress
from tailrace.service.export_positions import (
    POSITION,
    Homes,
    Kept,
    Notes,
    position_note,
    read_position,
)
from tailrace.service.offsets_site import Site, answering, visit
from tailrace.service.rebuild_archive import square_with_bucket
from tailrace.service.rebuild_mirror import square_with_copies
from tailrace.service.rebuild_verdicts import Verdict, Verdicts
from tailrace.service.status import Json
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.anchors import may_be_same
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.wire.admin import Edge

READ_SECONDS, SEARCH_SECONDS = 60.0, 900.0
NO_RECORD = "the target keeps no record of how far it has come"


@dataclass
class Recovery:
    #: How many positions Kafka still had, came from the file, and were found from the target.
    survived: int = 0
    from_file: int = 0
    from_target: int = 0
    #: What going on would do, for each partition where that is not exactly once.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def described(self) -> Json:
        counts = {name: getattr(self, name) for name in ("survived", "from_file", "from_target")}
        return {"positions": counts, "doubts": self.doubts, "notes": self.notes}


async def recover(
    homes: Homes, plan: Plan, item: Item, *, may_repeat: bool, dry_run: bool
) -> Recovery:
    """Without `may_repeat`, no position is stored if any is in doubt."""
    progress = item.progress or Progress()
    saved = {tuple(note.key): note.value for note in progress.notes}
    async with answering(plan, READ_SECONDS):
        _require_readable(saved)
        if not (kept := await homes.kept(plan)):
            return Recovery()
        lost = {key: value for key, value in saved.items() if key not in kept.notes}
        # A topic that never had the connector's positions cannot have lost them.
        is_intact = _is_same(kept.topic, progress, kept) and not lost
        if kept.link and not dry_run:
            uncopied = {key: at for key, at in kept.in_group.items() if key not in kept.in_topic}
            others = {key: value for key, value in lost.items() if key[0] != POSITION}
            await kept.add(others | ({} if is_intact else uncopied))
    survived = [key for key in kept.notes if key[0] == POSITION or not kept.link]
    recovery = Recovery(survived=len(survived))
    if is_intact:
        return recovery
    if kept.link:
        async with visit(plan, SEARCH_SECONDS) as site:
            lost = await _squared(site, kept, saved, progress, recovery, dry_run=dry_run)
    elif lost or not survived:
        recovery.from_file = len(lost)
        recovery.doubts = [
            f"file {key[0]}: what was published from byte {mark.get('position', 0)} on is"
            " published again"
            for key, mark in (lost or {(plan.settings.file,): {}}).items()
        ]
    if not dry_run and (may_repeat or not recovery.doubts):
        async with answering(plan, READ_SECONDS):
            await kept.add(lost)
    return recovery


def _require_readable(saved: Notes) -> None:
    for key, value in saved.items():
        try:
            stored.decode("a saved position", orjson.dumps(value))
            if key[0] == POSITION and not _is_position(key[1:], stored.position_from(value)):
                raise TypeError
        except (TypeError, KeyError):
            raise Fatal(f"the saved position {[*key]!r:.300} is malformed") from None


def _is_position(place: tuple[str | int, ...], at: Position) -> bool:
    numbers = at.offset, at.target_offset, at.era, at.reach
    is_counted = all(type(number) is int and 0 <= number < 2**63 for number in numbers)
    return [*map(type, place)] == [str, int] and is_counted


def _is_same(topic: str, progress: Progress, kept: Kept) -> bool:
    return bool(then := progress.topics.get(topic)) and then == kept.topic_ids.get(topic)


async def _squared(
    site: Site, kept: Kept, saved: Notes, progress: Progress, recovery: Recovery, *, dry_run: bool
) -> Notes:
    """The notes to store. A partition that the file lacks may have been read since, too."""
    if replayed := getattr(site.plan.settings, "replayed_topic", None):
        found = await site.source.refresh([replayed])
        site.topics |= {name: len(topic.leaders) for name, topic in found.items()}
    ours, theirs = _by_place(site, kept.notes), _by_place(site, saved)
    homes = {tp: site.link.at_home(tp) for tp in site.partitions()}
    places = {tp: (site.home.prefix.full(at.topic), at.partition) for tp, at in homes.items()}
    lacking = [tp for tp in homes if places[tp] not in ours]
    # A task stores a position before it reads, and positions are lost together.
    is_all_lost = not theirs.keys() <= ours.keys() if theirs else not (ours or _starts_safely(site))
    unsaved = [tp for tp in lacking if places[tp] not in theirs] if is_all_lost else []
    starts = await site.offsets_at(unsaved, Edge.EARLIEST)
    stale = {tp: theirs[places[tp]][1] for tp in lacking if places[tp] in theirs}
    stale |= {tp: Position(start, is_reset=True) for tp, start in starts.items()}
    ends = await site.offsets_at(stale, Edge.END)
    is_two_way = any(key[0] == "route" and note.get("is_two_way") for key, note in saved.items())
    maps = not dry_run and not _is_same(offset_map.TOPIC, progress, kept)
    with_copies = partial(square_with_copies, is_two_way=is_two_way, maps=maps)
    verdicts = await _verdicts(site, stale, ends, with_copies)

    # Of topics that it does not read now, but may again.
    unread = theirs.keys() - ours.keys() - set(places.values())
    notes = {theirs[place][0]: position_note(theirs[place][1]) for place in unread}
    for tp, (position, doubt) in sorted(verdicts.items()):
        if doubt:
            span = f"offsets {position.offset} to {ends[tp] - 1}"
            recovery.doubts.append(f"{tp}: {span} may be delivered twice, as {doubt}")
        elif position == stale[tp] and tp in starts:
            continue
        recovery.from_target += position.offset != stale[tp].offset
        recovery.from_file += position.offset == stale[tp].offset
        notes[POSITION, *homes[tp]] = position_note(position)
    return notes


def _by_place(
    site: Site, notes: Notes
) -> dict[tuple[str, int], tuple[tuple[str | int, ...], Position]]:
    """Each position with its key, by its topic's full name and its partition."""
    homes = {key: TopicPartition(str(key[1]), int(key[2])) for key in notes if key[0] == POSITION}
    return {
        (site.home.prefix.full(tp.topic), tp.partition): (key, read_position(tp, notes[key]))
        for key, tp in homes.items()
    }


async def _verdicts(
    site: Site,
    stale: Mapping[TopicPartition, Position],
    ends: Mapping[TopicPartition, int],
    with_copies: Callable[..., Awaitable[Verdicts]],
) -> Verdicts:
    """A position of another log is stored as it is, and its task then says so."""
    settings, topics = site.plan.settings, site.source.topics
    verdicts = {tp: Verdict(at) for tp, at in stale.items()}
    open_ = {
        tp: at
        for tp, at in stale.items()
        if may_be_same(at.topic_id, topics[tp.topic].id)
        and (at.offset < ends[tp] or site.is_mirror)
    }
    if open_ and site.is_mirror:
        verdicts |= await with_copies(site, open_, ends)
    elif open_ and isinstance(settings, ArchiveSettings):
        verdicts |= await square_with_bucket(site, open_, ends)
    elif not getattr(settings, "target_keeps_positions", False):
        verdicts |= {tp: Verdict.doubted(at, NO_RECORD) for tp, at in open_.items()}
    for tp, (at, _) in verdicts.items() if site.link.offset_reset != "earliest" else ():
        if at.is_reset and at.offset < ends[tp]:
            verdicts[tp] = Verdict.doubted(at, "the file does not say where it began")
    return verdicts


def _starts_safely(site: Site) -> bool:
    """A mirror with no position takes over from MirrorMaker 2, or holds a filled copy back."""
    is_careful = site.is_mirror and site.plan.settings.filled_target != "append"
    return is_careful and site.link.offset_reset == "earliest"
