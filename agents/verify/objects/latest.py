"""Checking objects that each hold the last record of a key."""

import threading

import numpy as np

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.objects.catalog import named_objects
from tailrace.agents.verify.objects.contents import Contents
from tailrace.agents.verify.objects.lanes import Lanes
from tailrace.agents.verify.objects.sheets import Sheet, Shelf
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.source import read_ahead, read_source
from tailrace.core.compute import compute
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.records import Records

SHARED = "a partition that was left out may have written under the same names"


async def check_latest(check: Check, lanes: Lanes, contents: Contents, shelf: Shelf) -> None:
    """Only the objects of the spans' keys are read."""
    names, keyed = _Names(), check.keyed()

    def expect(records: Records, is_due: bool) -> None:
        expected = lanes.expect(records)
        if printed := expected.rows.get(""):
            prints = _of_records(printed.prints, printed.owners)
            keyed.expect(records.origin, expected.offsets, expected.lanes, prints, is_due)
            names.add(expected.lanes)

    async def take(records: Records, is_due: bool) -> None:
        await compute(expect, records, is_due)

    async def read(found: tuple[Sheet, int]) -> None:
        sheet, lane = found
        prints, count = np.zeros(1, np.uint64), 0
        async for rows in shelf.drain(sheet, contents):
            prints += _weighted(rows["print"], count + np.arange(len(rows))).sum(keepdims=True)
            count += len(rows)
        await compute(keyed.found, np.array([lane], np.uint64), prints, shelf.url(sheet))

    shown = {name.partition(":")[0] for name in check.plan.settings.naming().template.variables}
    if len(check.spans) < len(check.partitions) and not {"topic", "partition"} <= shown:
        check.report.doubt(SHARED, problems=["changed"])
    async with keyed:
        await read_source(check, take)
        async for page in named_objects(shelf.store, lanes, check):
            numbers = np.array([Lanes.number(parsed) for _, parsed in page], np.uint64)
            rows = np.flatnonzero(await compute(names.has, numbers)).tolist()
            check.report.explained("outside", len(page) - len(rows))
            sheets = ((Sheet(page[row][0], start=0, lane=0), int(numbers[row])) for row in rows)
            await shelf.for_each(sheets, read)
        await read_ahead(check, take)


def _of_records(prints: Prints, owners: Int64s | None) -> Prints:
    """A raw value may take several rows."""
    if owners is None:
        return prints
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    return np.add.reduceat(_weighted(prints, np.arange(len(owners)) - firsts[owners]), firsts)


def _weighted(prints: Prints, places: Int64s) -> Prints:
    return prints * (2 * places + 1).astype(np.uint64)


class _Names:
    """A set of lanes, at eight bytes each."""

    def __init__(self) -> None:
        self._parts, self._unsorted = [np.empty(0, np.uint64)], 0
        self._lock = threading.Lock()

    def add(self, lanes: Prints) -> None:
        with self._lock:
            self._parts.append(np.unique(lanes))
            self._unsorted += len(self._parts[-1])
            if self._unsorted > len(self._parts[0]):
                self._sort()

    def has(self, lanes: Prints) -> Flags:
        known = self._sort()
        return known.searchsorted(lanes) < known.searchsorted(lanes, "right")

    def _sort(self) -> Prints:
        if self._unsorted:
            self._parts, self._unsorted = [np.unique(np.concatenate(self._parts))], 0
        return self._parts[0]
