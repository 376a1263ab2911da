"""Each record as one row: the raw parser, and what is stored with no parser."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core import headers as header_columns
from tailrace.core.changes import Changes, Table
from tailrace.core.kernels import column_of, spans
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.json.strings import bad_utf8, quote
from tailrace.formats.json.values import unreplaced
from tailrace.formats.parsers import origins
from tailrace.formats.parsers.base import table_of
from tailrace.formats.parsers.fields import RawType
from tailrace.formats.parsers.reasons import Reasons, as_json, as_text
from tailrace.formats.text import base64

_RAW_KEY = ("topic", "partition", "offset")


@dataclass(frozen=True)
class RawParser:
    #: None leaves the column out.
    key_type: RawType | None = None
    value_type: RawType = "bytes"
    timestamp: bool = False
    headers: bool = False
    dlq_suffix: str = "_dlq"

    def __call__(self, records: Records) -> list[Changes]:
        if not len(records):
            return []
        name = table_of(records.origin.topic)
        reasons, originals = Reasons(len(records)), _originals(records)
        columns, key = self._columns(records, originals, reasons)
        failure = {"failure_reason": pa.array([], pa.string())}
        return origins.parted(
            _table(name, columns, key),
            [*columns.values()],
            _table(name + self.dlq_suffix, originals | failure, _RAW_KEY),
            [*originals.values()],
            origins.sources_of(records.origin, records.offsets, np.ones(len(records), np.int32)),
            reasons,
        )

    def _columns(
        self, records: Records, originals: dict[str, pa.Array], reasons: Reasons
    ) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        """With the names of those in the key."""
        columns = {name: originals[name] for name in _RAW_KEY}
        if self.timestamp:
            reasons.note(origins.are_late(records.timestamps), origins.LATE_RECORD)
            columns["timestamp"] = originals["timestamp"]
        if self.headers:
            columns["headers"] = originals["headers"]
        if self.key_type:
            columns["key"] = _typed(records.key, self.key_type, reasons, "column key")
        columns["value"] = _typed(records.value, self.value_type, reasons, "column value")
        return columns, _RAW_KEY


class NoParser(RawParser):
    def _columns(
        self, records: Records, originals: dict[str, pa.Array], reasons: Reasons
    ) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        reasons.note(origins.are_late(records.timestamps), origins.LATE_RECORD)
        key = {
            "topic": originals["topic"],
            "partition": originals["partition"],
            "seq_no": originals["offset"],
            "write_time": origins.record_times(records.timestamps),
        }
        others = {"data": records.value, "meta": originals["headers"], "sequence_key": records.key}
        return key | others, tuple(key)


def _table(name: str, columns: dict[str, pa.Array], key: tuple[str, ...]) -> Table:
    fields = [pa.field(each, column.type, each not in key) for each, column in columns.items()]
    return Table("", name, pa.schema(fields), key, appends=True)


def _originals(records: Records) -> dict[str, pa.Array]:
    stamps = records.timestamps
    known = (stamps >= 0) & ~origins.are_late(stamps)
    return {
        "topic": pa.repeat(pa.scalar(records.origin.topic), len(records)),
        "partition": pa.array(np.full(len(records), records.origin.partition, np.uint32)),
        "offset": pa.array(records.offsets.view(np.uint64)),
        "timestamp": pc.if_else(known, origins.record_times(stamps), None),
        "headers": _header_objects(records.headers),
        "key": records.key,
        "value": records.value,
    }


def _typed(column: pa.Array, kind: RawType, reasons: Reasons, what: str) -> pa.Array:
    if kind == "bytes":
        return column
    text = as_text(column, reasons, what)
    return text if kind == "string" else as_json(text, reasons, what)


def _header_objects(headers: pa.Array) -> pa.Array:
    """Each record's headers as a `JSON` object, with nothing lost.

    A name that comes twice has an array of its values. Bytes that are no text are given as
    `{"base64": ...}`, and as a name follow `base64:`.
    """
    bounds, names, values = header_columns.opened(headers)
    if not len(names):
        return pa.ExtensionArray.from_storage(JSON, pa.repeat(pa.scalar("{}"), len(headers)))
    names = _json_text(names, '"base64:', '"')
    values = _json_text(values, '{"base64":"', '"}').fill_null("null")
    codes = names.dictionary_encode().indices.to_numpy()
    if not unreplaced(bounds, codes).all():
        owners = header_columns.owners(bounds)
        order = np.lexsort((codes, owners))
        is_new = (np.diff(codes[order], prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
        firsts = np.flatnonzero(is_new)
        runs = np.append(firsts, len(order))
        joined = _joined(runs, values.take(order))
        values = pc.if_else(np.diff(runs) > 1, _between("[", joined, "]"), joined)
        names, bounds = names.take(order[firsts]), np.searchsorted(firsts, bounds).astype(np.int32)
    members = _joined(bounds, pc.binary_join_element_wise(names, values, ":"))
    return pa.ExtensionArray.from_storage(JSON, _between("{", members, "}"))


def _json_text(column: pa.Array, before: str, after: str) -> pa.Array:
    """Bytes as JSON strings, or where they are no text, as base64 between two literals."""
    data, offsets, valid = spans(column)
    is_text = bad_utf8(column) < 0
    quoted = quote(column_of(pa.string(), data, offsets, valid & is_text)).storage
    if is_text.all():
        return quoted
    return pc.if_else(is_text, quoted, _between(before, base64(column).view(pa.string()), after))


def _joined(bounds: np.ndarray, items: pa.Array) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(bounds.astype(np.int32), items), ",")


def _between(before: str, text: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(before, text, after, "")
