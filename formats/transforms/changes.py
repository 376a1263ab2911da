"""The transforms that turn Debezium's and AWS DMS's change events into rows with a `_cdc` field."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.keys import Names, key
from tailrace.core.columns import Data, Rows, among, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.core.parts import Part
from tailrace.core.schemas import Schema
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.values import NULL, OBJECT, Values
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.checks import flags, naming, refuse_all
from tailrace.formats.transforms.objects import (
    Fields,
    fields_of,
    member_for,
    no_fields,
    nulls,
    passing_nulls,
)
from tailrace.formats.transforms.places import STRING, TIMESTAMP_SCHEMA
from tailrace.formats.transforms.settings import TransformSettings
from tailrace.formats.typed.nesting import valid_rows

CDC_FIELD = "_cdc"

_SKIPPED_KEY = "tailrace.skipped.operations"
_SKIPPED_DOC = "Events with these operations are dropped, and are not bad records."
_PLACEHOLDER = re.compile(r"(\{db\}|\{table\})")


@dataclass(frozen=True)
class _Operations:
    """What a tool calls its operations, in the field at `path`."""

    path: str
    letters: Mapping[str, str]
    #: What each of the events that hold no row is.
    rowless: Mapping[str, str]

    def letters_of(self, operations: pa.Array) -> pa.Array:
        places = pc.index_in(operations, pa.array(list(self.letters)))
        if len(bad := np.flatnonzero(~valid_rows(places))):
            reasons = map(self._refusal, operations.take(bad).to_pylist())
            raise Rejected(bad.tolist(), list(reasons))
        return pa.array(list(self.letters.values())).take(places)

    def _refusal(self, operation: str | None) -> str:
        if operation is None:
            return f"it is not a change event: field {self.path} is missing or null"
        if operation not in self.rowless:
            return f"field {self.path} is none of {', '.join(self.letters)}"
        return (
            f"it is {self.rowless[operation]}, which no row can stand for: "
            f"to drop such events, add {operation} to {_SKIPPED_KEY}"
        )


_DEBEZIUM = _Operations(
    "op", {"c": "I", "r": "I", "u": "U", "d": "D"}, {"t": "a truncate", "m": "a message"}
)
_DMS_CONTROLS = (
    *(f"{verb}-table" for verb in ("create", "drop", "rename", "truncate")),
    *(f"{verb}-column" for verb in ("add", "drop", "rename")),
    "column-type-change",
)
_DMS = _Operations(
    "metadata.operation",
    {"load": "I", "insert": "I", "update": "U", "delete": "D"},
    {name: f"the control record {name}" for name in _DMS_CONTROLS},
)


class DebeziumSettings(TransformSettings):
    target: str = key(
        "cdc.target.pattern", "{db}.{table}", "The text of _cdc.target, with {db} and {table}."
    )
    skipped: Names = key(_SKIPPED_KEY, (), _SKIPPED_DOC)


class DmsSettings(TransformSettings):
    skipped: Names = key(_SKIPPED_KEY, ("create-table", "add-column"), _SKIPPED_DOC)


def _debezium(settings: DebeziumSettings, part: Part) -> list[Part]:
    def each(groups: list[Rows]) -> list[Part]:
        results = []
        for rows in filter(len, groups):
            with among(rows):
                results += _debezium(settings, part.take(rows))
        return results

    event = fields_of(part.value, defaults=False)
    operations = _text(event, "op")
    if (skipped := _among(operations, settings.skipped)).any():
        return each([np.flatnonzero(~skipped)])
    letters = _DEBEZIUM.letters_of(operations)
    deleted = _among(letters, ("D",))
    row = event.get("before" if deleted.all() else "after")
    if deleted.any() and not deleted.all():
        if (before := event.get("before")).schema != row.schema:
            return each(rows_by(deleted.view(np.int8)))
        choices = np.arange(len(part)) + len(part) * deleted
        row = Data(pa.concat_arrays([row.array, before.array]).take(choices), row.schema)
    missing = nulls(row)
    refuse(missing & deleted, "it is a delete with a null before: the database must log old rows")
    refuse(missing, "it is an insert or update with a null after")

    with naming("source"):
        source = fields_of(event.get("source"), defaults=False)
        database = pc.coalesce(_text(source, "schema"), _text(source, "db"))
        names = {"{db}": _needed(database, "schema or db")}
        names["{table}"] = _needed(_text(source, "table"), "table")
    cdc = {
        "op": Data(letters, STRING),
        "ts": _millis(event.get("ts_ms")),
        "offset": Data(pa.array(part.offsets), Schema("int64", True)),
        "source": _filled("{db}.{table}", names, len(part)),
        "target": _filled(settings.target, names, len(part)),
    }
    if (record_key := _key_beside(row, part.key)) is not None:
        cdc["key"] = record_key
    return [replace(part, value=_with_cdc(row, cdc))]


def _dms(settings: DmsSettings, part: Part) -> list[Part]:
    event = fields_of(part.value, defaults=False)
    with naming("metadata"):
        metadata = fields_of(event.get("metadata"), defaults=False)
        operations = _text(metadata, "operation")
    if (skipped := _among(operations, settings.skipped)).any():
        with among(rows := np.flatnonzero(~skipped)):
            return _dms(settings, part.take(rows)) if len(rows) else []
    letters = _DMS.letters_of(operations)
    row = event.get("data")
    refuse(nulls(row), "field data is missing or null")
    with naming("metadata"):
        names = {
            "{db}": _needed(_text(metadata, "schema-name"), "schema-name"),
            "{table}": _needed(_text(metadata, "table-name"), "table-name"),
        }
        cdc = {
            "op": Data(letters, STRING),
            "ts": metadata.get("timestamp"),
            "source": _filled("{db}.{table}", names, len(part)),
        }
    return [replace(part, value=_with_cdc(row, cdc))]


def _text(fields: Fields, name: str) -> pa.Array:
    """Null where there is no such field."""
    if not fields.has(name):
        return pa.nulls(len(fields.present), pa.string())
    data = fields.get(name)
    if data.schema.type == "json":
        return Values.of(data.array).text(f"field {name}")
    if data.schema.type != "string":
        refuse_all(data, f"field {name} should be a string, but its type is {data.schema.type}")
    return data.array


def _among(texts: pa.Array, choices: tuple[str, ...]) -> Flags:
    return flags(pc.is_in(texts, pa.array(choices, pa.string())))


def _needed(texts: pa.Array, what: str) -> pa.Array:
    refuse(~valid_rows(texts), f"it has no {what}")
    return texts


def _filled(pattern: str, names: Mapping[str, pa.Array], rows: int) -> Data:
    pieces = [names.get(piece, piece) for piece in _PLACEHOLDER.split(pattern) if piece]
    texts = pc.binary_join_element_wise(*pieces, "")
    return Data(pa.repeat(texts, rows) if isinstance(texts, pa.Scalar) else texts, STRING)


def _millis(data: Data) -> Data:
    if data.schema.type == "json":
        return data
    if data.schema.type != "int64":
        refuse_all(data, f"field ts_ms should be an int64, but its type is {data.schema.type}")
    refuse(nulls(data), "field ts_ms is null")
    return Data(data.array, TIMESTAMP_SCHEMA)


def _key_beside(row: Data, record_key: Data) -> Data | None:
    """A struct takes any key that has a schema, and JSON only keys that are JSON objects."""
    if (row.schema.type == "json") != (record_key.schema.type == "json"):
        return None
    if row.schema.type != "json":
        return record_key
    keys = Values.of(record_key.array)
    objects = replace(keys, kinds=np.where(keys.kinds == OBJECT, keys.kinds, NULL))
    return Data(objects.json(), record_key.schema)


def _with_cdc(row: Data, columns: Mapping[str, Data]) -> Data:
    try:
        fields = fields_of(row, defaults=False)
    except Rejected as rejected:
        raise Rejected(rejected.rows, f"the event's row: {rejected.reason}") from None
    cdc = no_fields(row)
    for name, column in columns.items():
        cdc.add(name, member_for(row, column))
    fields.add(CDC_FIELD, cdc.close())
    return fields.close()


DEBEZIUM = Transform(DebeziumSettings, passing_nulls(_debezium), {"key", "value"}, {"value"})
DMS = Transform(DmsSettings, passing_nulls(_dms), {"value"}, {"value"})
