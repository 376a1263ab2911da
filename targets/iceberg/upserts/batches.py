"""What each record of a batch does to its tables: put a row, or delete one. No I/O."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Mixed, Rows, among
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.core.records import Records
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.typed.table import field_text, to_table
from tailrace.formats.typed.table_values import has_value
from tailrace.targets.iceberg.routing import Router, Routes
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts import tombstones
from tailrace.targets.iceberg.upserts.echoes import Echoes
from tailrace.targets.iceberg.upserts.ids import Ids

UNROUTED = (
    "it is a tombstone, which is routed by its key, and no delete event came before it: {}. "
    "Route by topic, or drop tombstones with a Filter"
)


class ChangeBatch:
    """Its methods, and making one, raise `Rejected`."""

    def __init__(
        self, settings: IcebergSettings, router: Router, echoes: Echoes, records: Records
    ) -> None:
        self._settings = settings
        self._router = router
        self._records = records
        self._is_tombstone = ~tombstones.flags(records.value, has_value)
        is_event = self._marked_deleted()
        self._deletes = self._is_tombstone | is_event
        is_echo, self.awaited = echoes.find(records, is_event)
        self.routes = router.route_rows(records, np.flatnonzero(~self._is_tombstone))
        if len(rows := np.flatnonzero(self._is_tombstone & ~is_echo)):
            for table, some in self._route_tombstones(rows).items():
                self.routes[table] = np.union1d(self.routes.get(table, some), some)

    def _marked_deleted(self) -> Flags:
        if not (path := self._settings.cdc_field):
            return np.zeros(len(self._records), np.bool_)
        operations = field_text(self._records.value, path.split(".")).cast(pa.string())
        if not self._settings.upsert_mode:
            # Under a mistyped path, every delete would otherwise put its row back.
            is_unmarked = operations.is_null().to_numpy(zero_copy_only=False) & ~self._is_tombstone
            refuse(is_unmarked, f"its cdc-field, {path}, is missing or null")
        initials = pc.utf8_slice_codeunits(operations, 0, 1)
        return pc.is_in(initials, pa.array(["d", "D"])).to_numpy(zero_copy_only=False)

    def _keys(self, rows: Rows) -> Mixed:
        with among(rows):
            return tombstones.opened(self._records.key.take(rows))

    def _route_tombstones(self, rows: Rows) -> Routes:
        """A tombstone has no value, so its key is searched for the route field."""
        records = self._records.take(rows)
        if self._settings.route_field:
            records = replace(records, value=tombstones.as_values(self._keys(rows)))
        try:
            routes = self._router.route_rows(records, np.arange(len(rows)))
        except Rejected as rejected:
            if not (self._settings.route_field and len(rejected.rows)):
                raise rejected.among(rows) from None
            reasons = [UNROUTED.format(reason) for reason in rejected.reasons]
            raise Rejected(rejected.rows, reasons).among(rows) from None
        return {table: rows[some] for table, some in routes.items()}

    def puts(self, routes: Routes) -> Routes:
        """Without the deletes."""
        kept = {table: rows[~self._deletes[rows]] for table, rows in routes.items()}
        return {table: rows for table, rows in kept.items() if len(rows)}

    def deleted_keys(
        self, rows: Rows, ids: Ids, selection: pa.Schema
    ) -> list[tuple[Rows, list[pa.Array]]]:
        """Those of these rows that are deletes, in groups, with their keys."""
        found, faults = [], Faults()
        for some, values, has_members in self._key_sources(rows[self._deletes[rows]]):
            with faults, among(some):
                read = partial(self._members, selection) if has_members else self._scalars
                found.append((some, read(values, ids)))
        faults.check()
        return found

    def _key_sources(self, rows: Rows) -> Iterator[tuple[Rows, Mixed, bool]]:
        if len(marked := rows[~self._is_tombstone[rows]]):
            yield marked, self._records.value.take(marked), True
        if len(bare := rows[self._is_tombstone[rows]]):
            keys = self._keys(bare)
            has_members = tombstones.flags(keys, tombstones.have_members)
            for wanted in (True, False):
                if len(some := np.flatnonzero(has_members == wanted)):
                    yield bare[some], keys.take(some), wanted

    def _members(self, selection: pa.Schema, values: Mixed, ids: Ids) -> list[pa.Array]:
        fold, unit = self._settings.case_insensitive, self._settings.epoch_unit
        typed = to_table(values, selection, case_insensitive=fold, epoch_unit=unit)
        return ids.whole_keys(typed.batch)

    def _scalars(self, keys: Mixed, ids: Ids) -> list[pa.Array]:
        refuse(~tombstones.flags(keys, has_value), "it is a tombstone with no key")
        if len(ids.arrow) > 1:
            problem = "it is a tombstone whose key is no struct, for several id columns"
            raise Rejected(range(len(keys)), problem)
        return [tombstones.scalars(keys, ids.arrow[0].type, self._settings.epoch_unit)]
