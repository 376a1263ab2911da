"""Keys and values for a job that takes only bytes."""

import numpy as np
import pyarrow as pa

from tailrace.config.keys import Settings
from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import DECIMAL
from tailrace.formats.converters.json import JsonSettings
from tailrace.formats.converters.plain import PlainSettings
from tailrace.formats.json.values import NULL, STRING, Values


def schemas_come_with_records(converter: Settings) -> bool:
    """Whether a typed converter with these settings might give bytes or strings.

    Those of numbers take plain settings, and never do.
    """
    if isinstance(converter, JsonSettings):
        return converter.schemas
    return not isinstance(converter, PlainSettings)


def to_bytes(data: Data) -> pa.Array:
    """Bytes as they are, and strings as UTF-8. Raises `Rejected` for any other value."""
    schema = data.schema
    if schema.type == "json":
        values = Values.of(data.array)
        _refuse((values.kinds != NULL) & (values.kinds != STRING), "JSON other than a string")
        return values.text("the string").view(pa.binary())
    if schema.type in ("bytes", "string") and schema.name != DECIMAL:
        return data.array.view(pa.binary())
    _refuse(
        data.array.is_valid(), f"of type {'decimal' if schema.name == DECIMAL else schema.type}"
    )
    return pa.nulls(len(data), pa.binary())


def _refuse(bad: pa.Array | np.ndarray, what: str) -> None:
    if len(rows := np.flatnonzero(bad)):
        raise Rejected(rows.tolist(), f"it is {what}, and the target takes bytes or a string")
