"""Finding, creating and widening the tables that a task writes, and typing rows for them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException, ValidationError
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import IcebergType

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.formats.json import Typed, to_arrow
from tailrace.formats.json.inference import MAX_COLUMNS
from tailrace.targets.iceberg.catalog import Catalog, attempting, blocking
from tailrace.targets.iceberg.commits import (
    MAX_ATTEMPTS,
    check_writable,
    load_destination,
    stored_offsets,
)
from tailrace.targets.iceberg.parquet import CODEC_KEY, WriteOptions
from tailrace.targets.iceberg.partitions import build_spec, share_out, split, take
from tailrace.targets.iceberg.protocol import Destination, Ledger
from tailrace.targets.iceberg.routing import Routes, Rows
from tailrace.targets.iceberg.schemas import Path, inferred_schema, missing_columns
from tailrace.targets.iceberg.settings import MAX_TABLES_KEY, IcebergSettings

log = logging.getLogger(__name__)

MAX_LOGGED_MEMBERS = 1000
LEFT_OUT = (
    "table %s has no column for the member %.200r, which is left out: add one, "
    "or set iceberg.tables.evolve-schema-enabled"
)


@lru_cache(maxsize=256)
def _shared(schema_json: str) -> tuple[Schema, pa.Schema, bytes]:
    """A schema in two forms, and a key that is equal for tables whose rows are typed alike."""
    schema = Schema.model_validate_json(schema_json)
    arrow = schema_to_pyarrow(schema)
    return schema, arrow, arrow.serialize().to_pybytes()


class Layout:
    """How a table's data files are written, as of one load. It keeps none of its snapshots."""

    def __init__(self, table: Table, destination: Destination, overrides: Mapping[str, str]):
        self.destination = destination
        self.schema, self.arrow, self.columns = _shared(table.schema().model_dump_json())
        self.width = len(self.schema.field_ids)
        self.spec = table.spec()
        self.locations = table.location_provider()
        try:
            self.options = WriteOptions.of({**table.properties, **overrides})
        except ValueError as error:
            raise Fatal(f"table {destination.table}: {error}") from None


class Part(NamedTuple):
    """Rows for one partition of one table."""

    layout: Layout
    partition: tuple[Any, ...]
    rows: pa.RecordBatch


