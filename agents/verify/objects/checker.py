"""The checker of the S3 and GCS sinks."""

from collections.abc import Mapping
from contextlib import closing

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.objects.catalog import Catalog, Entry
from tailrace.agents.verify.objects.contents import Contents, contents_of
from tailrace.agents.verify.objects.findings import Ground
from tailrace.agents.verify.objects.lanes import Lanes
from tailrace.agents.verify.objects.latest import check_latest
from tailrace.agents.verify.objects.sheets import Sheet, Shelf
from tailrace.agents.verify.objects.trail import Trail, Wanted
from tailrace.agents.verify.offsets import are_in
from tailrace.agents.verify.prints import salted
from tailrace.agents.verify.source import for_each, read_source
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.base import ArchiveSettings

MERGED = "two topics may be routed to one name"
NO_ROWS = "the files do not show where their records end"


async def check_archive(check: Check) -> None:
    settings: ArchiveSettings = check.plan.settings
    formats = settings.file_formats()
    contents = {end: each for end, files in formats.items() if (each := contents_of(files))}
    if len(contents) < len(formats):
        check.report.unchecked(NO_ROWS)
        return
    lanes = Lanes(check, contents)
    async with settings.open_store() as store:
        with closing(Shelf(store, check.report)) as shelf:
            if settings.naming().template.keeps_last:
                await check_latest(check, lanes, contents[""], shelf)
            else:
                await _Archive(check, lanes, contents, shelf).run()


class _Archive:
    def __init__(
        self, check: Check, lanes: Lanes, contents: Mapping[str, Contents], shelf: Shelf
    ) -> None:
        self._check, self._lanes, self._contents, self._shelf = check, lanes, contents, shelf
        settings: ArchiveSettings = check.plan.settings
        naming = settings.naming()
        by_record = naming.template.shows_key or naming.template.shows_event_time
        has_schemas = any(each.has_schemas for each in contents.values())
        # A prefix takes the place of the names that the template groups records by.
        self._interleaves = has_schemas or bool(naming.prefix and by_record)
        has_lanes = by_record or settings.has_folders or bool(settings.transforms)
        self._catalog = Catalog(check, lanes, has_one_lane=not (has_lanes or has_schemas))
        self._replays = check.unordered()
        if settings.transforms:
            self._replays.others = self._replays.others or "foreign"

    async def run(self) -> None:
        await self._catalog.read(self._shelf.store)
        async with self._replays:
            await for_each(self._check.spans, self._follow)
            if any(map(self._check.letters.replayed, self._check.spans)):
                await self._shelf.for_each(self._catalog.replays, self._read_replay)

    async def _follow(self, tp: TopicPartition) -> None:
        check, entries = self._check, await compute(self._catalog.pop, tp)
        span, position = check.spans[tp], check.positions.get(tp)
        was_rewound = bool(position and position.former_end > span.stop)
        is_open_ended = was_rewound or check.request.until is not None
        if check.plan.settings.topics_may_merge and any(entry.is_routed for entry in entries):
            check.report.doubt(MERGED, tp, problems=["unexpected"])
        ground = Ground(tp, span, tp.topic in check.compacted, is_open_ended, self._interleaves)

        def trail(ending: str) -> Trail:
            sheets = (entry.sheet() for entry in entries if entry.ending == ending)
            return Trail(ground, sheets, self._contents[ending], self._shelf, check.report)

        async def take(records: Records, is_due: bool) -> None:
            for ending, wanted in (await compute(self._wanted, records, is_due=is_due)).items():
                if is_due:
                    await trails[ending].expect(wanted)
                else:
                    trails[ending].findings.allow(wanted.prints)

        trails = {ending: await compute(trail, ending) for ending in self._contents}
        await read_source(check, take, {tp: span})
        for each in trails.values():
            await each.finish()
        if not is_open_ended and (later := self._catalog.later[tp]):
            end = (await check.ahead(tp))[tp].stop
            await self._shelf.for_each((e for e in later if e.start >= end), self._count_baseless)

    def _wanted(self, records: Records, *, is_due: bool) -> dict[str, Wanted]:
        """Those that a replay delivered are in files of their own. Raises `Rejected`."""
        tp, expected, shares = records.origin, self._lanes.expect(records), {}
        for ending, printed in expected.rows.items():
            rows = slice(None) if printed.owners is None else printed.owners
            offsets, lanes = expected.offsets[rows], expected.lanes[rows]
            wanted = Wanted(offsets, lanes, printed.prints + lanes, printed.spellings)
            # A letter that waits may be replayed at any time.
            is_replayed = are_in(offsets, self._check.letters.replayed(tp)) | (not is_due)
            if is_replayed.any():
                prints = salted(printed.prints[is_replayed], ending)
                self._replays.expect(tp, offsets[is_replayed], prints, is_due)
            shares[ending] = wanted.take(~is_replayed) if is_due and is_replayed.any() else wanted
        return shares

    async def _read_replay(self, entry: Entry) -> None:
        sheet = Sheet(entry.listed, entry.start, lane=0)
        async for rows in self._shelf.drain(sheet, self._contents[entry.ending]):
            prints = salted(rows["print"].copy(), entry.ending)
            await compute(self._replays.found, prints, self._shelf.url(sheet))

    async def _count_baseless(self, entry: Entry) -> None:
        """Its name shows an offset that the source has not reached."""
        sheet = entry.sheet()
        async for rows in self._shelf.drain(sheet, self._contents[entry.ending]):
            self._check.report.stray("unexpected", len(rows), self._shelf.url(sheet))
