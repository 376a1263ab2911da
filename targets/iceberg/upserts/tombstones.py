"""Reading the keys of tombstones. No I/O."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core import schemas as connect
from tailrace.core.columns import Data, Mixed, Rows, among
from tailrace.core.kernels import Flags
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.scalars import EpochUnit
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import ZEROS_STRIPPED, checked, compact
from tailrace.formats.json.values import OBJECT, Values
from tailrace.formats.typed.nesting import nested, valid_rows
from tailrace.formats.typed.table import to_table

_MEMBER = "key"
#: How a registry's frame, a big-endian number and a struct from the string converter begin.
_ENCODED = r"^(\x00|Struct\{)"


def opened(keys: Mixed) -> Mixed:
    """With JSON in place of text that is an object, or of bytes that are one or a quoted string.

    Only tombstones come here, so no other record is bad for a key that nothing would read.
    """
    groups: list[tuple[Rows, Data]] = []
    for rows, data in keys.groups:
        is_json = _hold_json(data) if _is_plain(data) else np.zeros(len(data), np.bool_)
        if len(some := np.flatnonzero(is_json)):
            with among(rows[some]):
                groups.append((rows[some], Data(checked(utf8(data.take(some).array)))))
        if len(rest := np.flatnonzero(~is_json)):
            groups.append((rows[rest], data.take(rest)))
    return Mixed(groups)


def _is_plain(data: Data) -> bool:
    return data.schema.type in ("bytes", "string") and not data.schema.name


def _hold_json(data: Data) -> Flags:
    openings = [b"{", b'"'] if data.schema.type == "bytes" else [b"{"]
    first = pc.binary_slice(data.array.view(pa.binary()), 0, 1)
    _, verdicts, _ = compact(data.array)
    opens = pc.is_in(first, pa.array(openings)).to_numpy(zero_copy_only=False)
    return opens & (verdicts <= ZEROS_STRIPPED)


def flags(column: Mixed, check: Callable[[Data], Flags]) -> Flags:
    result = np.zeros(len(column), np.bool_)
    for rows, data in column.groups:
        result[rows] = check(data)
    return result


def have_members(data: Data) -> Flags:
    if data.schema.type == "json":
        return Values.of(data.array).kinds == OBJECT
    return valid_rows(data.array) & (data.schema.type in ("struct", "map"))


def as_values(keys: Mixed) -> Mixed:
    """To be routed as values are: a key with no members becomes an empty object."""
    groups = []
    for rows, data in keys.groups:
        has_members = have_members(data)
        if len(some := np.flatnonzero(has_members)):
            groups.append((rows[some], data.take(some)))
        if len(rest := rows[~has_members]):
            groups.append((rest, Data(checked(pa.repeat("{}", len(rest))))))
    return Mixed(groups)


def scalars(keys: Mixed, kind: pa.DataType, epoch_unit: EpochUnit) -> pa.Array:
    """Keys with no members, as a column of this type would hold them. Raises `Rejected`."""
    takes_bytes = pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    column = pa.schema([pa.field(_MEMBER, kind, nullable=False)])

    def typed(data: Data) -> pa.Array:
        if _is_plain(data) and not takes_bytes:
            is_encoded = pc.match_substring_regex(data.array, _ENCODED)
            refuse(
                is_encoded.to_numpy(zero_copy_only=False),
                "its key is in an encoding that key.converter does not read",
            )
            if data.schema.type == "bytes":
                data = Data(utf8(data.array, "its key is not valid UTF-8: set key.converter"))
        schema = connect.Schema("struct", fields=((_MEMBER, data.schema),))
        rows = Data(nested(schema.arrow, np.ones(len(data), np.bool_), [data.array]), schema)
        return to_table(Mixed.of(rows), column, epoch_unit=epoch_unit).batch.column(0)

    return keys.join(kind, typed)
