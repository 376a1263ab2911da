"""Finding from its objects how far an archive has come since its position was saved.

A name shows where an object starts. Where it ends follows from its count of records, if each
record of the source is one row. Only the last cut can be incomplete, so only that is read.
"""

import io
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate

from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.positions import Position, TopicPartition
from tailrace.formats.files.backup import BackupFiles
from tailrace.service.letters import letter_box
from tailrace.service.offsets_site import Site
from tailrace.service.rebuild_verdicts import Verdict, Verdicts
from tailrace.targets.objects import census
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.census import Tail
from tailrace.targets.objects.store import Store
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import to_records
from tailrace.wire.ranges import read_ranges
from tailrace.wire.topics import topic_traits


async def square_with_bucket(
    site: Site, stale: Mapping[TopicPartition, Position], ends: Mapping[TopicPartition, int]
) -> Verdicts:
    settings: ArchiveSettings = site.plan.settings
    if settings.naming().template.keeps_last:
        return {}
    async with settings.open_store() as store:
        try:
            if settings.transforms:
                raise Fatal("its transforms may put records under other names")
            starts = {tp: at.reach for tp, at in stale.items()}
            tails = await census.find_tails(store, settings, starts)
            if not tails and any(at.offset and not at.is_reset for at in stale.values()):
                raise Fatal("the bucket has none of its objects, so they may have been moved")
            skipped = await _skipped_by_hand(site)
        except Fatal as error:
            return {tp: Verdict.doubted(at, str(error)) for tp, at in stale.items()}
        verdicts = {}
        for tp, at in stale.items():
            if tp.topic == settings.replayed_topic:
                verdicts[tp] = Verdict.doubted(at, "replayed letters go under other names")
            elif tp in tails and tails[tp].objects:
                try:
                    end = await _end_of(
                        site, store, tp, at, ends[tp], tails[tp], skipped.get(tp, ())
                    )
                    verdicts[tp] = Verdict(at.moved_to(end))
                except Fatal as error:
                    way_out = (
                        f"To archive them once, move away its objects that start at {at.reach} or"
                        f" later, up to {store.url(max(tails[tp].objects).name)}, and rebuild"
                    )
                    verdicts[tp] = Verdict.doubted(at, f"{error}. {way_out}")
    return verdicts


async def _skipped_by_hand(site: Site) -> Mapping[TopicPartition, Collection[int]]:
    """Their approvals may be newer than the export, so it is the letters that tell."""
    if site.plan.settings.tolerance != "all":
        with suppress(InvalidConfig):  # It has no letters.
            async with letter_box(site.plan) as box:
                return await box.skipped_offsets()
    return {}


def _counter(settings: ArchiveSettings) -> Callable[[io.BufferedReader], int]:
    naming, files = settings.naming(), settings.file_format()
    by_record = settings.partitioner_columns or (settings.has_time and not settings.clock_folder)
    if by_record or naming.template.shows_key or naming.needs_event_time:
        raise Fatal("records are spread over several files at a time")
    if settings.tolerance == "all":
        raise Fatal("its objects lack the records that were set aside")
    if len(settings.file_formats()) > 1:
        raise Fatal("each file is several objects")
    if isinstance(files, BackupFiles):
        return census.count_rows
    if (lines := files.as_lines()) and lines.suffix in census.CODECS:
        return partial(census.count_lines, lines)
    raise Fatal("the records of this format are not counted")


async def _end_of(
    site: Site,
    store: Store,
    tp: TopicPartition,
    at: Position,
    log_end: int,
    tail: Tail,
    skipped: Collection[int],
) -> int:
    """The offset after the last object. Raises `Fatal` if it cannot be proven."""
    count, objects = _counter(site.plan.settings), sorted(tail.objects)
    if len(tail.kinds) > 1:
        raise Fatal("another connector's objects may be among its own")
    if at.former_end > at.reach:
        raise Fatal("objects from before a rewind may be among them")
    if not (cut := await census.cut_of(store, objects[-1])):
        raise Fatal("something else wrote its last object")
    first = len(objects) - 1
    while first >= 0 and await census.cut_of(store, objects[first]) == cut:
        first -= 1
    # With the object before the last cut, or else from the position, a missing first file shows.
    start = objects[first].start if first >= 0 else at.reach
    objects = objects[max(0, first) :]
    counts = [await census.count_records(store, each, count) for each in objects]
    rows = [0, *accumulate(counts)]
    offsets = await _offsets_of(site, tp, range(start, log_end), {*rows[:-1], rows[-1] - 1})
    if [*map(offsets.get, rows[:-1])] != [each.start for each in objects] or 0 in counts:
        raise Fatal("its last objects do not join up with the source's records")
    if (last := offsets.get(rows[-1] - 1)) is None:
        raise Fatal("its last object has more records than the source")
    if any(objects[-1].start <= offset <= last for offset in skipped):
        raise Fatal("its last object lacks a record that was skipped")
    has_gaps = last + 1 - objects[-1].start > counts[-1]
    if has_gaps and (await topic_traits(site.source, tp.topic)).may_be_compacted:
        raise Fatal("compaction may have removed records that its last object holds")
    return last + 1


async def _offsets_of(
    site: Site, tp: TopicPartition, span: range, rows: set[int]
) -> dict[int, int]:
    """The offsets of some records, which are numbered from the start of the span."""
    offsets, seen = {}, 0
    parts_tombstones = site.plan.settings.folder_apart is not None

    def take(raw: RawBatch) -> bool:
        nonlocal seen
        for records in to_records(raw, ("value",)):
            if parts_tombstones and records.value.null_count:
                raise Fatal("tombstones are left out, or go to files of their own")
            here = (row for row in rows if seen <= row < seen + len(records))
            offsets.update({row: int(records.offsets[row - seen]) for row in here})
            seen += len(records)
        return len(offsets) < len(rows)

    await read_ranges(site.source, {tp: span}, take, committed=True)
    return offsets
