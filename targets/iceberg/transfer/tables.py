"""Creating and widening an Iceberg table for each table that a parser gives."""

import numpy as np
from pyiceberg.table import Table as IcebergTable

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg.catalogs.base import Catalog, blocking
from tailrace.targets.iceberg.commits import MAX_ATTEMPTS
from tailrace.targets.iceberg.fitting import MISSING
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.schemas import Change
from tailrace.targets.iceberg.tables import COLUMNS_CHANGING, Tables
from tailrace.targets.iceberg.transfer.columns import schema_of
from tailrace.targets.iceberg.transfer.settings import IcebergTransferSettings
from tailrace.targets.transfer.names import Names

#: In a table that a transfer created: the name that it was given, before that was made plain.
SOURCE_PROPERTY = "tailrace.transfer.source-table.v1"


class ParsedTables(Tables):
    _settings: IcebergTransferSettings

    def __init__(self, catalog: Catalog, settings: IcebergTransferSettings, ledger: Ledger) -> None:
        super().__init__(catalog, settings, ledger)
        self._sources: dict[str, str] = {}
        self._stored_names: dict[str, str] = {}
        self._names = Names("tables", self._stored_names.__getitem__)

    async def prepare(self, table: Table) -> str:
        """Its name in the catalog, where it now has all these columns."""
        source = f"{table.namespace or self._settings.namespace}.{table.name}"
        if source not in self._stored_names:
            self._stored_names[source] = self._settings.name_of(table)
        self._sources[name := self._names(source)] = source
        await self.open([name])
        if not self.is_open(name):
            if not self._settings.auto_create:
                raise Fatal(f"table {name} {MISSING}")
            given = name, schema_of(table), np.empty(0, np.int64), {SOURCE_PROPERTY: source}
            await self._adopt(name, await blocking(self._create, *given))
        for _ in range(MAX_ATTEMPTS):
            layout = self._layouts[name]
            if not (lacking := set(table.schema.names).difference(layout.arrow.names)):
                return name
            if not self._settings.evolve:
                raise Fatal(
                    f"table {name} has no column {min(lacking)!r}: add it, "
                    "or set iceberg.tables.evolve-schema-enabled"
                )
            new = [field for field in schema_of(table).fields if field.name in lacking]
            changes = [Change((field.name,), field.field_type, is_new=True) for field in new]
            await self._adopt(name, await blocking(self._evolve, layout, changes))
        raise Transient(COLUMNS_CHANGING)

    async def _adopt(self, name: str, table: IcebergTable) -> None:
        ours = self._sources[name]
        if (theirs := table.properties.get(SOURCE_PROPERTY, ours)) != ours:
            raise Fatal(
                f"the tables {theirs!r} and {ours!r} would both be {name}: rename one, "
                f"or remove the property {SOURCE_PROPERTY} to merge them"
            )
        await super()._adopt(name, table)
