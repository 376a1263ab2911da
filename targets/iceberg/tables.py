"""Finding, creating and widening the tables that a task writes."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress

from pyiceberg.exceptions import CommitFailedException, ValidationError
from pyiceberg.schema import Schema
from pyiceberg.table import Table

from tailrace.core.columns import Mixed, Rows
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.formats.json.faults import Faults
from tailrace.targets.iceberg.catalogs.base import BadName, Catalog, attempting, blocking
from tailrace.targets.iceberg.commits import (
    MAX_ATTEMPTS,
    load_destination,
    open_destination,
)
from tailrace.targets.iceberg.fitting import MISSING, Fitter
from tailrace.targets.iceberg.layouts import Layout, Part
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.parquet import CODEC_KEY
from tailrace.targets.iceberg.partitions import build_spec
from tailrace.targets.iceberg.protocol import Destination
from tailrace.targets.iceberg.routing import Routes
from tailrace.targets.iceberg.schemas import Change, stage
from tailrace.targets.iceberg.settings import IcebergSettings

log = logging.getLogger(__name__)

CONCURRENT_LOADS = 4
MAX_LOGGED_MEMBERS = 1000
#: Listing a large catalog takes many requests.
RECOUNT_SECONDS = 60
COLUMNS_CHANGING = "other writers keep changing the columns of a table"
LEFT_OUT = (
    "table %s has no column for the member %.200r, which is left out: add one, "
    "or set iceberg.tables.evolve-schema-enabled"
)
ROUNDED = (
    "Connector %s: column %.200r holds fewer digits than some of its values have. Decimals are "
    "rounded half up to its scale, and times cut to microseconds"
)


class _LeftOut(dict[tuple[bytes, str], str]):
    """By `Layout.columns` and member, the first table that left the member out."""

    def __contains__(self, key: object) -> bool:
        """Once it is full, no member counts as new."""
        return len(self) >= MAX_LOGGED_MEMBERS or super().__contains__(key)


class Tables:
    def __init__(self, catalog: Catalog, settings: IcebergSettings, ledger: Ledger) -> None:
        self._catalog = catalog
        self._settings = settings
        self._ledger = ledger
        self._layouts: dict[str, Layout] = {}
        self._stale: set[str] = set()
        self._left_out = _LeftOut()
        self._rounded: set[str] = set()
        self._fitter = Fitter(settings, self._layouts, self._left_out)
        self._catalog_size = 0
        self._recount_at = 0.0

    async def open_static(self) -> None:
        """Raise at once what would otherwise wait for the first record."""
        await self.open(self._settings.tables)
        for name in self._settings.tables:
            if not self.is_open(name) and not self._settings.auto_create:
                raise Fatal(f"table {name} {MISSING}")
        root = self._settings.warehouse
        # An open table has shown its store. A REST catalog may give each its own credentials.
        is_unproven = self._settings.auto_create and not self._layouts
        if root and is_unproven and self._settings.catalog_kind != "rest":
            with attempting(f"reach the warehouse {root}"):
                await blocking(self._catalog.warehouse.probe, root)

    async def open(self, names: Collection[str]) -> None:
        """Make ready those of these tables that exist."""
        stale = [self._layouts[name].destination for name in names if name in self._stale]
        for start in range(0, len(stale), CONCURRENT_LOADS):
            some = stale[start : start + CONCURRENT_LOADS]
            loads = (blocking(load_destination, self._catalog, each) for each in some)
            for destination, table in zip(some, await asyncio.gather(*loads), strict=True):
                await self._adopt(destination.table, table)
        if unknown := [name for name in names if not self.is_open(name)]:
            await self._look_for(unknown)

    async def _look_for(self, names: Sequence[str]) -> None:
        catalog, settings = self._catalog, self._settings
        for name in await blocking(catalog.candidates, names) if settings.dynamic else names:
            with suppress(BadName) if settings.dynamic else nullcontext():
                if table := await blocking(catalog.find, name):
                    await self._adopt(name, table)
        may_create = settings.dynamic and settings.auto_create and not all(map(self.is_open, names))
        if may_create and time.monotonic() >= self._recount_at:
            # A listing leaves out the namespaces that the worker may write but not list.
            self._catalog_size = len(await blocking(catalog.table_names) | self._layouts.keys())
            self._recount_at = time.monotonic() + RECOUNT_SECONDS

    @property
    def layouts(self) -> Mapping[str, Layout]:
        """Of the open tables. It stays up to date."""
        return self._layouts

    def is_open(self, name: str) -> bool:
        return name in self._layouts

    def reload_later(self, names: Iterable[str]) -> None:
        """Pick up what others have changed in these tables, when they are next needed."""
        self._stale.update(names)

    @property
    def left_out(self) -> str | None:
        """A warning, while records have members that their table has no column for."""
        if not self._left_out:
            return None
        (_, member), name = next(iter(self._left_out.items()))
        more = len(self._left_out) - 1
        return LEFT_OUT % (name, member) + (f" (the log names {more} more)" if more else "")

    async def convert(self, values: Mixed, routes: Routes) -> list[Part] | None:
        """Type each table's rows, or return None after creating or changing tables for them.

        Raises `Rejected`, and then may only have created tables.
        """
        room = self._settings.max_tables - self._catalog_size
        fit = await compute(self._fitter.fit, values, routes, room)
        faults = Faults()
        for name, schema in fit.to_create.items():
            with faults:
                await self._adopt(name, await blocking(self._create, name, schema, routes[name]))
                self._catalog_size += 1
        faults.check()
        for name, changes in fit.to_change.items():
            await self._adopt(name, await blocking(self._evolve, self._layouts[name], changes))
        if fit.to_create or fit.to_change:
            return None
        for name, members in fit.left_out.items():
            for member in members:
                if (key := (self._layouts[name].columns, member)) not in self._left_out:
                    self._left_out[key] = name
                    log.warning(LEFT_OUT, name, member)
        for column in sorted(fit.rounded - self._rounded):
            self._rounded.add(column)
            log.warning(ROUNDED, self._settings.name, column)
        return fit.parts

    async def _adopt(self, name: str, table: Table) -> None:
        settings = self._settings
        destination = Destination(name, settings.branch(name), table.metadata.table_uuid)
        if not self.is_open(name):
            await open_destination(self._catalog, settings, self._ledger, table, destination)
        layout = self._layouts[name] = Layout(table, destination, settings.write_properties)
        self._stale.discard(name)
        for (columns, member), owner in list(self._left_out.items()):
            if owner == name and columns != layout.columns:
                del self._left_out[columns, member]

    def _create(self, name: str, schema: Schema, rows: Rows, own: Mapping[str, str] = {}) -> Table:
        properties = {CODEC_KEY: "zstd", **self._settings.create_properties, **own}
        try:
            terms, fold = self._settings.partition_by(name), self._settings.case_insensitive
            spec = build_spec(terms, schema, case_insensitive=fold)
            self._catalog.create(name, schema, spec, properties)
            if table := self._catalog.find(name):
                return table
            raise BadName(name, "cannot be created: the catalog has a view of that name")
        except (ValueError, ValidationError) as error:
            raise Fatal(f"cannot create table {name}: {error}") from None
        except BadName as error:
            if not self._settings.dynamic:
                raise
            raise Rejected(rows.tolist(), f"the table that it is routed to {error.why}") from None

    def _evolve(self, layout: Layout, changes: Sequence[Change]) -> Table:
        """The table with these changes, or as it is if someone else has changed its columns."""
        name = layout.destination.table
        for _ in range(MAX_ATTEMPTS):
            table = load_destination(self._catalog, layout.destination)
            if table.schema().schema_id != layout.schema.schema_id:
                return table
            with attempting(f"change the columns of table {name}"), suppress(CommitFailedException):
                try:
                    stage(table.update_schema(), changes).commit()
                except (ValueError, ValidationError) as error:
                    raise Fatal(f"cannot change the columns of table {name}: {error}") from None
                paths = dict.fromkeys(repr(".".join(change.path)) for change in changes)
                log.info("Added or widened in table %s: %s", name, ", ".join(paths))
                return table
        raise Transient(f"cannot change the columns of table {name}: other writers keep ahead")
