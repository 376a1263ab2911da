"""Rows of typed fields as the bytes of a value or a key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import Bytes, Flags, Int32s, kernel, spans
from tailrace.formats.json.values import Values
from tailrace.formats.publish.arrow_values import to_data
from tailrace.formats.typed.render import to_json

_NEEDS_QUOTES = np.isin(np.arange(256), list(b',"\r\n'))


def json_objects(rows: pa.StructArray) -> pa.Array:
    return to_json(to_data(rows, "", for_text=True)).storage.view(pa.binary())


def csv_rows(rows: pa.StructArray) -> pa.Array:
    """As RFC 4180 has them, with no line end. Null is empty, and bytes are base64."""
    cells = [_quoted(as_text(rows.field(i), field.name)) for i, field in enumerate(rows.type)]
    return pc.binary_join_element_wise(*cells, ",", null_handling="replace").view(pa.binary())


def as_text(array: pa.Array, name: str) -> pa.Array:
    """Strings as they are, and all else as JSON spells it, without quotes."""
    data = to_data(array, name, for_text=True)
    return data.array if data.schema.type == "string" else _unquoted(data, name)


def as_bytes(array: pa.Array, name: str) -> pa.Array:
    data = to_data(array, name, for_text=True)
    is_plain = data.schema.type in ("bytes", "string")
    return (data.array if is_plain else _unquoted(data, name)).view(pa.binary())


def _unquoted(data: Data, name: str) -> pa.Array:
    return Values.of(to_json(data)).text(f"field {name}")


def _quoted(text: pa.Array) -> pa.Array:
    if not (special := _holds_special(*spans(text)[:2])).any():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(special, quoted, text)


@kernel
def _holds_special(data: Bytes, bounds: Int32s) -> Flags:
    found = np.zeros(len(bounds) - 1, np.bool_)
    for row in range(len(found)):
        is_special = False
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            is_special |= _NEEDS_QUOTES[data[at]]
        found[row] = is_special
    return found
