"""From JSON values to a field's column. What does not fit gets a reason, and the rest goes on."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags
from tailrace.core.schemas import JSON
from tailrace.formats.json.scalars import Column, scalar_buffers
from tailrace.formats.json.values import BOOLEAN, NULL, NUMBER, OBJECT, STRING, Values
from tailrace.formats.parsers.datetimes import read_instants
from tailrace.formats.parsers.fields import INSTANT, TYPES, Field
from tailrace.formats.parsers.paths import opened, unquoted
from tailrace.formats.parsers.reasons import Reasons

_TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
#: False, true, false, true...
_TRUTHS = ("false", "true", "f", "t", "0", "1")


@dataclass(frozen=True, slots=True)
class _Cells(Column):
    """Turns what it refuses into null, so that one pass finds every bad row."""

    reasons: Reasons = field(kw_only=True)

    def refuse(self, bad: Flags, detail: str = "") -> None:
        if bad.any():
            subject = f"column {self.path} of type {_TYPE_NAMES[self.type]} got"
            self.reasons.note_kinds(bad, self.values.kinds, subject, detail)
            self.values.kinds[bad] = NULL

    def text(self) -> pa.Array:
        text, halves = unquoted(self.values)
        self.refuse(halves, "that holds half a surrogate pair")
        return text

    def matching(self, pattern: str, detail: str) -> pa.Array:
        text = Column.matching(self, pattern, detail)
        return (
            text if np.count_nonzero(self.values.kinds) == pc.count(text).as_py() else self.text()
        )


def read_column(
    values: Values, spec: Field, reasons: Reasons, rounded: set[str], *, required: bool
) -> pa.Array:
    """`rounded` gains the field's name if a time in it is finer than microseconds."""
    own = replace(values, kinds=values.kinds.copy())
    cells = _Cells(own, spec.type, spec.name, rounded=rounded, reasons=reasons)
    if required:
        cells.refuse(own.kinds == NULL, "but is a key" if spec.key else "but is required")
    if spec.type == JSON:
        return opened(own, OBJECT).json()
    if spec.type in (pa.string(), pa.binary()):
        return cells.text().view(spec.type)
    if spec.type == pa.bool_():
        return _booleans(cells)
    if spec.type == INSTANT:
        data = pa.py_buffer(read_instants(cells))
    else:
        [data] = scalar_buffers(cells)
    if spec.type == pa.float64():
        _refuse_underflow(cells, np.frombuffer(data, np.float64))
    valid = own.kinds != NULL
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(spec.type, len(valid), [bitmap, data])


def _booleans(cells: _Cells) -> pa.Array:
    cells.expect(BOOLEAN, STRING, NUMBER)
    places = pc.index_in(pc.ascii_lower(cells.text()), pa.array(_TRUTHS))
    unknown = places.is_null().to_numpy(zero_copy_only=False) & (cells.values.kinds != NULL)
    cells.refuse(unknown, "that is no boolean")
    return pc.bit_wise_and(places, 1).cast(pa.bool_())


def _refuse_underflow(cells: _Cells, numbers: np.ndarray) -> None:
    values = cells.values
    suspect = (
        (numbers == 0) & (values.kinds != NULL) & (values.ends - values.starts >= len("1e-400"))
    )
    if suspect.any():
        text, _ = unquoted(replace(values, kinds=values.kinds * suspect))
        lost = pc.match_substring_regex(text, "^[^eE]*[1-9]").fill_null(False)
        cells.refuse(lost.to_numpy(zero_copy_only=False), "that is out of range")
