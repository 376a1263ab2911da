"""Finding each field's value in JSON objects, and the members that no field takes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.core.kernels import column_of
from tailrace.core.schemas import JSON
from tailrace.formats.json.members import Members
from tailrace.formats.json.scan import BACKSLASH, SPACE
from tailrace.formats.json.strings import bad_utf8, gather
from tailrace.formats.json.syntax import SOUND, compact
from tailrace.formats.json.values import ARRAY, NULL, OBJECT, STRING, Values
from tailrace.formats.parsers.fields import Field, Having
from tailrace.formats.parsers.reasons import Reasons


def unquoted(values: Values) -> tuple[pa.Array, np.ndarray]:
    """As `Values.text`, with null for the strings that hold half a surrogate pair, and which."""
    data, offsets, has_halves = gather(values.data, values.starts, values.ends, values.kinds)
    valid, halves = values.kinds != NULL, np.zeros(len(values), np.bool_)
    if has_halves:
        halves = bad_utf8(column_of(pa.binary(), data, offsets, valid)) >= 0
    return column_of(pa.string(), data, offsets, valid & ~halves), halves


def opened(values: Values, kind: int) -> Values:
    """With each string that holds the JSON text of a value of this kind replaced by that value."""
    first = values.data.take(values.starts + 1, mode="clip") if len(values.data) else values.kinds
    likely = (values.kinds == STRING) & ((first == kind) | (first == BACKSLASH) | (first == SPACE))
    if not likely.any():
        return values
    inner, verdicts, _ = compact(unquoted(replace(values, kinds=values.kinds * likely))[0])
    holds = (Values.of(inner).kinds == kind) & (verdicts == SOUND)
    return Values.of(pc.if_else(holds, inner.storage, values.json().storage))


def members_of(objects: Values, reasons: Reasons, what: str) -> Members:
    try:
        return Members.of(objects)
    except Rejected as rejected:
        bad = np.isin(np.arange(len(objects)), rejected.rows)
    reasons.note(bad, f"{what} has a name that holds half a surrogate pair")
    return Members.of(replace(objects, kinds=objects.kinds * ~bad))


def named(members: Members, names: Sequence[str]) -> list[Values]:
    places = {name: place for place, name in enumerate(names)}
    targets = [places.get(name, -1) for name in members.names]
    return members.items.columns(members.codes, targets, len(names))


def follow(
    values: Values, fields: Sequence[Field], depth: int, reasons: Reasons
) -> dict[str, Values]:
    """By name, the values of fields whose first `depth` steps have all led to `values`."""
    found = {field.name: values for field in fields if len(field.steps) == depth}
    onward: dict[object, list[Field]] = {}
    for field in fields:
        if len(field.steps) > depth:
            onward.setdefault(field.steps[depth], []).append(field)
    if names := [step for step in onward if isinstance(step, str)]:
        what = f"the path of column {onward[names[0]][0].name}"
        members = members_of(_containers(values, OBJECT, reasons, what), reasons, what)
        for name, member in zip(names, named(members, names), strict=True):
            found |= follow(member, onward[name], depth + 1, reasons)
    if choices := [step for step in onward if isinstance(step, int | Having)]:
        what = f"the path of column {onward[choices[0]][0].name}"
        elements = _elements(_containers(values, ARRAY, reasons, what), choices, reasons, what)
        for step, element in zip(choices, elements, strict=True):
            found |= follow(element, onward[step], depth + 1, reasons)
    return found


def _containers(values: Values, kind: int, reasons: Reasons, what: str) -> Values:
    """A null or an empty string has nothing in it. Any other value must be of this kind."""
    values = opened(values, kind)
    is_empty = (values.kinds == STRING) & (values.ends - values.starts == len('""'))
    wrong = (values.kinds != kind) & (values.kinds != NULL) & ~is_empty
    needed = "an object" if kind == OBJECT else "an array"
    reasons.note_kinds(wrong, values.kinds, f"{what} meets", f"in place of {needed}")
    return values


def _elements(
    arrays: Values, steps: Sequence[int | Having], reasons: Reasons, what: str
) -> list[Values]:
    items = arrays.split(ARRAY)
    count, starts, ends = len(items.values), items.offsets[:-1], items.offsets[1:]
    if not count:
        return [replace(arrays, kinds=np.zeros_like(arrays.kinds))] * len(steps)
    texts = {}
    if names := [*{step.member for step in steps if isinstance(step, Having)}]:
        inner = Reasons(count)
        members = named(members_of(items.values, inner, what), names)
        texts = {name: unquoted(each)[0] for name, each in zip(names, members, strict=True)}
        blamed = np.isin(np.arange(len(arrays)), items.parents(np.flatnonzero(inner.bad)))
        reasons.note(blamed, f"{what} has a name that holds half a surrogate pair")

    def element(step: int | Having) -> Values:
        if isinstance(step, int):
            chosen = starts.astype(np.int64) + step
        else:
            matches = np.flatnonzero(pc.equal(texts[step.member], step.text).fill_null(False))
            chosen = np.append(matches, count)[np.searchsorted(matches, starts)]
        found = items.values.take(np.minimum(chosen, count - 1))
        return replace(found, kinds=found.kinds * (chosen < ends))

    return [element(step) for step in steps]


def rest_of(members: Members, taken: Collection[str], *, unescape: bool) -> pa.Array:
    """A `JSON` object of each row's other members."""
    items, names, codes = members
    kept = items.last_of_each(codes)
    kept = kept[np.array([name not in taken for name in names], np.bool_)[codes[kept]]]
    values = items.values.take(kept)
    values = opened(values, STRING) if unescape else values
    texts = values.json().storage.fill_null("null")
    pairs = pc.binary_join_element_wise(items.names(kept).json().storage, texts, ":")
    lists = pa.ListArray.from_arrays(np.searchsorted(kept, items.offsets).astype(np.int32), pairs)
    objects = pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")
    return pa.ExtensionArray.from_storage(JSON, objects)
