"""The transform that changes the types of scalars, by Java's rules."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig
from tailrace.core.kernels import Flags, spans
from tailrace.core.parts import Part
from tailrace.core.schemas import DECIMAL, INSTANT, TEMPORAL, UUID, Schema, Type
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.json.numbers import scaled_int64
from tailrace.formats.json.values import Values
from tailrace.formats.transforms.checks import flags, naming, refuse_all
from tailrace.formats.transforms.instants import instants, is_java_date
from tailrace.formats.transforms.objects import fields_of, key_and_value
from tailrace.formats.transforms.schemaless import convert_each, without_schema
from tailrace.formats.transforms.settings import FieldSettings, SomeNames, split_at_colons
from tailrace.formats.transforms.structs import converted_default
from tailrace.formats.transforms.text import scalar_text
from tailrace.formats.typed.decimals import DECIMAL256_DIGITS, scale_of, to_arrow_decimal
from tailrace.formats.typed.nesting import is_instant, valid_rows

_TARGETS = ("int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string")
_FLOAT = r"^[+-]?(NaN|Infinity|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[fFdD]?)$"
_BLANKS = "".join(map(chr, range(ord(" ") + 1)))


class CastSettings(FieldSettings):
    spec: SomeNames = key(
        "spec",
        REQUIRED,
        f"Pairs of the form field:type, or one type for the whole. Types: {', '.join(_TARGETS)}.",
    )

    @cached_property
    def targets(self) -> dict[str | None, Type]:
        """By field, and under None for the whole."""
        targets: dict[str | None, Type] = {}
        for item in self.spec:
            *field, kind = (part.strip() for part in split_at_colons(item))
            if len(field) > 1 or kind.lower() not in _TARGETS:
                problem = f"{item!r} is not field:type with a type among {', '.join(_TARGETS)}"
                raise InvalidConfig({"spec": problem})
            targets[field[0] if field else None] = cast(Type, kind.lower())
        return targets

    @model_validator(mode="after")
    def _whole_or_fields(self) -> Self:
        if None in self.targets and len(self.spec) > 1:
            raise InvalidConfig({"spec": "a type for the whole must be the only item"})
        return self


def _parse_integers(text: pa.Array, target: Type) -> NDArray:
    data, offsets, valid = spans(text)
    sound = flags(pc.match_substring_regex(text, r"^[+-]?\d+$"))
    digits = Values(data, offsets[:-1].copy(), offsets[1:].copy(), sound.view(np.uint8))
    numbers, outcomes = scaled_int64(digits)
    sound &= (outcomes == 0) & (numbers.astype(target) == numbers)
    refuse(valid & ~sound, f"the text is not an integer in the range of {target}")
    return numbers


def _parse_floats(text: pa.Array, target: Type) -> NDArray:
    text = pc.ascii_trim(text, _BLANKS)
    refuse(flags(pc.invert(pc.match_substring_regex(text, _FLOAT))), "the text is not a number")
    return pc.ascii_rtrim(text, "fFdD").cast(target).fill_null(0).to_numpy()


def _truncated(floats: NDArray, target: Type) -> NDArray:
    """Java gives the nearest long or int, and 0 for NaN. Narrower types wrap from the int."""
    limits = np.iinfo(np.int64 if target in ("int64", "boolean") else np.int32)
    bound = -float(limits.min)
    whole = np.where(np.abs(floats) < bound, floats, 0).astype(np.int64)
    whole[floats >= bound], whole[floats <= -bound] = limits.max, limits.min
    return whole


def _numbers(data: Data, target: Type, valid: Flags) -> NDArray:
    """Numbers from which NumPy's own cast to the target gives Java's result."""
    schema, array, to_float = data.schema, data.array, target.startswith("float")
    if schema.type == "string":
        if target == "boolean":
            return flags(pc.equal(pc.ascii_lower(array), "true"))
        return _parse_floats(array, target) if to_float else _parse_integers(array, target)
    if is_instant(schema):
        return instants(data)[0]
    if (scale := scale_of(schema)) is not None:
        if to_float:
            return _parse_floats(scalar_text(data), target)
        if abs(scale) > DECIMAL256_DIGITS:
            refuse(valid, f"a decimal's scale is beyond {DECIMAL256_DIGITS}")
            return valid
        array = to_arrow_decimal(array, pa.decimal256(DECIMAL256_DIGITS, scale))
        array = array.cast(pa.int64(), safe=False)
    elif schema.type == "bytes":
        refuse(valid, "bytes can be cast only to string")
        return valid
    elif schema.type == "boolean":
        return flags(array)
    numbers = array.fill_null(0).to_numpy()
    return _truncated(numbers, target) if numbers.dtype.kind == "f" and not to_float else numbers


def _cast_typed(target: Type, has_schema: bool, data: Data) -> pa.Array:
    valid, kind = valid_rows(data.array), Schema(target).arrow
    if data.schema.type in ("json", "array", "map", "struct") and not is_instant(data.schema):
        refuse(valid, "only scalars can be cast")
        return pa.nulls(len(data), kind)
    if is_java_date(data.schema) and not has_schema:
        refuse(valid, "a time with no schema cannot be cast: use TimestampConverter")
    if target == "string":
        return scalar_text(data)
    with np.errstate(over="ignore"):
        numbers = _numbers(data, target, valid).astype(np.bool_ if target == "boolean" else target)
    return pa.array(numbers, mask=None if valid.all() else ~valid)


def _cast_values(target: Type, data: Data) -> Data:
    schema = Schema(target, data.schema.optional)
    if data.schema.default is not None:
        schema = replace(schema, default=converted_default(data, partial(_cast_values, target)))
    convert = partial(_cast_typed, target, data.schema.type != "json")
    return Data(convert_each(data, schema.arrow, convert), schema)


def _cast_whole(target: Type, data: Data) -> Data:
    old, result = data.schema, _cast_values(target, data)
    if old.type == "json":
        return without_schema(result)
    schema = replace(result.schema, doc=old.doc)
    if old.name not in (*TEMPORAL, DECIMAL, INSTANT, UUID):
        schema = replace(schema, name=old.name, version=old.version, parameters=old.parameters)
    return Data(result.array, schema)


def _cast(settings: CastSettings, data: Data, _part: Part) -> Data:
    if whole := settings.targets.get(None):
        return _cast_whole(whole, data)
    fields = fields_of(data, settings.defaults)
    if data.schema.default is not None:
        refuse_all(data, "the fields of a struct that has a default cannot be cast")
    faults = Faults()
    for name, target in settings.targets.items():
        if name is not None and fields.has(name):
            with faults, naming(name):
                fields.put(name, _cast_values(target, fields.get(name)))
    faults.check()
    return fields.close(data.schema)


CAST_KEY, CAST_VALUE = key_and_value(CastSettings, _cast, skips_nulls=True)
