"""A preview of a transfer: its function and parser. The target is not asked."""

from tailrace.agents.preview import Stage, as_text, rows_as_text
from tailrace.agents.transfer.front import is_set_aside, open_front
from tailrace.core.changes import Changes, meaning_of
from tailrace.core.compute import compute
from tailrace.core.records import Records


class TransferStage(Stage):
    async def start(self) -> None:
        self.findings.notes.append(
            "rows are shown as the target would get them; it may refuse some"
        )

    async def take(self, records: Records) -> None:
        copies = self.task.settings.copies
        async with open_front(self.task, parses=not copies) as front:
            async for parsed in front.parse([records]):
                if copies:
                    self._note_copies(parsed.records, "copy")
                    self._note_copies(parsed.failed, "reject")
                for changes in parsed.changes:
                    await compute(self._note, records, changes)

    def _note_copies(self, records: Records, action: str) -> None:
        for offset, value in zip(records.offsets.tolist(), records.value.to_pylist(), strict=True):
            shown = {"table": records.origin.topic, "action": action, "row": as_text(value)}
            self.findings.add(records.origin, offset, "rows", shown)

    def _note(self, records: Records, changes: Changes) -> None:
        table, texts = changes.table, rows_as_text(changes.rows)
        for row, offset in enumerate(changes.sources["offset"].to_pylist()):
            is_delete = changes.deletes is not None and changes.deletes[row]
            action = "delete" if is_delete else "append" if table.appends else "upsert"
            action = "reject" if is_set_aside(changes) else action
            shown = {"table": str(table), "action": action, "row": texts[row]}
            self.findings.add(records.origin, offset, "rows", shown)
        columns = [
            {"name": f.name, "type": meaning_of(f) or str(f.type), "required": not f.nullable}
            for f in table.schema
        ]
        described = {"name": str(table), "action": "write", "columns": columns, "partitions": []}
        if described not in self.findings.tables:
            self.findings.tables.append(described)
