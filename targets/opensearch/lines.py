"""Changes as the lines of a bulk request. No I/O."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes
from tailrace.core.columns import Data, among
from tailrace.core.schemas import JSON, SCHEMALESS
from tailrace.formats.json.faults import Faults
from tailrace.formats.json.values import OBJECT, Values
from tailrace.formats.plain_rows import as_data, json_objects
from tailrace.formats.text import base64
from tailrace.formats.typed.render import to_json
from tailrace.targets.documents.batches import deleted
from tailrace.targets.documents.ids import bad_utf8
from tailrace.targets.opensearch.coercion import require_held
from tailrace.targets.opensearch.mappings import BASE64, fields, find, mapping_of

#: By column or its `BASE64` field: the stored JSON of each row, where that is to be kept.
Stored = Mapping[str, pa.Array]


def bulk_lines(
    changes: Changes, ids: pa.Array, mapping: Mapping[str, Any], version: int | None, stored: Stored
) -> pa.Array:
    """One text for each row, with its line ends. Raises `Rejected`."""
    # A data stream takes only new documents.
    verb = "create" if "_data_stream_timestamp" in mapping else "index"
    deletes = deleted(changes)
    if not deletes.any():
        return _lines(verb, ids, version, _sources(changes, mapping, stored), "\n")
    lines = deletions(ids, version)
    if len(rows := np.flatnonzero(~deletes)):
        with among(rows):
            some = {name: column.take(rows) for name, column in stored.items()}
            sources = _sources(changes.take(rows), mapping, some)
        written = _lines(verb, ids.take(rows), version, sources, "\n")
        lines = pc.replace_with_mask(lines, ~deletes, written)
    return lines


def deletions(ids: pa.Array, version: int | None) -> pa.Array:
    return _lines("delete", ids, version)


def member(objects: Values, name: str) -> Values:
    members = objects.split(OBJECT)
    names, codes = members.distinct_names()
    return members.columns(codes, [0 if each == name else -1 for each in names], 1)[0]


def _lines(verb: str, ids: pa.Array, version: int | None, *rest: pa.Array | str) -> pa.Array:
    versioned = "" if version is None else f',"version":{version},"version_type":"external_gte"'
    # Ids are URL-escaped, so they need no escapes in JSON.
    return pc.binary_join_element_wise(
        f'{{"{verb}":{{"_id":"', ids, f'"{versioned}}}}}\n', *rest, ""
    )


def _sources(changes: Changes, mapping: Mapping[str, Any], stored: Stored) -> pa.Array:
    names, faults = fields(changes.table), Faults()
    columns: dict[str, Data] = {}
    for field, column in zip(changes.table.schema, changes.rows.columns, strict=True):
        name = names[field.name]
        with faults:
            parts = parts_of(name, column, always_both=name + BASE64 in stored)
            if (found := find(mapping, name)) and found != mapping_of(field):
                require_held(Values.of(to_json(parts[name])), found, name)
            for part, data in parts.items():
                if part in stored:
                    text = pc.coalesce(stored[part], to_json(data).storage)
                    data = Data(pa.ExtensionArray.from_storage(JSON, text), SCHEMALESS)
                columns[part] = data
    faults.check()
    return json_objects(list(columns), list(columns.values()))


def parts_of(name: str, column: pa.Array, *, always_both: bool) -> dict[str, Data]:
    if column.type != pa.binary():
        return {name: as_data(_decimals_as_text(column))}
    bad, null = bad_utf8(column), pa.scalar(None, pa.binary())
    if not bad.any() and not always_both:
        return {name: as_data(column.view(pa.string()))}
    return {
        name: as_data(pc.if_else(bad, null, column).view(pa.string())),
        name + BASE64: as_data(base64(pc.if_else(bad, column, null)).view(pa.string())),
    }


def _decimals_as_text(column: pa.Array) -> pa.Array:
    """OpenSearch reads a bare decimal as a double wherever it filters or updates a document."""
    if pa.types.is_list(column.type) and pa.types.is_decimal(column.type.value_type):
        return column.cast(pa.list_(pa.string()))
    return column.cast(pa.string()) if pa.types.is_decimal(column.type) else column
