"""The transform that names a schema."""

from dataclasses import replace
from typing import Self

from pydantic import model_validator

from tailrace.config.keys import key
from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig
from tailrace.core.parts import Part
from tailrace.formats.json.faults import refuse
from tailrace.formats.transforms.objects import key_and_value, nulls
from tailrace.formats.transforms.settings import FieldSettings
from tailrace.formats.transforms.structs import Struct


class SetSchemaMetadataSettings(FieldSettings):
    name: str | None = key("schema.name", None, "The schema's new name.")
    version: int | None = key(
        "schema.version", None, "The schema's new version.", ge=-(2**31), lt=2**31
    )

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if self.name is None and self.version is None:
            raise InvalidConfig({"schema.name": "is required, or else schema.version"})
        return self


def _set_metadata(settings: SetSchemaMetadataSettings, data: Data, _part: Part) -> Data:
    old = data.schema
    if old.type == "json":
        refuse(~nulls(data), "there is no schema to change")
        return data
    version = old.version if settings.version is None else settings.version
    schema = replace(old, name=settings.name or old.name, version=version)
    return Struct(data, settings.defaults).close(schema)


SET_SCHEMA_METADATA_KEY, SET_SCHEMA_METADATA_VALUE = key_and_value(
    SetSchemaMetadataSettings, _set_metadata
)
