"""The JSON and TSKV parsers: each line of a record is a row."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from tailrace.core.changes import Changes, Table
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.json.values import OBJECT, STRING, Values
from tailrace.formats.parsers import origins
from tailrace.formats.parsers.base import table_of
from tailrace.formats.parsers.cells import read_column
from tailrace.formats.parsers.fields import Field
from tailrace.formats.parsers.paths import follow, members_of, named, opened, rest_of
from tailrace.formats.parsers.reasons import Reasons, as_json, as_text
from tailrace.formats.parsers.splitting import MAX_LINES, split_lines
from tailrace.formats.parsers.tskv import tskv_objects

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LineParser:
    fields: Sequence[Field]
    tskv: bool = False
    rest: bool = False
    #: Needs `system_columns`, which are then the whole key, as few targets take a null in one.
    null_keys: bool = False
    unescape: bool = False
    system_columns: bool = False
    _warned: set[tuple[str, str]] = field(default_factory=set, compare=False)

    @cached_property
    def _table(self) -> Table:
        columns = [
            pa.field(each.name, each.type, nullable=self.null_keys or not each.key)
            for each in self.fields
        ]
        added = [pa.field("_rest", JSON)] if self.rest else []
        taken = {each.name for each in self.fields}
        for column in (*added, *(origins.SYSTEM_COLUMNS if self.system_columns else ())):
            name = column.name
            while name in taken:
                name = f"_delivery_{name}"
            columns.append(column.with_name(name))
        key = tuple(column.name for column in columns if not column.nullable)
        return Table("", "", pa.schema(columns), key, appends=self.system_columns)

    def __call__(self, records: Records) -> list[Changes]:
        name, lines = table_of(records.origin.topic), split_lines(records.value)
        if not len(lines.text):
            return []
        reasons, rounded = Reasons(len(lines.text)), set[str]()
        reasons.note(lines.uncut, f"the record has more than {MAX_LINES:,} lines")
        offsets, timestamps = records.offsets[lines.owners], records.timestamps[lines.owners]
        system = origins.system_columns(records.origin, timestamps, offsets, lines.numbers)
        columns = self._columns(self._objects(lines.text, reasons), reasons, rounded)
        if self.system_columns:
            reasons.note(origins.are_late(timestamps), origins.LATE_RECORD)
            columns += system
        for column in rounded:
            if (name, column) not in self._warned:
                self._warned.add((name, column))
                log.warning(
                    "Times in column %s of %s lose what is below a microsecond", column, name
                )
        sources = origins.sources_of(records.origin, offsets, lines.numbers)
        table, fallback = replace(self._table, name=name), origins.unparsed_table(name)
        return origins.parted(table, columns, fallback, [*system, lines.text], sources, reasons)

    def _objects(self, lines: pa.Array, reasons: Reasons) -> Values:
        text = as_text(lines, reasons, "the line")
        if self.tskv:
            return Values.of(tskv_objects(text, reasons, unescape=self.unescape))
        values = Values.of(as_json(text, reasons, "the line"))
        reasons.note_kinds(values.kinds != OBJECT, values.kinds, "the line is no JSON object, but")
        return values

    def _columns(self, objects: Values, reasons: Reasons, rounded: set[str]) -> list[pa.Array]:
        if reasons.bad.all():
            return []
        members = members_of(objects, reasons, "the line")
        decodes_again = self.unescape and not self.tskv
        found: dict[str, Values] = {}
        for fields, values in zip(
            self._by_member.values(), named(members, [*self._by_member]), strict=True
        ):
            found |= follow(opened(values, STRING) if decodes_again else values, fields, 1, reasons)
        columns = []
        for spec in self.fields:
            values = found[spec.name]
            if self.tskv and spec.type not in (pa.string(), pa.binary(), JSON):
                # TSKV has no other way to write a null.
                is_empty = (values.kinds == STRING) & (values.ends - values.starts == len('""'))
                values = replace(values, kinds=values.kinds * ~is_empty)
            required = (spec.key or spec.required) and not self.null_keys
            columns.append(read_column(values, spec, reasons, rounded, required=required))
        if self.rest:
            taken = {str(spec.steps[0]) for spec in self.fields if len(spec.steps) == 1}
            columns.append(rest_of(members, taken, unescape=decodes_again))
        return columns

    @cached_property
    def _by_member(self) -> dict[str, list[Field]]:
        """The fields, by the name at which their paths start."""
        groups: dict[str, list[Field]] = {}
        for spec in self.fields:
            groups.setdefault(str(spec.steps[0]), []).append(spec)
        return groups
