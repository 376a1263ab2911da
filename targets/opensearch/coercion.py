"""Refusing the values that OpenSearch would change to fit a field, as it does 1.5 for a long."""

from collections.abc import Mapping
from decimal import Decimal, DecimalException
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailrace.core.columns import among
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.json.values import ARRAY, NULL, OBJECT, Values
from tailrace.targets.opensearch.mappings import find

_FLOATS = {"double": np.float64, "float": np.float32, "half_float": np.float16}
_WHOLE = r"^-?\d+$"
#: For each type that coerces, the texts that need no closer look.
_SURELY_HELD = {
    **dict.fromkeys(("byte", "short", "integer", "long", "unsigned_long"), _WHOLE),
    "double": r"^-?[\d.]{1,15}$",
    "float": r"^-?[\d.]{1,6}$",
    "half_float": r"^-?[\d.]{1,3}$",
    "scaled_float": "^0$",
    "boolean": "^(true|false)$",
}
_MOST_LEVELS = 100


def require_held(values: Values, mapping: Mapping[str, Any], field: str, level: int = 0) -> None:
    """Raises `Rejected`. What is out of range or of the wrong shape, the server refuses itself."""
    kind, faults = mapping.get("type", ""), Faults()
    if kind not in _SURELY_HELD and "properties" not in mapping:
        return
    if level > _MOST_LEVELS:
        refuse(values.kinds != NULL, f"the field {field} is nested too deeply")
        return
    if (values.kinds == ARRAY).any():
        items = values.split(ARRAY)
        with faults, items.blaming_parents():
            require_held(items.values, mapping, field, level + 1)
    if "properties" in mapping:
        members = values.split(OBJECT)
        names, codes = members.distinct_names()
        for code, name in enumerate(names):
            if inner := find(mapping, name):
                chosen = np.flatnonzero(codes == code)
                with faults, members.blaming_parents(chosen):
                    require_held(members.values.take(chosen), inner, field, level + 1)
    elif len(rows := np.flatnonzero(~np.isin(values.kinds, (NULL, ARRAY, OBJECT)))):
        with faults, among(rows):
            texts = values.take(rows).text(f"the field {field}")
            doubtful = texts.filter(pc.invert(pc.match_substring_regex(texts, _SURELY_HELD[kind])))
            doubtful = doubtful.unique()
            changed = np.array(
                [not _holds(mapping, text) for text in doubtful.to_pylist()], np.bool_
            )
            bad = pc.is_in(texts, doubtful.filter(changed)).to_numpy(zero_copy_only=False)
            refuse(bad, f"OpenSearch would change a value of the field {field} to fit its {kind}")
    faults.check()


def _holds(mapping: Mapping[str, Any], text: str) -> bool:
    kind = mapping["type"]
    try:
        number = Decimal(text)
        if kind in _FLOATS:
            with np.errstate(over="ignore"):
                return Decimal(str(_FLOATS[kind](text))) == number
        if kind == "scaled_float":
            number *= Decimal(str(mapping["scaling_factor"]))
            return abs(number) <= 2**53 and number == number.to_integral_value()
        return kind != "boolean" and number == number.to_integral_value()
    except (DecimalException, ValueError):
        return False
