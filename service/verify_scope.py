"""What a verification covers: the claim to test in each partition, and what may excuse a gap."""

from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from itertools import pairwise

from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.survey import survey
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.letters import Letters
from tailrace.agents.verify.report import OF_CONTENT, Report
from tailrace.agents.verify.request import Request
from tailrace.agents.verify.topics import compaction
from tailrace.config.keys import trait
from tailrace.core.compute import compute
from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.letters import letter_box
from tailrace.service.offsets_site import Scope, Site, Time
from tailrace.tables.history import Revision
from tailrace.wire.admin import Edge
from tailrace.wire.codes import Denied


def chosen(site: Site, request: Request) -> list[TopicPartition]:
    """Raises `InvalidConfig` if the request names what the connector does not read."""
    scopes = [Scope(topic) for topic in request.topics] or [Scope()]
    partitions = sorted({tp for scope in scopes for tp in site.partitions(scope)})
    if site.is_mirror and not request.topics:
        # Every mirror of the source may copy its heartbeats, so they can rightly be there twice.
        partitions = [tp for tp in partitions if not site.plan.settings.is_shared(tp.topic)]
    if unknown := set(request.partitions) - {tp.partition for tp in partitions}:
        raise InvalidConfig({"partition": f"no topic in scope has a partition {min(unknown)}"})
    return [tp for tp in partitions if tp.partition in request.partitions or not request.partitions]


async def prepare(site: Site, request: Request, revisions: list[Revision]) -> Check:
    partitions = chosen(site, request)
    positions = {tp: at for tp, at in (await site.positions(partitions)).items() if not at.is_reset}
    firsts = await site.offsets_at(partitions, Edge.EARLIEST)
    ends = await site.offsets_at(partitions, Edge.END)
    starts, stops = firsts, ends
    if request.since is not None:
        starts = await site.offsets_at(partitions, Time(request.since))
    if request.until is not None:
        stops = await site.offsets_at(partitions, Time(request.until))
    faults = {tp: _fault(site, tp, positions.get(tp), firsts[tp], ends[tp]) for tp in partitions}
    claims = {tp: 0 if faults[tp] or tp not in positions else positions[tp].offset for tp in faults}
    spans = {tp: range(starts[tp], max(starts[tp], min(stops[tp], claims[tp]))) for tp in claims}
    report = Report(spans)
    for tp, fault in faults.items():
        if fault and (tp in positions or starts[tp] < stops[tp]):
            report.unchecked(fault, tp)
    for problem in () if request.topics else await _left_out(site):
        report.unchecked(problem)
    policies = await compaction(site.source, {tp.topic for tp in partitions})
    check = Check(
        site.plan,
        site.link,
        site.source,
        site.home,
        {tp: span for tp, span in spans.items() if not faults[tp]},
        positions,
        site.partitions(),
        report,
        request,
        is_partial=len(partitions) < len(site.partitions())
        or any(spans[tp].start or faults[tp] for tp in partitions),
        compacted={topic for topic, is_compacted in policies.items() if is_compacted},
        letters=await _letters(site),
    )
    for tp in partitions:
        if policies[tp.topic] is None:
            why = f"there is no right to see whether topic {tp.topic} is compacted"
            report.doubt(why, tp, problems=["unexpected"])
    _note_limits(check, firsts, ends)
    await _doubt_earlier_configs(site, check, revisions)
    return check


async def _left_out(site: Site) -> list[str]:
    """Topics that the connector should read, and does not."""
    if not site.is_mirror:
        return [*(await site.link.discover(site.source, site.home)).problems]
    settings = site.plan.settings
    found = await survey(settings, site.link.selects, site.source, site.home)
    refused = {name: why for name, why in found.refused.items() if not settings.is_unasked(name)}
    assert isinstance(site.link, MirrorLink)
    absent = await site.link.left_out(found, site.source, site.home)
    return [f"topic {name} is held back: {why}" for name, why in refused.items()] + absent


def _fault(site: Site, tp: TopicPartition, at: Position | None, first: int, end: int) -> str | None:
    """Why a partition has no claim that can be tested."""
    if at is None and first == end:
        return None
    if at is None:
        return "the connector has no position here, so it claims to have delivered nothing"
    if at.topic_id not in ("", site.source.topics[tp.topic].id):
        return "the topic has been made anew since the connector's position was stored"
    if at.offset > end:
        return f"the position, {at.offset}, lies beyond the end of the log"
    if at.offset < first:
        return f"retention has deleted offsets {at.offset} to {first - 1} before their delivery"
    return None


def _note_limits(
    check: Check, firsts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]
) -> None:
    report, settings = check.report, check.plan.settings
    claims = {tp: check.positions[tp] for tp in check.spans if tp in check.positions}
    if check.request.since is None and any(firsts.values()):
        report.note("the source no longer holds its oldest records, so those were not compared")
    if check.request.until is None and (
        lag := sum(ends[tp] - at.offset for tp, at in claims.items())
    ):
        report.note(f"{lag} offsets lay beyond the connector's positions, and were not yet due")
    if any(at.former_end > check.spans[tp].start for tp, at in claims.items()):
        report.note("the offsets have been set by hand, which can repeat or leave out records")
    if settings.tolerance == "all" and not getattr(settings, "dead_letter_topic", None):
        report.note("a record that the target refused leaves no trace, and shows as missing")


async def _letters(site: Site) -> Letters:
    """Read after the positions, since a letter is written before any position passes its record."""
    letters, settings = Letters(), site.plan.settings
    try:
        with suppress(InvalidConfig):  # It has no topic for letters.
            async with letter_box(site.plan) as box, aclosing(box.everything()) as batches:
                async for records, replayed_until in batches:
                    await compute(letters.take, records, settings, replayed_until)
                if await box.has_lost_any():
                    letters.gap = "older dead letters have been deleted"
    except Denied:
        letters.gap = "there is no right to read the dead letters"
    return letters


async def _doubt_earlier_configs(site: Site, check: Check, revisions: list[Revision]) -> None:
    """Records that are older than a change of settings may have been written before it."""
    for old, new in reversed([*pairwise(revisions)]):
        if keys := _shaping(site, {key for key, _ in old.config.items() ^ new.config.items()}):
            before = await site.offsets_at(
                check.spans, Edge.END if new.time is None else Time(round(new.time * 1000))
            )
            why = f"revision {new.number} changed {', '.join(keys)}, perhaps after their delivery"
            for tp, span in check.spans.items():
                check.report.doubt(why, tp, range(span.start, before[tp]), OF_CONTENT)
            return


def _shaping(site: Site, keys: Collection[str]) -> list[str]:
    fields = {key: site.plan.connector.settings.field_for(key) for key in sorted(keys)}
    return [key for key, field in fields.items() if field and trait(field, "shapes")]
