"""The JSON converter."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import model_validator

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.converters import Converter, ConverterSettings
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import checked

_SCHEMAS_DOC = "Whether each record is a {schema, payload} envelope. Only false is supported."


class JsonSettings(ConverterSettings):
    inert: ClassVar[Mapping[str, str]] = {
        "replace.null.with.default": "JSON without schemas has no defaults",
        "schemas.cache.size": "JSON without schemas needs no cache",
    }
    unsupported: ClassVar[Mapping[str, str]] = {"schema.content": "schemas are not supported"}

    schemas: bool = key("schemas.enable", False, _SCHEMAS_DOC)
    decimal_format: Annotated[Literal["base64", "numeric"], AnyCase] = key(
        "decimal.format", "base64", "How decimals with a schema are written. Reading ignores it."
    )

    @model_validator(mode="after")
    def _no_envelopes(self) -> Self:
        if self.schemas:
            problem = (
                "{schema, payload} envelopes are not supported, and JsonConverter expects them "
                "by default: set this key to false to read plain JSON"
            )
            raise InvalidConfig({"schemas.enable": problem})
        return self


class ConnectJsonSettings(JsonSettings):
    schemas: bool = key("schemas.enable", True, _SCHEMAS_DOC)


def _json(_settings: Settings, column: pa.Array) -> pa.Array:
    return checked(utf8(column))


CONNECT_JSON = Converter(ConnectJsonSettings, "json", _json)
SCHEMALESS_JSON = Converter(JsonSettings, "json", _json)
