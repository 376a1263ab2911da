"""Finding from both logs how far a mirror has come since its position was saved."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.agents.mirror.history import map_history
from tailrace.agents.mirror.proof import Case, last_records, prove
from tailrace.core.errors import Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.offsets_site import Site
from tailrace.service.rebuild_verdicts import Verdict, Verdicts
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.alignment import Seam
from tailrace.targets.kafka.anchors import may_be_same
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.topics import ensure_own_topic

TRANSFORMED = "its transforms keep the copy from being compared with the source"
TWO_WAY = "the copy also holds records that are mirrored the other way"


async def square_with_copies(
    site: Site,
    stale: Mapping[TopicPartition, Position],
    ends: Mapping[TopicPartition, int],
    *,
    is_two_way: bool,
    maps: bool,
) -> Verdicts:
    """With `maps`, it also writes the end of the offset map again."""
    settings, verdicts = site.plan.settings, {}
    cases = await _cases(site, stale, ends)
    lasts = await last_records(site.home, cases)
    tails = {c: int(lasts[c]["offset"].max(initial=c.copy_log.start - 1)) + 1 for c in cases}
    doubt = TRANSFORMED if not site.link.fills_copies_alone else TWO_WAY if is_two_way else None
    for case in cases:
        at = stale[case.source]
        # Where retention has taken every record, the last commit's marker may have gone too.
        has_grown = tails[case] > at.target_offset + (not len(lasts[case]))
        if at.offset >= ends[case.source] or not (doubt or has_grown):
            case.seam = Seam(at.offset, is_paired=not doubt and tails[case] == at.target_offset)
        else:
            case.doubt = doubt
    moved = [case for case in cases if not case.seam]
    await _find_seams(site, [case for case in moved if case.is_open], stale)
    for case in moved:
        at, topic_id = stale[case.source], site.home.topics[case.copy.topic].id
        at = replace(at, target_id=topic_id, target_offset=tails[case], target_epoch=-1)
        if case.seam:
            verdicts[case.source] = Verdict(at.moved_to(case.seam.offset))
        else:
            # Every mirror of a source copies its heartbeats, so repeats of those do no harm.
            why = "" if settings.is_shared(case.source.topic) else str(case.doubt)
            verdicts[case.source] = Verdict.doubted(at.rewound_to(at.offset), why)
    if doubt == TRANSFORMED:
        unseen = (tp for tp in stale.keys() - verdicts.keys() if stale[tp].offset < ends[tp])
        verdicts |= {tp: Verdict.doubted(stale[tp], TRANSFORMED) for tp in unseen}
    if maps:
        await ensure_own_topic(site.home, offset_map.TOPIC, log.COMPACTED)
        # What is compared is filed under the first era, which a later one voids.
        unwound = [case for case in cases if not stale[case.source].era]
        await map_history(site.source, site.home, settings.group, unwound, settings.history_bytes)
    return verdicts


async def _cases(
    site: Site, stale: Mapping[TopicPartition, Position], ends: Mapping[TopicPartition, int]
) -> list[Case]:
    """Those whose copy is still there. A task holds the others back, if they had one."""
    home, at_home = site.home, site.link.at_home
    topics = await home.refresh({at_home(tp).topic for tp in stale})
    copies = {
        tp: copy
        for tp, at in stale.items()
        if home.knows(copy := at_home(tp)) and may_be_same(at.target_id, topics[copy.topic].id)
    }
    firsts, stables, lasts = [
        await list_offsets(home, [*copies.values()], edge)
        for edge in (Edge.EARLIEST, Edge.STABLE, Edge.END)
    ]
    for copy in (copy for copy in copies.values() if stables[copy] < lasts[copy]):
        raise Transient(f"a transaction is open in {copy}: try again once it has timed out")
    starts = await site.offsets_at(copies, Edge.EARLIEST)
    stable = await site.offsets_at(copies, Edge.STABLE)
    logs = {copy: range(firsts[copy], lasts[copy]) for copy in copies.values()}
    return [
        Case(tp, copy, range(starts[tp], ends[tp]), logs[copy], stable[tp], None, None)
        for tp, copy in copies.items()
    ]


async def _find_seams(
    site: Site, cases: list[Case], stale: Mapping[TopicPartition, Position]
) -> None:
    """First by time, which reads little, and then through all that follows the saved offset.

    The copy has grown, so only a record that is found in both logs tells how far.
    """
    for is_thorough in (False, True):
        for case in cases:
            offset = stale[case.source].offset
            case.doubt, case.stored = None, offset - 1 if is_thorough and offset else None
        await prove(site.source, site.home, cases)
        for case in cases:
            seam, offset = case.seam, stale[case.source].offset
            if seam and not (seam.is_paired and seam.offset > offset):
                case.seam, case.doubt = None, "the source lacks the copy's last record"
        cases = [case for case in cases if not case.seam]
