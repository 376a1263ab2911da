"""Finding a schema for JSON objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.formats.json.names import fields_in, item_in, types_in
from tailrace.formats.json.numbers import TOO_LARGE, scaled_int64
from tailrace.formats.json.values import ARRAY, BOOLEAN, NUMBER, OBJECT, STRING, Values

#: Counted over all levels.
MAX_COLUMNS = 2000
MAX_COLUMN_DEPTH = 32

_EXACT_IN_DOUBLE = 2**53


def infer(
    values: pa.Array, *, case_insensitive: bool = False, known: Sequence[pa.Field] = ()
) -> pa.Schema:
    """The columns, all nullable, for the objects in a `JSON` column. Other rows are ignored.

    A member that is only ever null or empty gets no column. One of several kinds takes the
    first, and `to_arrow` then converts or rejects the rest. Raises `Rejected` past the limits:
    with no rows for too many columns, as that is no one record's fault.

    `known` are the columns that a table has. Where one is a map, an object's names are keys and
    not columns. One that is not nested is left out.
    """
    return pa.schema(_Inference(case_insensitive).fields(Values.of(values), 1, known))


@dataclass(slots=True)
class _Inference:
    case_insensitive: bool
    columns: int = 0

    def fields(self, objects: Values, depth: int, known: Sequence[pa.Field]) -> list[pa.Field]:
        members = objects.split(OBJECT)
        names, codes = members.distinct_names()
        if self.case_insensitive:
            first: dict[str, int] = {}
            merged = [first.setdefault(name.lower(), code) for code, name in enumerate(names)]
            codes = np.array(merged, np.int32)[codes]
        kept = members.last_of_each(codes)
        kept = kept[members.values.telling()[kept]]
        kept = kept[np.argsort(codes[kept], kind="stable")]
        _, starts = np.unique(codes[kept], return_index=True)
        fields, has = [], types_in(known, names, case_insensitive=self.case_insensitive)
        for start, end in zip(starts, [*starts[1:], len(kept)], strict=False):
            group = kept[start:end]
            self.columns += 1
            with members.blaming_parents(group):
                if self.columns > MAX_COLUMNS:
                    raise Rejected([], f"the records would need over {MAX_COLUMNS} columns")
                kind = self._type(members.values.take(group), depth, has[codes[group[0]]])
            if kind is not None:
                fields.append(pa.field(names[codes[group[0]]], kind))
        return fields

    def _type(self, values: Values, depth: int, has: pa.DataType | None) -> pa.DataType | None:
        if has is not None and not pa.types.is_nested(has):
            return None
        telling = np.flatnonzero(values.telling())
        if len(telling) and depth > MAX_COLUMN_DEPTH:
            reason = f"columns would be nested more than {MAX_COLUMN_DEPTH} levels deep"
            raise Rejected(telling.tolist(), reason)
        for kind in dict.fromkeys(values.kinds[telling].tolist()):
            if kind == STRING:
                return pa.string()
            if kind == BOOLEAN:
                return pa.bool_()
            if kind == NUMBER:
                return _number_type(values.take(np.flatnonzero(values.kinds == NUMBER)))
            if kind == OBJECT and (has is None or not pa.types.is_map(has)):
                if fields := self.fields(values, depth + 1, fields_in(has)):
                    return pa.struct(fields)
            else:
                items = values.split(kind)
                with items.blaming_parents():
                    element = self._type(items.values, depth + 1, item_in(has))
                if element is not None:
                    return pa.list_(element) if kind == ARRAY else pa.map_(pa.string(), element)
        return None


def _number_type(numbers: Values) -> pa.DataType:
    """String, where a numeric type would not hold some integer exactly or some number at all."""
    text = numbers.text("a number")
    whole = ~pc.match_substring_regex(text, "[.eE]").to_numpy(zero_copy_only=False)
    integers, outcomes = scaled_int64(numbers.take(np.flatnonzero(whole)))
    if (outcomes == TOO_LARGE).any():
        return pa.string()
    if whole.all():
        return pa.int64()
    inexact = (integers > _EXACT_IN_DOUBLE) | (integers < -_EXACT_IN_DOUBLE)
    if inexact.any() or np.isinf(text.cast(pa.float64()).to_numpy()).any():
        return pa.string()
    return pa.float64()
