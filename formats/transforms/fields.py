"""The transforms that move fields about: into, out of and within keys and values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

from pydantic import field_validator, model_validator

from tailrace.config.keys import REQUIRED, Names, key
from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig
from tailrace.core.parts import Part
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.checks import refuse_all
from tailrace.formats.transforms.objects import (
    field_at,
    fields_of,
    key_and_value,
    no_fields,
    opened,
    require_values,
)
from tailrace.formats.transforms.paths import PathSettings
from tailrace.formats.transforms.places import PLACE_FIELDS, TIMESTAMP_SCHEMA, constant
from tailrace.formats.transforms.schemaless import arrow_nulls
from tailrace.formats.transforms.settings import (
    FieldSettings,
    SomeNames,
    TransformSettings,
    split_at_colons,
)
from tailrace.formats.transforms.unlisted import rename_unlisted

_SUFFIXES = "End it with ! to make the field required."


class ExtractFieldSettings(PathSettings):
    field: str = key("field", REQUIRED, "The field that takes the place of the whole.")

    @model_validator(mode="after")
    def _sound_path(self) -> Self:
        self.check_paths("field", [self.field])
        return self


def _extract(settings: ExtractFieldSettings, data: Data, _part: Part) -> Data:
    return arrow_nulls(field_at(data, settings.steps(settings.field), settings.defaults))


class HoistFieldSettings(TransformSettings):
    field: str = key("field", REQUIRED, "The name of the one field of the new object.")


def _hoist(settings: HoistFieldSettings, data: Data, _part: Part) -> Data:
    fields = no_fields(data)
    fields.put(settings.field, data)
    return fields.close()


class InsertFieldSettings(FieldSettings):
    may_be_blank = ("static.value",)

    topic: str | None = key("topic.field", None, f"The field for the topic. {_SUFFIXES}")
    partition: str | None = key(
        "partition.field", None, f"The field for the partition. {_SUFFIXES}"
    )
    offset: str | None = key("offset.field", None, f"The field for the offset. {_SUFFIXES}")
    timestamp: str | None = key(
        "timestamp.field", None, f"The field for the record's timestamp. {_SUFFIXES}"
    )
    static: str | None = key("static.field", None, f"The field for static.value. {_SUFFIXES}")
    text: str | None = key("static.value", None, "A string to put in every record.")

    @model_validator(mode="after")
    def _inserts_something(self) -> Self:
        if not (self.topic or self.partition or self.offset or self.timestamp or self.static):
            others = "topic.field, partition.field, offset.field or timestamp.field"
            raise InvalidConfig({"static.field": f"is required, or else {others}"})
        if self.static and self.text is None:
            raise InvalidConfig({"static.value": "is required with static.field"})
        return self


def _insertions(
    settings: InsertFieldSettings, part: Part, typed: bool
) -> Iterator[tuple[str, Data]]:
    for name, column_of in PLACE_FIELDS.items():
        if spec := getattr(settings, name):
            column = column_of(part)
            yield (
                spec,
                Data(column.array, TIMESTAMP_SCHEMA) if typed and name == "timestamp" else column,
            )
    if settings.static:
        yield settings.static, constant(settings.text or "", part)


def _insert(settings: InsertFieldSettings, data: Data, part: Part) -> Data:
    fields = fields_of(data, settings.defaults)
    for spec, column in _insertions(settings, part, data.schema.type != "json"):
        name = spec[:-1] if spec[-1] in "!?" else spec
        fields.add(name, Data(column.array, replace(column.schema, optional=spec[-1] != "!")))
    return fields.close()


class CopyValueSettings(TransformSettings):
    source: str = key("source.field", REQUIRED, "The field to copy.")
    target: str = key("target.field", REQUIRED, "The name of the copy.")


def _copy(settings: CopyValueSettings, data: Data, _part: Part) -> Data:
    fields = fields_of(data, defaults=False)
    # In JSON the copy replaces any member of its name, even where it is null.
    place = fields.put if data.schema.type == "json" else fields.add
    place(settings.target, fields.get(settings.source))
    return fields.close()


class ReplaceFieldSettings(FieldSettings):
    exclude: Names = key("exclude", (), "The fields to drop.", formerly="blacklist")
    include: Names = key("include", (), "If set, the only fields to keep.", formerly="whitelist")
    renames: Names = key("renames", (), "Pairs of the form old:new.")

    @field_validator("renames")
    @classmethod
    def _pairs(cls, renames: tuple[str, ...]) -> tuple[str, ...]:
        for pair in renames:
            if len(split_at_colons(pair)) != 2:
                raise ValueError(f"{pair!r} is not of the form old:new")
        return renames

    @cached_property
    def renamed(self) -> dict[str, str]:
        return dict(map(split_at_colons, self.renames))

    @cached_property
    def _new_names(self) -> dict[str, str | None]:
        kept = {name: self.renamed.get(name, name) for name in self.include or self.renamed}
        return kept | dict.fromkeys(self.exclude)

    def new_name(self, name: str) -> str | None:
        return self._new_names.get(name, None if self.include else name)

    def new_unlisted_name(self, name: str) -> str | None:
        """`include` keeps or drops the unlisted members as one field."""
        return None if name in self.exclude else self.renamed.get(name, name)


def _replace(settings: ReplaceFieldSettings, data: Data, _part: Part) -> Data:
    fields = fields_of(data, settings.defaults)
    for old, new in settings.renamed.items():
        if not fields.has(old) and fields.has(new) and settings.new_name(new) == new:
            refuse_all(data, f"the schema has a field {new}, but no {old} to rename to it")
    rename_unlisted(fields, data.schema, settings.new_unlisted_name)
    fields.rename(settings.new_name)
    return fields.close()


class ValueToKeySettings(PathSettings):
    fields: SomeNames = key("fields", REQUIRED, "The value's fields that make up the new key.")

    @model_validator(mode="after")
    def _sound_paths(self) -> Self:
        self.check_paths("fields", self.fields)
        return self


def _value_to_key(settings: ValueToKeySettings, part: Part) -> Part:
    require_values(part.value)
    value, new_key = opened(part.value), no_fields(part.value)
    for path in settings.fields:
        new_key.put(path, field_at(value, settings.steps(path), settings.defaults))
    return replace(part, key=new_key.close(), value=value)


EXTRACT_FIELD_KEY, EXTRACT_FIELD_VALUE = key_and_value(ExtractFieldSettings, _extract)
HOIST_FIELD_KEY, HOIST_FIELD_VALUE = key_and_value(HoistFieldSettings, _hoist)
INSERT_FIELD_KEY, INSERT_FIELD_VALUE = key_and_value(InsertFieldSettings, _insert, skips_nulls=True)
REPLACE_FIELD_KEY, REPLACE_FIELD_VALUE = key_and_value(
    ReplaceFieldSettings, _replace, skips_nulls=True
)
VALUE_TO_KEY = Transform(ValueToKeySettings, _value_to_key, {"value"}, {"key"})
_, COPY_VALUE = key_and_value(CopyValueSettings, _copy, skips_nulls=True)
