"""The events as a transfer's source holds them: plain, or as Debezium's changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.encodings import Encode, Encoding, connect_schema
from tailrace.core.headers import no_headers
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records

TABLE = "events"
#: For `parser.fields`.
FIELDS = (
    "id:int64, type:utf8, ts:int64, user_id:int64, session:utf8, url:utf8, referrer:utf8, "
    "campaign:utf8, country:utf8, os:utf8=device.os, browser:utf8=device.browser, "
    "mobile:boolean=device.mobile, price:double, quantity:int64"
)
JSON_LINES = Encoding(keys={"parser": "json", "parser.fields": FIELDS})

_ROW = {
    **{"id": int, "version": int, "type": str, "ts": int, "user_id": int},
    **dict.fromkeys(("session", "url", "referrer", "campaign", "country", "os", "browser"), str),
    **{"mobile": bool, "price": float, "quantity": int},
}
_SOURCE = {
    **{"version": "3.3.1.Final", "connector": "postgresql", "name": "shop"},
    **{"ts_ms": 1_767_225_600_000, "snapshot": "false", "db": "shop", "schema": "public"},
    **{"table": TABLE, "txId": 771, "lsn": 24_023_128},
}
_KEY_SCHEMA = orjson.dumps(connect_schema({"id": int}) | {"name": "shop.public.events.Key"})


def flattened(event: bytes) -> dict[str, Any]:
    row = orjson.loads(event)
    device = row.pop("device")
    return row | device


def _change_schema() -> bytes:
    row = connect_schema(_ROW) | {"optional": True, "name": "shop.public.events.Value"}
    # `ts` stays a number: with UNNEST on, the JDBC sink fails on its own timestamp type.
    source = connect_schema({name: type(value) for name, value in _SOURCE.items()})
    members = {
        "before": row,
        "after": row,
        "source": source | {"name": "io.debezium.connector.postgresql.Source"},
        "op": connect_schema(str),
        "ts_ms": connect_schema(int),
    }
    fields = [schema | {"field": name} for name, schema in members.items()]
    return orjson.dumps({"type": "struct", "fields": fields, "name": "shop.public.events.Envelope"})


def _changes(op: str) -> Encoding:
    schema = _change_schema()

    def value(event: bytes) -> bytes:
        row = {"version": 1, **flattened(event)}
        change = {"before": None, "after": row, "source": _SOURCE, "op": op, "ts_ms": row["ts"]}
        return b'{"schema":%s,"payload":%s}' % (schema, orjson.dumps(change))

    def key(event: bytes) -> bytes:
        return b'{"schema":%s,"payload":%s}}' % (_KEY_SCHEMA, event.partition(b",")[0])

    return Encoding(lambda _: value, {"parser": "debezium"}, key_of=key)


INSERTS, UPDATES = _changes("c"), _changes("u")


def as_records(
    events: Sequence[bytes], encode: Encode, key_of: Encode | None, start: int = 0
) -> Records:
    """As a task would fetch them."""
    count, offsets = len(events), np.arange(start, start + len(events))
    keys = map(key_of, events) if key_of else (b"%d" % offset for offset in offsets.tolist())
    columns = (pa.array(list(each), pa.binary()) for each in (keys, map(encode, events)))
    origin, timestamps = TopicPartition(TABLE, 0), offsets + _SOURCE["ts_ms"]
    return Records(origin, start, start + count, offsets, timestamps, *columns, no_headers(count))
