"""Changes as Debezium's events, in JSON with their schemas."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core import schemas
from tailrace.core.changes import Changes, Table, meaning_of
from tailrace.core.columns import Data
from tailrace.core.kernels import Int64s
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.plain_rows import as_data, in_lists, json_objects
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import items, valid_rows

PLACEHOLDER = "__debezium_unavailable_value"
UINT64 = pa.decimal128(20, 0)
_NAME_OF_MEANING = {
    "uuid": "data.Uuid",
    "xml": "data.Xml",
    "timetz": "time.ZonedTime",
    "interval": "time.Interval",
}
#: Connect's type, and the name that follows `io.debezium.`.
_TYPES = {
    pa.bool_(): ("boolean", None),
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), ("int16", None)),
    **dict.fromkeys((pa.uint16(), pa.int32()), ("int32", None)),
    **dict.fromkeys((pa.uint32(), pa.int64()), ("int64", None)),
    pa.float32(): ("float", None),
    pa.float64(): ("double", None),
    pa.string(): ("string", None),
    pa.binary(): ("bytes", None),
    schemas.JSON: ("string", "data.Json"),
    pa.date32(): ("int32", "time.Date"),
    pa.time64("us"): ("int64", "time.MicroTime"),
    pa.timestamp("us"): ("int64", "time.MicroTimestamp"),
    pa.timestamp("us", "UTC"): ("string", "time.ZonedTimestamp"),
}
_SOURCE_FIELDS: list[dict[str, Any]] = [
    *({"type": "string", "optional": False, "field": n} for n in ("connector", "schema", "table")),
    {"type": "int64", "optional": False, "field": "ts_ms"},
]


def events(changes: Changes, times: Int64s) -> tuple[pa.Array, pa.Array]:
    """Keys and values, given the times of the rows' records. Raises `Rejected`."""
    table, columns, faults = changes.table, {}, Faults()
    for name, column in zip(table.schema.names, changes.rows.columns, strict=True):
        with faults:
            columns[name] = _on_wire(column)
            if name in changes.kept:
                columns[name] = _with_placeholders(name, column.type, columns[name], changes)
    faults.check()
    key = json_objects(table.key, [columns[name] for name in table.key])
    key_schema = _struct(table, "Key", [_column(table, name) for name in table.key])
    keys = _joined(f'{{"schema":{_json(key_schema)},"payload":', key, "}")

    row = json_objects(list(columns), list(columns.values()))
    operation = "c" if changes.updates is None else pc.if_else(changes.updates, "u", "c")
    before, after = "null", row
    if (deletes := changes.deletes) is not None:
        operation = pc.if_else(deletes, "d", operation)
        before, after = pc.if_else(deletes, row, "null"), pc.if_else(deletes, "null", row)
    source = _json({"connector": "tailrace", "schema": table.namespace, "table": table.name})
    stamps = pa.array(times).cast(pa.string())
    return keys, _joined(
        *(
            f'{{"schema":{_json(_envelope(table))},"payload":{{"before":',
            before,
            ',"after":',
            after,
        ),
        *(f',"source":{source[:-1]},"ts_ms":', stamps, '},"op":"', operation),
        *('","ts_ms":', stamps, "}}"),
    )


def _with_placeholders(name: str, kind: pa.DataType, data: Data, changes: Changes) -> Data:
    kept = changes.kept[name]
    if kind not in (pa.string(), pa.binary(), schemas.JSON):
        refuse(kept, f"it leaves column {name} as it was, and its type has no placeholder")
        return data
    return Data(pc.if_else(kept, pa.scalar(PLACEHOLDER, data.array.type), data.array), data.schema)


def _on_wire(column: pa.Array) -> Data:
    kind = column.type
    if kind == pa.uint64():
        return _on_wire(column.cast(UINT64))
    if pa.types.is_decimal(kind):
        words = np.frombuffer(column.buffers()[1], np.int64, 2 * len(column), 16 * column.offset)
        return Data(decimals.from_words(words.reshape(-1, 2), valid_rows(column)))
    if pa.types.is_list(kind):
        bounds, inner = items(column)
        with in_parents(bounds):
            return in_lists(column, _on_wire(inner))
    if kind == schemas.JSON:
        return Data(column.storage)
    if pa.types.is_temporal(kind) and (wire_type := _TYPES[kind][0]) != "string":
        return as_data(column.view(pa.type_for_alias(wire_type)))
    return as_data(column)


def _described(field: pa.Field) -> dict[str, Any]:
    kind = UINT64 if field.type == pa.uint64() else field.type
    if pa.types.is_decimal(kind):
        digits = {"scale": str(kind.scale), schemas.PRECISION_PARAMETER: str(kind.precision)}
        return {"type": "bytes", "name": schemas.DECIMAL, "version": 1, "parameters": digits}
    if pa.types.is_list(kind):
        return {"type": "array", "items": _described(kind.value_field) | {"optional": True}}
    wire_type, name = _TYPES[kind]
    if name := _NAME_OF_MEANING.get(meaning_of(field) or "", name):
        return {"type": wire_type, "name": f"io.debezium.{name}", "version": 1}
    return {"type": wire_type}


def _column(table: Table, name: str) -> dict[str, Any]:
    return _described(table.schema.field(name)) | {"optional": name not in table.key, "field": name}


def _struct(table: Table, role: str, fields: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "struct", "fields": fields, "optional": False, "name": f"{table}.{role}"}


def _envelope(table: Table) -> dict[str, Any]:
    row = _struct(table, "Value", [_column(table, name) for name in table.schema.names])
    fields = [
        *(row | {"optional": True, "field": side} for side in ("before", "after")),
        _struct(table, "Source", _SOURCE_FIELDS) | {"field": "source"},
        {"type": "string", "optional": False, "field": "op"},
        {"type": "int64", "optional": True, "field": "ts_ms"},
    ]
    return _struct(table, "Envelope", fields)


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _joined(*pieces: Any) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")
