"""Lines of JSON as fields. Members stay text, so that no number changes."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.members import Members
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import SOUND, ZEROS_STRIPPED, checked, compact
from tailrace.formats.json.values import BOOLEAN, NULL, NUMBER, OBJECT, Values
from tailrace.formats.publish.blocks import NOT_UTF8

_OPEN, _CLOSE, _COMMA = b"{},"


def written_rows(lines: pa.Array) -> Flags:
    """Which lines are more than blanks."""
    data, bounds, _ = spans(lines)
    written = np.diff(bounds) > 0
    indented = np.flatnonzero(written)[data[bounds[:-1][written]] <= ord(" ")]
    if len(indented):
        blank = pc.match_substring_regex(lines.take(indented), r"^\s*$")
        written[indented] = ~blank.to_numpy(zero_copy_only=False)
    return written


class Objects:
    """Raises `Rejected` for a line that is not one JSON object."""

    def __init__(self, lines: pa.Array, *, splits: bool) -> None:
        text = utf8(lines, NOT_UTF8)
        self.json, verdicts, _ = compact(text)
        if (verdicts != SOUND).any():
            checked(text)
            refuse(verdicts == ZEROS_STRIPPED, "a number has a leading zero: put it in quotes")
        self._values = Values.of(self.json)
        refuse(self._values.kinds != OBJECT, "it is not a JSON object")
        self.names: list[str] = []
        if splits:
            self._items, self.names, self._codes = Members.of(self._values)

    def fields(self, names: list[str]) -> list[Values]:
        places = {name: place for place, name in enumerate(names)}
        targets = [places.get(name, -1) for name in self.names]
        return self._items.columns(self._codes, targets, len(names))

    def refuse_others(self, known: Collection[str]) -> None:
        others = [code for code, name in enumerate(self.names) if name not in known]
        found = np.flatnonzero(np.isin(self._codes, others) & (self._items.values.kinds != NULL))
        if len(found):
            reason = "field {} is not among the columns: list it in input.types"
            reasons = [reason.format(self.names[code]) for code in self._codes[found].tolist()]
            raise Rejected(range(len(found)), reasons).among(self._items.parents(found))

    def without(self, names: Collection[str]) -> pa.Array:
        if not (dropped := [code for code, name in enumerate(self.names) if name in names]):
            return self.json.storage.view(pa.binary())
        items, kept = self._items, np.ones(len(self.names), np.bool_)
        kept[dropped] = False
        spanned = items.offsets, items.name_starts, items.values.ends, kept[self._codes]
        joined = _join(self._values.data, *spanned)
        return column_of(pa.binary(), *joined, np.ones(len(self._values), np.bool_))


def inferred_type(values: Values) -> pa.DataType:
    """By the first value. Objects and arrays are published as their JSON text."""
    kind = values.kinds[np.argmax(values.kinds != NULL)]
    if kind == NUMBER:
        return pa.float64() if values.fractional().any() else pa.int64()
    return pa.bool_() if kind == BOOLEAN else pa.string()


def refuse_other_kinds(values: Values, kind: pa.DataType, name: str) -> None:
    """Where a type was only inferred, "007" must not become a number, nor 7 a string."""
    if kind == pa.string():
        fits = (values.kinds != NUMBER) & (values.kinds != BOOLEAN)
    else:
        fits = np.isin(values.kinds, (NULL, BOOLEAN if kind == pa.bool_() else NUMBER))
    refuse(~fits, f"field {name} has another type in the first lines: give one in input.types")


@kernel
def _join(
    data: Bytes, offsets: Int32s, starts: Int32s, ends: Int32s, kept: Flags
) -> tuple[Bytes, Int32s]:
    out, bounds, at = np.empty(len(data), np.uint8), np.zeros(len(offsets), np.int32), 0
    for row in range(len(offsets) - 1):
        for member in range(offsets[row], offsets[row + 1]):
            if kept[member]:
                out[at] = _COMMA
                at = copy_bytes(out, at + 1, data, starts[member], ends[member] - starts[member])
        at += at == bounds[row]
        out[bounds[row]], out[at] = _OPEN, _CLOSE
        at = bounds[row + 1] = at + 1
    return out[:at], bounds
