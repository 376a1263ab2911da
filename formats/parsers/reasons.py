"""Why rows cannot be read, noted for whole columns at once, and the checks of text and JSON."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, spans
from tailrace.formats.json.scalars import KIND_NAMES
from tailrace.formats.json.strings import bad_utf8
from tailrace.formats.json.syntax import FAULTS, ZEROS_STRIPPED, compact


class Reasons:
    """Each row keeps the first reason that it is given. None quotes a record."""

    def __init__(self, count: int) -> None:
        self._texts = [""]
        self._codes = np.zeros(count, np.int32)
        self._places = np.full(count, -1, np.int32)

    @property
    def bad(self) -> Flags:
        return self._codes > 0

    def note(self, bad: Flags, text: str, places: Int32s | None = None) -> None:
        """`places` holds, for every row, the byte at which its fault is."""
        if bad.any():
            fresh = bad & (self._codes == 0)
            self._codes[fresh] = len(self._texts)
            self._texts.append(text)
            if places is not None:
                self._places[fresh] = places[fresh]

    def note_kinds(self, bad: Flags, kinds: Bytes, before: str, after: str = "") -> None:
        """A reason that names the kind of each row's JSON value."""
        if bad.any():
            for kind, name in KIND_NAMES.items():
                self.note(bad & (kinds == kind), f"{before} {name} {after}".rstrip())

    def texts(self) -> pa.Array:
        """Of the bad rows."""
        bad = self.bad
        texts, places = pa.array(self._texts).take(self._codes[bad]), self._places[bad]
        digits = pa.array(places, mask=places < 0).cast(pa.string())
        return pc.binary_join_element_wise(texts, digits, " at byte ", null_handling="skip")


def as_text(column: pa.Array, reasons: Reasons, what: str) -> pa.Array:
    """Bytes as strings, with no copy. Bad rows turn null."""
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        places = bad_utf8(column)
    reasons.note(places >= 0, f"{what} is not valid UTF-8", places)
    data, offsets, valid = spans(column)
    return column_of(pa.string(), data, offsets, valid & (places < 0))


def as_json(text: pa.Array, reasons: Reasons, what: str) -> pa.Array:
    """Strings as a `JSON` column. Only the rows with no reason may be used."""
    values, verdicts, stops = compact(text)
    # Converters forgive this, as Connect's do, but the postal code 01234 is not 1234.
    padded = verdicts == ZEROS_STRIPPED
    reasons.note(padded, f"{what} is not valid JSON: a number has a leading zero")
    if values.null_count > text.null_count:
        for verdict, fault in FAULTS.items():
            reasons.note(verdicts == verdict, f"{what} is not valid JSON: {fault}", stops)
        reasons.note(spans(text)[2] & ~spans(values)[2], f"{what} is not valid JSON: it is blank")
    return values
