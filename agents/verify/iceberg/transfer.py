"""Verifying a transfer into Iceberg, with the tables of its bad rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyiceberg.types import FloatType

from tailrace.agents.transfer.front import Parsed
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.iceberg.audit import Audit, auditing
from tailrace.agents.verify.iceberg.digests import key_prints
from tailrace.agents.verify.iceberg.pinned import Pinned
from tailrace.agents.verify.transfer.parsing import parsing
from tailrace.core.changes import Changes
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.transfer.columns import Fitted, fit
from tailrace.targets.iceberg.upserts.ids import Ids
from tailrace.targets.transfer.direct import sift


async def verify(check: Check) -> None:
    async with auditing(check) as audit, parsing(check, _Expectations(check, audit).take) as take:
        await audit.run(take)


class _Expectations:
    def __init__(self, check: Check, audit: Audit) -> None:
        self._settings, self._report, self._audit = check.plan.settings, check.report, audit
        self._met: set[str] = set()

    async def take(self, parsed: Parsed, is_due: bool) -> None:
        tp = parsed.records.origin
        aside = await self._take(tp, parsed.changes, is_due)
        for changes in aside:
            self._report.absent("bad", tp, changes.sources["offset"].to_numpy())
        await self._take(tp, aside, is_due)

    async def _take(
        self, tp: TopicPartition, batches: Sequence[Changes], is_due: bool
    ) -> list[Changes]:
        """Returns the rows that their tables refuse, as the fallback tables take them."""
        names = [self._settings.name_of(changes.table) for changes in batches]
        await self._audit.pins.open(names)
        aside = []
        for name, changes in zip(names, batches, strict=True):
            if pinned := self._audit.pins.tables.get(name):
                if name not in self._met:
                    self._meet(pinned, changes)
                aside += await compute(self._expect, pinned, tp, changes, is_due)
            elif is_due:
                offsets = changes.sources["offset"].to_numpy()
                puts = offsets if changes.deletes is None else offsets[~changes.deletes]
                self._audit.expect_no_table(name, tp, offsets, puts)
        return aside

    def _meet(self, pinned: Pinned, changes: Changes) -> None:
        schema = pinned.layout.schema
        if schema.identifier_field_ids or not changes.table.appends:
            pinned.ids = Ids.of(self._settings, pinned.name, schema, changes.table.key)
        present = {field.field_id: field for field in schema.fields}
        for old in (field for each in pinned.earlier_schemas for field in each.fields):
            new = present.get(old.field_id)
            was_rounded = old.field_type == FloatType() and new and new.field_type != FloatType()
            if not new or new.name != old.name or was_rounded:
                pinned.doubt = f"column {old.name} of table {pinned.name} was altered by hand"
        self._met.add(pinned.name)

    def _expect(
        self, pinned: Pinned, tp: TopicPartition, changes: Changes, is_due: bool
    ) -> list[Changes]:
        names = [name for name in changes.rows.schema.names if name in pinned.layout.arrow.names]
        if len(names) < changes.rows.num_columns:
            changes = replace(changes, rows=changes.rows.select(names))
            if is_due:
                self._report.unchecked(f"table {pinned.name} lacks some columns of its rows")
        changes, fitted, aside = sift(changes, partial(_fitted, pinned))
        if fitted:
            (rows, puts, deletes), keys = fitted
            is_delete = np.zeros(len(rows), np.bool_)
            is_delete[deletes] = True
            keyed = (key_prints(pinned.name, keys), is_delete) if keys else None
            offsets = changes.sources["offset"].to_numpy()
            typed = rows.take(puts) if len(deletes) else rows
            self._audit.expect(pinned, tp, offsets, typed, is_due, keyed)
        return aside


def _fitted(pinned: Pinned, changes: Changes) -> tuple[Fitted, list[pa.Array]]:
    fitted = fit(pinned.layout, changes, lambda column: None)
    return fitted, pinned.ids.whole_keys(fitted.rows) if pinned.ids else []
