"""Typed values as the text that Connect makes of them, in a cast or in a header."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data, among, interleave, rows_by
from tailrace.formats.json.faults import Budget
from tailrace.formats.text import MS_PER_DAY
from tailrace.formats.transforms.date_printing import print_dates
from tailrace.formats.transforms.instants import instants, is_java_date
from tailrace.formats.transforms.lists import bracketed
from tailrace.formats.transforms.schemaless import convert_each
from tailrace.formats.transforms.structs import Struct
from tailrace.formats.typed.decimals import scale_of
from tailrace.formats.typed.nesting import is_instant, items, valid_rows
from tailrace.formats.typed.text import java_text

_DATE_PATTERNS = ("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'", "yyyy-MM-dd", "HH:mm:ss.SSS'Z'")


def scalar_text(data: Data) -> pa.Array:
    return _date_text(data) if is_java_date(data.schema) else java_text(data)


def _date_text(data: Data) -> pa.Array:
    """The value, not the type, picks the form: a midnight is a date, and the first day a time."""
    millis, _ = instants(data)
    forms = np.where(millis // MS_PER_DAY == 0, 2, millis % MS_PER_DAY == 0)
    groups = rows_by(forms)
    texts = [print_dates(millis[rows], _DATE_PATTERNS[forms[rows[0]]]) for rows in groups]
    return pc.if_else(valid_rows(data.array), interleave(pa.string(), groups, texts), None)


def header_text(data: Data) -> pa.Array:
    """As SimpleHeaderConverter writes values."""
    budget = Budget(data.array.get_total_buffer_size())
    return convert_each(data, pa.string(), lambda typed: _text(typed, budget))


def _text(data: Data, budget: Budget) -> pa.Array:
    schema, array = data.schema, data.array
    if schema.type == "json":
        return array.storage
    if schema.type == "struct" and not is_instant(schema):
        struct, pieces = Struct(data, True, budget), list[object]()
        budget.charge(int(struct.present.sum()) * sum(len(name) for name, _ in schema.fields))
        for name, _ in schema.fields:
            label = _quoted(pa.array([name]))[0].as_py()
            text = _embedded(struct.get(name), budget)
            pieces += [f",{label}:" if pieces else f"{label}:", text]
        return _joined("{", *pieces, pc.if_else(struct.present, "}", None))
    if not schema.values:
        return scalar_text(data)
    offsets, inner = items(array)
    rows = np.repeat(np.arange(len(array)), np.diff(offsets))
    with among(rows):
        if schema.keys:
            keys, values = map(Data, inner.flatten(), (schema.keys, schema.values))
            texts = _joined(_embedded(keys, budget), ":", _embedded(values, budget))
        else:
            texts = _embedded(Data(inner, schema.values), budget)
    return bracketed("{}" if schema.keys else "[]", texts, rows, valid_rows(array))


def _embedded(data: Data, budget: Budget) -> pa.Array:
    text = _text(data, budget)
    if data.schema.type in ("string", "bytes") and scale_of(data.schema) is None:
        text = _quoted(text)
    return text.fill_null("null")


def _quoted(text: pa.Array) -> pa.Array:
    escaped = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    return _joined('"', escaped, '"')


def _joined(*pieces: object) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")
