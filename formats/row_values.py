"""Between values as Kafka Connect stores them and as a Python programmer expects them."""

import json
from base64 import b64decode, b64encode
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa

from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    TEMPORAL,
    TIME,
    TIMESTAMP,
    Schema,
)
from tailrace.formats.transforms.schemaless import note_of
from tailrace.formats.typed.decimals import MAX_DIGITS, from_text, scale_of

MAX_DEPTH = 200
EPOCH = datetime(1970, 1, 1)
NANOS = {"ms": 1_000_000, "us": 1000, "ns": 1}
NANOS_PER_DAY = 86_400 * 10**9


class Unfit(Exception):
    """A value that cannot be carried. The message does not quote it."""


class Struct(dict[str, Any]):
    """A dict that takes its schema along, wherever a transform moves it."""

    schema: Schema | None = None


class Instant(datetime):
    """A datetime that keeps its last three digits, until it is changed."""

    nanosecond = 0


def to_python(stored: Any, schema: Schema) -> Any:
    """`stored` is an item of the array's `to_pylist()`."""
    if stored is None:
        return None
    if schema.type == "json":
        return _noted_to_python(json.loads(stored, parse_float=Decimal), note_of(schema))
    if (scale := scale_of(schema)) is not None:
        sign, digits, _ = Decimal(int.from_bytes(stored, signed=True)).as_tuple()
        return Decimal((sign, digits, -scale))
    if schema.name == INSTANT and schema.type == "struct":
        return _time(stored["seconds"] * 10**9 + stored["nanos"], TEMPORAL["timestamp-nanos"])
    if schema.name in TEMPORAL and isinstance(stored, int):
        return _time(stored, TEMPORAL[schema.name])
    if schema.type == "struct":
        struct = Struct((name, to_python(stored[name], field)) for name, field in schema.fields)
        struct.schema = schema
        return struct
    if schema.keys and schema.values:
        pairs = [(to_python(k, schema.keys), to_python(v, schema.values)) for k, v in stored]
        return pairs if schema.keys.type in ("struct", "array", "map") else dict(pairs)
    if schema.values:
        return [to_python(item, schema.values) for item in stored]
    return stored


def _noted_to_python(value: Any, note: Schema | None) -> Any:
    if note is None:
        return value
    if isinstance(value, dict):
        return value | {k: _noted_to_python(value[k], n) for k, n in note.fields if k in value}
    if note.name in TEMPORAL and isinstance(value, int):
        return _time(value, TEMPORAL[note.name])
    return b64decode(value) if note.type == "bytes" and isinstance(value, str) else value


def _nanos_per_unit(kind: pa.DataType) -> int:
    return NANOS_PER_DAY if kind == pa.date32() else NANOS[kind.unit]


def _time(count: int, kind: pa.DataType) -> date | time:
    micros, nanos = divmod(count * _nanos_per_unit(kind), 1000)
    try:
        moment = EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        raise Unfit("it holds a time outside the years 1 to 9999, which Python has") from None
    if kind == pa.date32():
        return moment.date()
    if pa.types.is_time(kind):
        if moment.date() != EPOCH.date():
            raise Unfit("it holds a time of day outside the day")
        return moment.time()
    zone = UTC if kind.tz else None
    if not nanos:
        return moment.replace(tzinfo=zone)
    instant = Instant.combine(moment.date(), moment.time(), zone)
    instant.nanosecond = nanos
    return instant


def _nanos(value: date | time) -> int:
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value, None)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    since = value - EPOCH.replace(tzinfo=UTC if value.tzinfo else None)
    return since // timedelta(microseconds=1) * 1000 + getattr(value, "nanosecond", 0)


def usual_time_schema(value: date | time) -> Schema:
    if isinstance(value, datetime):
        return Schema("int64", True, TIMESTAMP if value.tzinfo else "local-timestamp-millis")
    return Schema("int32", True, DATE if isinstance(value, date) else TIME)


def decimal_bytes(value: Decimal | int, schema: Schema) -> bytes | None:
    """None if the schema's scale cannot hold the value."""
    scale, number = scale_of(schema), Decimal(value)
    return from_text(str(number), scale) if scale is not None and number.is_finite() else None


def from_python(value: Any, schema: Schema) -> Any:
    """An item for `column`. The value must fit the schema, as `schema_for` ensures."""
    if value is None:
        return None
    if schema.type == "json":
        return json_text(value, schema)
    if schema.name == DECIMAL:
        if stored := decimal_bytes(value, schema):
            return stored
        raise Unfit(f"a decimal is not finite, or has over {MAX_DIGITS} digits")
    if isinstance(value, date | time):
        if schema.name == INSTANT:
            return divmod(_nanos(value), 10**9)
        return _nanos(value) // _nanos_per_unit(TEMPORAL[schema.name or ""])
    if schema.type == "struct":
        return tuple(from_python(value[name], field) for name, field in schema.fields)
    if schema.keys and schema.values:
        pairs = value.items() if isinstance(value, dict) else value
        return [(from_python(k, schema.keys), from_python(v, schema.values)) for k, v in pairs]
    if schema.values:
        return [from_python(item, schema.values) for item in value]
    if schema.type.startswith("float"):
        return float(value)
    return value.encode() if isinstance(value, str) else value


def json_text(value: Any, schema: Schema) -> bytes:
    return orjson.dumps(_jsonable(value, note_of(schema), MAX_DEPTH))


def _jsonable(value: Any, note: Schema | None, levels: int) -> Any:
    if levels < 0:
        raise Unfit(f"it is nested over {MAX_DEPTH} levels deep")
    match value:
        case None | str() | bool():
            return value
        case int() | float() | Decimal():
            exact = Decimal(value)
            text = str(value if isinstance(value, float) else exact)
            return orjson.Fragment(text) if exact.is_finite() else str(exact)
        case bytes():
            return b64encode(value).decode()
        case date() | time():
            return from_python(value, note or usual_time_schema(value))
        case dict() if all(isinstance(name, str) for name in value):
            notes = dict(note.fields) if note else {}
            return {k: _jsonable(v, notes.get(k), levels - 1) for k, v in value.items()}
        case dict():
            return _jsonable(list(value.items()), None, levels)
        case list() | tuple():
            return [_jsonable(item, None, levels - 1) for item in value]
    raise Unfit(f"it holds a {type(value).__name__}, which is not a type that records carry")


def column(stored: list[Any], schema: Schema) -> pa.Array:
    return pa.array(stored, _storage(schema)).view(schema.arrow)


@lru_cache(256)
def _storage(schema: Schema) -> pa.DataType:
    """Arrow builds no extension type inside another type."""
    if schema.type == "struct":
        return pa.struct([(name, _storage(field)) for name, field in schema.fields])
    if schema.keys and schema.values:
        return pa.map_(_storage(schema.keys), _storage(schema.values))
    if schema.values:
        return pa.list_(_storage(schema.values))
    return pa.string() if schema.type == "json" else schema.arrow
