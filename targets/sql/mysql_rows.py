"""Arrow columns as the rows of MySQL's INSERT."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.core.kernels import spans
from tailrace.targets.sql.session import Load
from tailrace.targets.sql.texts import joined, text_of

#: Rows are turned into text so much at a time.
PIECE_BYTES = 4 << 20
#: The server takes a third less time for a row than in statements of 1 MiB.
STATEMENT_BYTES = 128 << 10


def row_lists(loads: Sequence[Load], room: int) -> Iterator[bytes]:
    """`(1,'a'),(2,'b')`, in lists of at most `room` bytes. Raises `Rejected` for a longer row."""
    count = len(loads[0].values)
    step = max(1, count * PIECE_BYTES // max(1, sum(each.values.nbytes for each in loads)))
    for start in range(0, count, step):
        literals = [_literals(load.values.slice(start, step)) for load in loads]
        rows = joined(b"(", pc.binary_join_element_wise(*literals, b","), b"),")
        data, bounds, _ = spans(rows)
        if np.diff(bounds).max() > room:
            raise Rejected([], "the row is larger than the server's max_allowed_packet")
        first = 0
        while first < len(rows):
            limit = int(bounds[first]) + min(room, STATEMENT_BYTES)
            end = max(first + 1, int(np.searchsorted(bounds, limit, "right")) - 1)
            yield data[bounds[first] : bounds[end] - 1].tobytes()
            first = end


def _literals(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        # The server reads a double, and narrows that. With no exponent it would read a decimal.
        text = text_of(values.cast(pa.float64()))
        text = pc.if_else(pc.match_substring(text, "e"), text, joined(text, "e0"))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        text = text_of(values)
    elif pa.types.is_temporal(kind):
        text = joined("'", text_of(values), "'")
    else:
        # A doubled quote ends no string, whatever the session's mode.
        text = values.view(pa.binary())
        for special in (b"\\", b"'"):
            if special[0] in spans(text)[0]:
                text = pc.replace_substring(text, special, special * 2)
        text = joined(b"_binary'" if pa.types.is_binary(kind) else b"'", text, b"'")
    return text.view(pa.binary()).fill_null(b"NULL")
