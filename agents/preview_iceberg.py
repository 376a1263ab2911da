"""A preview of the Iceberg sink: its routing and typing, over a catalog that nothing changes."""

from pyiceberg.schema import Schema

from tailrace.agents.preview import Stage, rows_as_text
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.records import Records
from tailrace.targets.iceberg.catalogs.base import blocking
from tailrace.targets.iceberg.catalogs.sketch import Sketch
from tailrace.targets.iceberg.fitting import MISSING
from tailrace.targets.iceberg.layouts import Part
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.probe import open_as_it_is
from tailrace.targets.iceberg.routing import Router, Routes
from tailrace.targets.iceberg.tables import Tables
from tailrace.targets.iceberg.upserts.batches import ChangeBatch
from tailrace.targets.iceberg.upserts.echoes import Echoes
from tailrace.targets.iceberg.upserts.journal import Journal


class IcebergStage(Stage):
    async def start(self) -> None:
        settings, positions = self.task.settings, self.assigned.positions
        self._catalog = Sketch(await blocking(open_as_it_is, settings))
        self._tables = Tables(self._catalog, settings, Ledger(positions, settings.accepted_ms))
        self._router, self._echoes = Router(settings), Echoes(settings, positions)
        self._journal = Journal(settings, self._tables.layouts, self.task.memory)
        await self._tables.open(settings.tables)
        for name in () if settings.auto_create else settings.tables:
            if not self._tables.is_open(name):
                raise Fatal(f"table {name} {MISSING}")
        self._journal.check_tables()

    async def take(self, records: Records) -> None:
        settings, changes = self.task.settings, None
        if settings.upserts:
            changes = await compute(ChangeBatch, settings, self._router, self._echoes, records)
        routes = changes.routes if changes else await compute(self._router.route, records)
        puts = changes.puts(routes) if changes else routes
        await self._tables.open(routes)
        while (parts := await self._tables.convert(records.value, puts)) is None:
            pass
        if changes:
            await compute(self._journal.entries, changes, routes, parts)
            self._echoes.awaited[records.origin] = changes.awaited
        await compute(self._note, records, routes, puts, parts)

    def _note(self, records: Records, routes: Routes, puts: Routes, parts: list[Part]) -> None:
        texts: dict[tuple[str, int], str] = {}
        for typed, shares in parts:
            for layout, share in shares:
                table = layout.destination.table
                places = ((table, row) for row in puts[table].tolist())
                texts.update(zip(places, rows_as_text(typed.take(share)), strict=True))
        put = "upsert" if self.task.settings.upserts else "append"
        for table, rows in routes.items():
            for row in rows.tolist():
                text = texts.get((table, row))
                shown = {"table": table, "action": put if text else "delete", "row": text}
                self.findings.add(records.origin, int(records.offsets[row]), "rows", shown)

    async def finish(self) -> None:
        for name, layout in sorted(self._tables.layouts.items()):
            original, columns = self._catalog.originals.get(name), _columns(layout.schema)
            is_same = original and _columns(original.schema()) == columns
            action = "none" if is_same else "change" if original else "create"
            partitions = [field.name for field in layout.spec.fields]
            self.findings.tables.append(
                {"name": name, "action": action, "columns": columns, "partitions": partitions}
            )
        self.findings.notes += filter(None, [self._tables.left_out])


def _columns(schema: Schema) -> list[dict[str, object]]:
    return [
        {"name": field.name, "type": str(field.field_type), "required": field.required}
        for field in schema.fields
    ]
