"""Converters: how the bytes of keys, values and headers are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator, model_validator

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.core.errors import InvalidConfig
from tailrace.core.records import JSON
from tailrace.formats.json.strings import quote, utf8
from tailrace.formats.json.syntax import SOUND, checked, compact


@dataclass(frozen=True)
class Converter:
    """What a `tailrace.converters` entry point names."""

    #: Takes the keys under `key.converter.`, `value.converter.` or `header.converter.`.
    settings: type[Settings]
    produces: Literal["bytes", "string", "json"]
    #: From settings and a `pa.binary()` column. Nulls stay null. Raises `Rejected`.
    convert: Callable[[Any, pa.Array], pa.Array]


class ConverterSettings(Settings):
    inert: ClassVar[Mapping[str, str]] = {
        "converter.type": "the key's prefix already says which column is read",
    }


class PlainSettings(ConverterSettings):
    inert: ClassVar[Mapping[str, str]] = {"schemas.enable": "only the JSON converter has schemas"}


class StringSettings(PlainSettings):
    unsupported: ClassVar[Mapping[str, str]] = {
        "*deserializer.encoding": "only UTF-8 is supported: remove this key",
    }

    encoding: str = key("converter.encoding", "UTF-8", "The text's encoding. Only UTF-8.")

    @field_validator("encoding")
    @classmethod
    def _only_utf8(cls, encoding: str) -> str:
        if encoding.upper() not in ("UTF-8", "UTF8"):
            raise ValueError("only UTF-8 is supported; the bytes converter keeps any other as is")
        return encoding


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


def _simple_header(_settings: Settings, column: pa.Array) -> pa.Array:
    """A header that reads as JSON, other than a string, is that value. Any other is a string."""
    text = utf8(column, "not valid UTF-8; header.converter=bytes reads binary headers")
    values, verdicts, _ = compact(text)
    values = values.storage
    nested = pc.or_(pc.starts_with(text, "{"), pc.starts_with(text, "["))
    verbatim = pc.and_not(pc.equal(values, text), pc.starts_with(text, '"'))
    inferred = pc.and_(pc.or_(nested, verbatim), pa.array(np.equal(verdicts, SOUND)))
    chosen = pc.if_else(inferred.fill_null(False), values, quote(text).storage)
    return pa.ExtensionArray.from_storage(JSON, chosen)


BYTES = Converter(PlainSettings, "bytes", lambda _settings, column: column)
STRING = Converter(StringSettings, "string", lambda _settings, column: utf8(column))
CONNECT_JSON = Converter(ConnectJsonSettings, "json", _json)
SCHEMALESS_JSON = Converter(JsonSettings, "json", _json)
SIMPLE_HEADER = Converter(PlainSettings, "json", _simple_header)
