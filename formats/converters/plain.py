"""The converters of bytes and of text."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import field_validator

from tailrace.config.keys import key
from tailrace.formats.converters import Converter, ConverterSettings
from tailrace.formats.json.strings import utf8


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


BYTES = Converter(PlainSettings, "bytes", lambda _settings, column: column)
STRING = Converter(StringSettings, "string", lambda _settings, column: utf8(column))
