"""The converters of one big-endian number, or one boolean byte."""

from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.config.keys import Settings
from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Rejected
from tailrace.core.kernels import spans
from tailrace.core.schemas import Schema, Type
from tailrace.formats.converters import Converter
from tailrace.formats.converters.plain import PlainSettings
from tailrace.formats.json.faults import refuse


def _convert(schema: Schema, _settings: Settings, column: pa.Array) -> Mixed:
    """Unlike those of other converters, a null keeps the schema, as it does in Java."""
    stored = np.dtype(np.uint8 if schema.type == "boolean" else schema.type)
    data, offsets, valid = spans(column)
    sizes = np.diff(offsets)
    if len(bad := np.flatnonzero(valid & (sizes != stored.itemsize))):
        needed = f"where {schema.type} takes {stored.itemsize}"
        raise Rejected(bad.tolist(), [f"{size} bytes, {needed}" for size in sizes[bad].tolist()])
    numbers = np.zeros(len(valid), stored)
    places = offsets[:-1][valid, np.newaxis] + np.arange(stored.itemsize)
    numbers[valid] = data[places].view(stored.newbyteorder(">")).ravel()
    if schema.type == "boolean":
        refuse(numbers > 1, "a boolean must be the byte 0 or 1")
        numbers = numbers.view(np.bool_)
    return Mixed.of(Data(pa.array(numbers, mask=~valid), schema))


def _converter(kind: Type) -> Converter:
    return Converter(PlainSettings, "typed", partial(_convert, Schema(kind, optional=True)))


BOOLEAN = _converter("boolean")
SHORT = _converter("int16")
INTEGER = _converter("int32")
LONG = _converter("int64")
FLOAT = _converter("float32")
DOUBLE = _converter("float64")
