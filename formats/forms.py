"""Keys and values for a job that takes only bytes."""

import pyarrow as pa

from tailrace.config.keys import Settings
from tailrace.core.columns import Data
from tailrace.core.kernels import column_of
from tailrace.formats.converters.json import JsonSettings
from tailrace.formats.converters.plain import PlainSettings
from tailrace.formats.json.strings import gather
from tailrace.formats.json.values import NULL, Values
from tailrace.formats.typed import decimals
from tailrace.formats.typed.render import to_json


def schemas_come_with_records(converter: Settings) -> bool:
    """Whether a typed converter with these settings might give bytes or strings.

    Those of numbers take plain settings, and never do.
    """
    if isinstance(converter, JsonSettings):
        return converter.schemas
    return not isinstance(converter, PlainSettings)


def to_bytes(data: Data) -> pa.Array:
    """Bytes as they are, a string as UTF-8, a decimal as its digits, and all else as JSON text.

    Raises `Rejected`.
    """
    schema = data.schema
    if schema.type == "json":
        return json_bytes(data.array)
    if (scale := decimals.scale_of(schema)) is not None:
        return decimals.to_text(data.array, scale).view(pa.binary())
    if schema.type in ("bytes", "string"):
        return data.array.view(pa.binary())
    return json_bytes(to_json(data))


def json_bytes(column: pa.Array) -> pa.Array:
    """The text of a `JSON` column, with strings unquoted and null as null. It rejects nothing."""
    values = Values.of(column)
    data, offsets, _ = gather(values.data, values.starts, values.ends, values.kinds)
    return column_of(pa.binary(), data, offsets, values.kinds != NULL)
