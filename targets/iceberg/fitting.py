"""Typing a batch's rows for their tables, and finding what those tables lack. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema

from tailrace.core import schemas as connect
from tailrace.core.columns import Data, Mixed, Rows, among
from tailrace.core.errors import Rejected
from tailrace.formats.json import Typed
from tailrace.formats.json.faults import Faults
from tailrace.formats.typed.table import to_table
from tailrace.targets.iceberg.layouts import Layout, Part, arrow_schema
from tailrace.targets.iceberg.routing import Routes
from tailrace.targets.iceberg.routing_settings import MAX_TABLES_KEY, TEMPLATE_KEY
from tailrace.targets.iceberg.schemas import Change, changed, changes_for, new_schema
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts.ids import Ids, with_identifiers

T = TypeVar("T")

MAX_KNOWN_FITS = 4096
MISSING = "does not exist: create it, or set iceberg.tables.auto-create-enabled"


@dataclass
class Fit:
    """By table. The parts are complete only if no table is to be created or changed."""

    parts: list[Part] = field(default_factory=list)
    to_create: dict[str, Schema] = field(default_factory=dict)
    to_change: dict[str, list[Change]] = field(default_factory=dict)
    #: Members that fit no column, and have not been reported.
    left_out: dict[str, list[str]] = field(default_factory=dict)
    #: The columns, of any table, that hold fewer digits than some value had.
    rounded: set[str] = field(default_factory=set)


class Fitter:
    """Rows are tried against each schema that it proposes, so bad ones never shape a table."""

    def __init__(
        self,
        settings: IcebergSettings,
        layouts: Mapping[str, Layout],
        reported: Container[tuple[bytes, str]],
    ) -> None:
        """`reported` holds, by `Layout.columns`, the members that are known to be left out."""
        self._settings = settings
        self._layouts = layouts
        self._reported = reported
        self._known_fits: set[tuple[bytes, connect.Schema]] = set()

    def fit(self, values: Mixed, routes: Routes, room: int) -> Fit:
        """`room` is how many tables may yet be created. Raises `Rejected`, for all tables at once.

        Typing costs as much per call as a thousand rows, so tables with the same columns share it.
        """
        fit, faults = Fit(), Faults()
        alike: dict[bytes, Routes] = defaultdict(dict)
        for name, rows in routes.items():
            if layout := self._layouts.get(name):
                alike[layout.columns][name] = rows
                continue
            with faults, among(rows):
                self._check_creatable(len(rows), room - len(fit.to_create))
                fit.to_create[name] = self._new_schema(name, values.take(rows))
        for same in alike.values():
            with faults:
                self._fit_alike(fit, values, same)
        faults.check()
        return fit

    def _check_creatable(self, count: int, room: int) -> None:
        """Only a record can name such a table: `Tables.open_static` sees to listed ones."""
        settings = self._settings
        if not settings.auto_create:
            source = TEMPLATE_KEY if settings.template else "its route field"
            raise Rejected(range(count), f"the table that {source} names {MISSING}")
        if settings.dynamic and room <= 0:
            limit = f"{MAX_TABLES_KEY} ({settings.max_tables})"
            raise Rejected(
                range(count), f"it needs a new table, and the catalog has reached {limit}"
            )

    def _new_schema(self, name: str, values: Mixed) -> Schema:
        _for_each_schema(values, partial(new_schema, settings=self._settings))
        schema = new_schema(values, self._settings, self._settings.partition_by(name))
        if self._settings.upserts:
            schema = with_identifiers(self._settings, name, schema, len(values))
        self._typed(values, schema_to_pyarrow(schema))
        if not schema.fields:
            raise Rejected(range(len(values)), "it needs a new table, and no member has a value")
        return schema

    def _fit_alike(self, fit: Fit, values: Mixed, routes: Routes) -> None:
        """For tables with the same columns: together, unless some rows call for more."""
        layout, routed = self._layouts[next(iter(routes))], _union(len(values), routes)
        some = values.take(routed)
        with among(routed):
            batch, strangers = self._as_it_stands(fit, layout, some)
            if (batch is None or strangers) and len(routes) == 1:
                name = layout.destination.table
                if not self._settings.evolve:
                    fit.left_out[name] = strangers
                elif changes := changes_for(layout, some, self._settings):
                    schema = changed(layout.schema, layout.all_specs, changes)
                    trial = self._typed(some, arrow_schema(schema, layout.aliases))
                    if self._settings.upserts:
                        Ids.of(self._settings, name, schema).whole_keys(trial.batch)
                    fit.to_change[name] = changes
                    return
                elif batch is None:
                    typed = self._typed(some, layout.arrow)
                    batch = typed.batch
                    fit.rounded |= typed.rounded
        if len(routes) == 1 or (batch is not None and not strangers):
            fit.parts += self._parts(batch, routed, routes)
            return
        faults = Faults()
        for name, rows in routes.items():
            with faults:
                self._fit_alike(fit, values, {name: rows})
        faults.check()

    def _as_it_stands(
        self, fit: Fit, layout: Layout, values: Mixed
    ) -> tuple[pa.RecordBatch | None, list[str]]:
        """The rows, unless their schemas call for a change, and the members newly left out."""
        if self._settings.evolve and self._outgrow(layout, values):
            return None, []
        typed = self._typed(values, layout.arrow)
        fit.rounded |= typed.rounded
        strangers = (each for each in typed.unknown if (layout.columns, each) not in self._reported)
        return typed.batch, sorted(strangers)

    def _outgrow(self, layout: Layout, values: Mixed) -> bool:
        """Whether the values' schemas alone call for a change."""

        def needs_change(blank: Mixed) -> bool:
            key = (layout.columns, blank.groups[0][1].schema)
            if key in self._known_fits:
                return False
            if changes := changes_for(layout, blank, self._settings):
                changed(layout.schema, layout.all_specs, changes)
            elif len(self._known_fits) < MAX_KNOWN_FITS:
                self._known_fits.add(key)
            return bool(changes)

        return any(_for_each_schema(values, needs_change))

    def _typed(self, values: Mixed, schema: pa.Schema) -> Typed:
        fold, unit = self._settings.case_insensitive, self._settings.epoch_unit
        return to_table(values, schema, case_insensitive=fold, epoch_unit=unit)

    def _parts(self, batch: pa.RecordBatch, routed: Rows, routes: Routes) -> list[Part]:
        shares = list(routes.values())
        if routed[-1] >= len(routed):
            shares = [routed.searchsorted(rows) for rows in shares]
        return [Part(batch, list(zip(map(self._layouts.__getitem__, routes), shares, strict=True)))]


def _for_each_schema(values: Mixed, attempt: Callable[[Mixed], T]) -> list[T]:
    """Try a null of each schema. A rejection of that is one of every row with the schema."""
    results, faults = [], Faults()
    for rows, data in values.groups:
        if data.schema != connect.SCHEMALESS:
            with faults:
                try:
                    results.append(
                        attempt(Mixed.of(Data(pa.nulls(1, data.schema.arrow), data.schema)))
                    )
                except Rejected as rejected:
                    raise Rejected(rows.tolist(), rejected.reason) from None
    faults.check()
    return results


def _union(count: int, routes: Routes) -> Rows:
    is_routed = np.zeros(count, np.bool_)
    for rows in routes.values():
        is_routed[rows] = True
    return np.flatnonzero(is_routed)