class Tables:
    def __init__(self, catalog: Catalog, settings: IcebergSettings, ledger: Ledger) -> None:
        self._catalog = catalog
        self._settings = settings
        self._ledger = ledger
        self._layouts: dict[str, Layout] = {}
        self._stale: set[str] = set()
        #: By `Layout.columns` and member, the first table that left the member out.
        self._left_out: dict[tuple[bytes, str], str] = {}

    async def open_static(self) -> None:
        """Raise at once what would otherwise wait for the first record."""
        for name in self._settings.tables:
            if table := await blocking(self._catalog.find, name):
                self._adopt(name, table)
            elif not self._settings.auto_create:
                raise Fatal(_missing(name))

    async def open(self, name: str, values: pa.Array, rows: Rows) -> None:
        """Make a table ready for these rows, creating it from them if need be."""
        if name not in self._layouts:
            with _among(rows):
                self._adopt(name, await blocking(self._find_or_create, name, take(values, rows)))
        elif name in self._stale:
            destination = self._layouts[name].destination
            self._adopt(name, await blocking(load_destination, self._catalog, destination))
            self._stale.remove(name)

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

    async def convert(self, values: pa.Array, routes: Routes) -> list[Part]:
        """Type each open table's rows. Raises `Rejected`.

        A call costs as much as a thousand rows, so tables with the same columns share one.
        """
        alike: dict[bytes, dict[str, Rows]] = defaultdict(dict)
        for name, rows in routes.items():
            alike[self._layouts[name].columns][name] = rows
        return [part for same in alike.values() for part in await self._convert(values, same)]

    async def _convert(self, values: pa.Array, routes: Routes) -> list[Part]:
        parts, unknown = await compute(self._parts, values, routes)
        (name, rows), *others = routes.items()
        layout = self._layouts[name]
        new = sorted(each for each in unknown if (layout.columns, each) not in self._left_out)
        if not new or len(self._left_out) >= MAX_LOGGED_MEMBERS:
            return parts
        if others:
            alone = [await self._convert(values, {name: rows}) for name, rows in routes.items()]
            return list(chain.from_iterable(alone))
        if not self._settings.evolve:
            for member in new[: MAX_LOGGED_MEMBERS - len(self._left_out)]:
                self._left_out[layout.columns, member] = name
                log.warning(LEFT_OUT, name, member)
            return parts
        with _among(rows):
            table = await blocking(self._evolve, layout, take(values, rows))
        if table:
            self._adopt(name, table)
            parts, _ = await compute(self._parts, values, routes)
        return parts

    def _parts(self, values: pa.Array, routes: Routes) -> tuple[list[Part], set[str]]:
        """For tables with the same columns: their parts, and the members that fit no column."""
        is_routed = np.zeros(len(values), np.bool_)
        for rows in routes.values():
            is_routed[rows] = True
        routed = np.flatnonzero(is_routed)
        with _among(routed):
            typed = self._typed(take(values, routed), self._layouts[next(iter(routes))].arrow)
        places = is_routed.cumsum() - 1
        batches = share_out(typed.batch, [places[rows] for rows in routes.values()])
        parts = []
        for name, batch in zip(routes, batches, strict=True):
            layout = self._layouts[name]
            parts += [Part(layout, *each) for each in split(batch, layout.spec, layout.schema)]
        return parts, typed.unknown

    def _typed(self, values: pa.Array, schema: pa.Schema) -> Typed:
        return to_arrow(values, schema, case_insensitive=self._settings.case_insensitive)

    def _adopt(self, name: str, table: Table) -> None:
        settings = self._settings
        destination = Destination(name, settings.branch(name), table.metadata.table_uuid)
        if name not in self._layouts:
            check_writable(table, destination)
            stored = stored_offsets(table, settings.group, destination.branch)
            self._ledger.open(destination, stored)
        layout = self._layouts[name] = Layout(table, destination, settings.write_properties)
        self._left_out = {
            (columns, member): owner
            for (columns, member), owner in self._left_out.items()
            if owner != name or columns == layout.columns
        }

    def _find_or_create(self, name: str, values: pa.Array) -> Table:
        settings = self._settings
        if table := self._catalog.find(name):
            return table
        if not settings.auto_create:
            raise Rejected([0], _missing(name))
        if settings.dynamic and self._catalog.count_tables() >= settings.max_tables:
            limit = f"{MAX_TABLES_KEY} ({settings.max_tables})"
            raise Rejected([0], f"it needs a new table, and the catalog has reached {limit}")
        terms = settings.partition_by(name)
        schema = inferred_schema(values, settings.case_insensitive, terms)
        # Rows that are about to be rejected must not decide the types for good.
        self._typed(values, schema_to_pyarrow(schema))
        if not schema.fields:
            raise Rejected([0], f"cannot create table {name}: no member has a value")
        properties = {CODEC_KEY: "zstd", **settings.create_properties}
        try:
            self._catalog.create(name, schema, build_spec(terms, schema), properties)
        except (ValueError, ValidationError) as error:
            raise Rejected([0], f"cannot create table {name}: {error}") from None
        if table := self._catalog.find(name):
            return table
        raise Fatal(f"cannot create table {name}: the catalog has a view of that name")

    def _evolve(self, layout: Layout, values: pa.Array) -> Table | None:
        """The table with a column for each member, or None if no new member shows a type."""
        ignore_case = self._settings.case_insensitive
        wanted = inferred_schema(values, ignore_case).as_struct()
        if not any(missing_columns(layout.schema.as_struct(), wanted, ignore_case)):
            return None
        name = layout.destination.table
        for _ in range(MAX_ATTEMPTS):
            table = load_destination(self._catalog, layout.destination)
            columns = dict(missing_columns(table.schema().as_struct(), wanted, ignore_case))
            with attempting(f"add columns to table {name}"), suppress(CommitFailedException):
                if columns:
                    self._add_columns(table, columns, values)
                return table
        raise Transient(f"cannot add columns to table {name}: other writers keep changing it")

    def _add_columns(
        self, table: Table, columns: Mapping[Path, IcebergType], values: pa.Array
    ) -> None:
        name = ".".join(table.name())
        transaction = table.transaction()
        try:
            with transaction.update_schema() as update:
                for path, kind in columns.items():
                    update.add_column(path, kind)
        except (ValueError, ValidationError) as error:
            raise Rejected([0], f"cannot add its members to table {name}: {error}") from None
        schema = transaction.table_metadata.schema()
        if len(schema.field_ids) > MAX_COLUMNS:
            raise Rejected([0], f"table {name} would need over {MAX_COLUMNS} columns")
        self._typed(values, schema_to_pyarrow(schema))
        transaction.commit_transaction()
        log.info("Added to table %s: %s", name, ", ".join(repr(".".join(path)) for path in columns))


@contextmanager
def _among(rows: Rows) -> Iterator[None]:
    """Turn a rejection of some of these rows into one of the batch that they were taken from."""
    try:
        yield
    except Rejected as rejected:
        raise Rejected(rows[list(rejected.rows)].tolist(), rejected.reason) from None


def _missing(name: str) -> str:
    return f"table {name} does not exist: create it, or set iceberg.tables.auto-create-enabled"
