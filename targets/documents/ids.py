"""A row's key as the id that Yandex Data Transfer gives its document.

That is each key column as Go prints it, escaped and joined. Where two keys would get one id, one
of them is written in a form that those escapes never give.
"""

import hashlib
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, kernel, spans
from tailrace.formats.json.strings import offsets_of, utf8

MOST_OPENSEARCH_BYTES = 512
_NULL = "<nil>"
_HEX = np.frombuffer(b"0123456789ABCDEF", np.uint8)
_PERCENT, _PLUS, _SPACE = b"%+ "
_UNRESERVED = np.array([bytes([byte]).isalnum() or byte in b"-_.~ " for byte in range(256)])


def mongodb_ids(changes: Changes) -> pa.Array:
    parts = []
    for text, odd in _key_texts(changes):
        escaped = _replace(_replace(text.fill_null(_NULL), "\\", "\\\\"), "-", "\\-")
        parts.append(_patch(escaped, odd, text, lambda value: f"\\x{value.hex()}"))
    return pc.binary_join_element_wise(*parts, "-")


def opensearch_ids(changes: Changes) -> pa.Array:
    texts, parts = _key_texts(changes), []
    for number, (text, odd) in enumerate(texts, 1):
        plain = text.fill_null(_NULL)
        if number < len(texts):
            # The backslash would read as the escape of the dot that follows.
            odd = odd | _flags(pc.ends_with(plain, "\\"))
        elif number == 1:
            odd = odd | _flags(pc.equal(pc.binary_length(plain), 0))
        escaped = _url_escaped(_replace(plain, ".", "\\."))
        parts.append(_patch(escaped, odd, text, lambda value: f"!{value.hex()}"))
    ids = pc.binary_join_element_wise(*parts, ".")
    long = _flags(pc.greater(pc.binary_length(ids), MOST_OPENSEARCH_BYTES))
    if len(parts) == 1:
        # A bare digest could be another row's key.
        return _patch(ids, long, ids, lambda value: f"!!{hashlib.sha256(value).hexdigest()}")
    return _patch(ids, long, ids, lambda v: hashlib.sha1(v, usedforsecurity=False).hexdigest())


def bad_utf8(column: pa.Array) -> Flags:
    bad = np.zeros(len(column), np.bool_)
    try:
        utf8(column)
    except Rejected as rejected:
        bad[rejected.rows] = True
    return bad


def _key_texts(changes: Changes) -> list[tuple[pa.Array, Flags]]:
    """In the order of the columns: the text, unchecked, and the rows that need the other form."""
    texts = []
    for name, column in zip(changes.rows.schema.names, changes.rows.columns, strict=True):
        if name not in changes.table.key:
            continue
        if pa.types.is_list(column.type):
            raise Fatal(f"{changes.table}: the key column {name} is a list, which makes no id")
        text = _go_text(column)
        odd = _flags(pc.equal(text, _NULL))
        texts.append((text, odd | bad_utf8(column) if column.type == pa.binary() else odd))
    return texts


def _go_text(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    if column.type == pa.binary():
        return column.view(pa.string())
    if pa.types.is_floating(column.type):
        # Adding zero makes one key of 0 and -0.
        numbers = pc.add(column, pa.scalar(0, column.type)).cast(pa.string()).to_pylist()
        return pa.array([text and _go_float(Decimal(text)) for text in numbers], pa.string())
    if pa.types.is_timestamp(column.type):
        text = column.view(pa.timestamp("us")).cast(pa.string())
        trimmed = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
        return pc.binary_join_element_wise(trimmed, "+0000 UTC", " ")
    if pa.types.is_date(column.type) or pa.types.is_time(column.type):
        return column.view(f"int{column.type.bit_width}").cast(pa.string())
    return column.cast(pa.string())


def _go_float(number: Decimal) -> str:
    if not number.is_finite():
        return "NaN" if number.is_nan() else "+Inf" if number > 0 else "-Inf"
    exponent = number.adjusted()
    if -4 <= exponent < 6:
        return f"{number.normalize():f}"
    return f"{number.scaleb(-exponent).normalize():f}e{exponent:+03}"


def _flags(column: pa.Array) -> Flags:
    return column.fill_null(False).to_numpy(zero_copy_only=False)


def _replace(text: pa.Array, old: str, new: str) -> pa.Array:
    return pc.replace_substring(text, old, new) if (spans(text)[0] == ord(old)).any() else text


def _patch(text: pa.Array, rows: Flags, source: pa.Array, form: Callable[[bytes], str]) -> pa.Array:
    if not rows.any():
        return text
    values = source.view(pa.binary()).filter(rows).to_pylist()
    return pc.replace_with_mask(text, rows, pa.array(map(form, values), pa.string()))


def _url_escaped(text: pa.Array) -> pa.Array:
    data, offsets, valid = spans(text)
    room = offsets_of(np.diff(offsets).astype(np.int64) * 3)
    out = np.empty(room[-1], np.uint8)
    _escape(data, offsets, out, room)
    return column_of(pa.string(), out, room, valid)


@kernel
def _escape(data: Bytes, offsets: Int32s, out: Bytes, bounds: Int32s) -> None:
    to = 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            byte = data[at]
            if _UNRESERVED[byte]:
                out[to] = _PLUS if byte == _SPACE else byte
                to += 1
            else:
                out[to], out[to + 1], out[to + 2] = _PERCENT, _HEX[byte >> 4], _HEX[byte & 15]
                to += 3
        bounds[row + 1] = to
