"""Verifying the Iceberg sink: its routing and typing say what each table should hold."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.iceberg.audit import Audit, auditing
from tailrace.agents.verify.iceberg.digests import key_prints
from tailrace.agents.verify.iceberg.pinned import Pinned
from tailrace.agents.verify.iceberg.second_look import EarlierSchemas
from tailrace.agents.verify.prints import Prints
from tailrace.core.columns import Rows, among
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.core.positions import Position
from tailrace.core.records import Records
from tailrace.targets.iceberg.fitting import Fit, Fitter
from tailrace.targets.iceberg.layouts import arrow_schema
from tailrace.targets.iceberg.routing import Router, Routes
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.tables import MAX_LOGGED_MEMBERS
from tailrace.targets.iceberg.upserts.batches import ChangeBatch
from tailrace.targets.iceberg.upserts.echoes import Echoes
from tailrace.targets.iceberg.upserts.ids import Ids


async def verify(check: Check) -> None:
    async with auditing(check) as audit:
        expectations = _Expectations(check, audit)
        await expectations.open(check.plan.settings.tables)
        await audit.run(expectations.take, EarlierSchemas(check))


class _Expectations:
    def __init__(self, check: Check, audit: Audit) -> None:
        self._report, self._audit = check.report, audit
        given: IcebergSettings = check.plan.settings
        # The columns stay as they are, and a listed table that is gone makes no record bad.
        changes = {"evolve": False, "auto_create": given.auto_create or not given.dynamic}
        self._settings = given.model_copy(update=changes)
        self._router = Router(given)
        self._echoes = Echoes(given, {tp: Position(at.start) for tp, at in check.spans.items()})
        self._left_out: set[tuple[bytes, str]] = set()
        #: By table, the schema for reading its id columns alone.
        self._selections: dict[str, pa.Schema] = {}

    async def open(self, names: Collection[str]) -> None:
        await self._audit.pins.open(names)
        for name in names if self._settings.upserts else ():
            if (pinned := self._audit.pins.tables.get(name)) and not pinned.ids:
                pinned.ids = Ids.of(self._settings, name, pinned.layout.schema)
                self._selections[name] = arrow_schema(pinned.ids.selection, pinned.layout.aliases)

    async def take(self, records: Records, is_due: bool) -> None:
        try:
            await self._take(records, is_due)
        except Rejected as rejected:
            if not self._echoes.excuse(records, rejected):
                raise
            await self._take(records, is_due)

    async def _take(self, records: Records, is_due: bool) -> None:
        changes = None
        if self._settings.upserts:
            changes = await compute(
                ChangeBatch, self._settings, self._router, self._echoes, records
            )
        routes = changes.routes if changes else await compute(self._router.route, records)
        await self.open(routes)
        await compute(self._expect, records, is_due, routes, changes)
        if changes:
            self._echoes.awaited[records.origin] = changes.awaited

    def _expect(
        self, records: Records, is_due: bool, routes: Routes, changes: ChangeBatch | None
    ) -> None:
        """Raises `Rejected` before it has kept anything."""
        tp, offsets, known = records.origin, records.offsets, self._audit.pins.tables
        tables = {name: known[name] for name in routes if name in known}
        puts = changes.puts(routes) if changes else routes
        layouts = {name: pinned.layout for name, pinned in tables.items()}
        fit = Fitter(self._settings, layouts, self._left_out).fit(records.value, puts, len(puts))
        typed = dict(_by_table(fit))
        keys = {
            name: self._keys(pinned, changes, puts.get(name), typed.get(name))
            for name, pinned in tables.items()
            if changes
        }
        is_routed = np.zeros(len(records), np.bool_)
        for name, rows in routes.items():
            is_routed[rows] = True
            if pinned := tables.get(name):
                expected = offsets[rows], typed.get(name), is_due, keys.get(name)
                self._audit.expect(pinned, tp, *expected)
            elif is_due:
                lost = offsets[puts.get(name, rows[:0])]
                self._audit.expect_no_table(name, tp, offsets[rows], lost)
        self._report.absent("filtered", tp, offsets[~is_routed])
        for name, members in fit.left_out.items() if is_due else ():
            self._report.note(f"table {name} has no column for some members of its records")
            if len(self._left_out) < MAX_LOGGED_MEMBERS:
                self._left_out.update((layouts[name].columns, member) for member in members)

    def _keys(
        self, pinned: Pinned, changes: ChangeBatch, puts: Rows | None, typed: pa.RecordBatch | None
    ) -> tuple[Prints, Flags]:
        """The key of each change to a table, and which of them delete."""
        assert pinned.ids
        name, rows = pinned.name, changes.routes[pinned.name]
        keys, deletes = np.empty(len(rows), np.uint64), np.ones(len(rows), np.bool_)
        groups = changes.deleted_keys(rows, pinned.ids, self._selections[name])
        if puts is not None:
            deletes[rows.searchsorted(puts)] = False
            with among(puts):
                groups.append((puts, pinned.ids.whole_keys(typed)))
        for some, columns in groups:
            keys[rows.searchsorted(some)] = key_prints(name, columns)
        return keys, deletes


def _by_table(fit: Fit) -> Iterator[tuple[str, pa.RecordBatch]]:
    for typed, shares in fit.parts:
        for layout, share in shares:
            yield layout.destination.table, typed if len(share) == len(typed) else typed.take(share)
