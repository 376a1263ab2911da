"""The records of the Java sink's control topic: a marker, an Avro schema, and one datum."""

import struct
from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from uuid import UUID

import fastavro
import orjson

MARKER = b"\xc2\x01"
HEADER = struct.Struct(">2sH")
DATA_WRITTEN = 1

#: A file with the fields of a manifest's entry. Values are raw: a date is a number of days.
JavaFile = Mapping[str, Any]


class Written(NamedTuple):
    """Files that a Java task has closed, and whose records it will never read again."""

    table: str
    #: Older releases do not send it.
    uuid: UUID | None
    data_files: list[JavaFile]
    delete_files: list[JavaFile]


def decode(value: bytes) -> tuple[str, Written | None]:
    """The event's group, and its files if it is of the kind that has any. Raises `ValueError`."""
    try:
        marker, length = HEADER.unpack_from(value)
        if marker != MARKER:
            raise ValueError("it does not start as an event does")
        schema, datum = value[HEADER.size :][:length], value[HEADER.size + length :]
        event = _snake_case(fastavro.schemaless_reader(BytesIO(datum), _parsed(schema), None))
        is_written = event["type"] == DATA_WRITTEN
        return event["group_id"], _written(_snake_case(event["payload"])) if is_written else None
    except Exception as error:  # What fastavro raises for damage is not documented.
        raise ValueError(f"{type(error).__name__}: {error}"[:200]) from None


def _snake_case(record: Any) -> dict[str, Any]:
    """Early releases of Tabular's sink have other names for the same fields."""
    names = {
        "groupId": "group_id",
        "tableName": "table_reference",
        "dataFiles": "data_files",
        "deleteFiles": "delete_files",
    }
    return {names.get(name, name): value for name, value in record.items()}


def _written(payload: Mapping[str, Any]) -> Written:
    table = payload["table_reference"]
    data, deletes = (
        [file for file in payload[kind] or () if file["record_count"]]
        for kind in ("data_files", "delete_files")
    )
    uuid = UUID(bytes=table["table_uuid"]) if table.get("table_uuid") else None
    return Written(".".join([*table["namespace"], table["name"]]), uuid, data, deletes)


@lru_cache(64)
def _parsed(schema: bytes) -> Any:
    return fastavro.parse_schema(_plain(orjson.loads(schema)))


def _plain(node: Any) -> Any:
    """Without logical types, and without namespaces: from inside one, Java refers to types that
    have none in a way that only Java resolves."""
    if isinstance(node, dict):
        return {k: _plain(v) for k, v in node.items() if k not in ("logicalType", "namespace")}
    if isinstance(node, str):
        return node.rpartition(".")[2]
    return list(map(_plain, node)) if isinstance(node, list) else node
