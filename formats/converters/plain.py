"""The converters of bytes and of text."""

import codecs
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import pyarrow as pa
from pydantic import AfterValidator, model_validator

from tailrace.config.keys import key
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.formats.converters import Converter, ConverterSettings
from tailrace.formats.json.strings import utf8

_NO_CHARSETS = "charmap idna punycode raw-unicode-escape undefined unicode-escape utf-7 utf-8-sig"
# With no byte order mark, Java reads these as big-endian and Python in the machine's order.
_MARKS = {
    "utf-16": (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE),
    "utf-32": (codecs.BOM_UTF32_BE, codecs.BOM_UTF32_LE),
}


def _codec(charset: str) -> str:
    try:
        name = codecs.lookup(charset.lower().removeprefix("x-")).name
        if name not in _NO_CHARSETS.split():
            b"\0\0\0\0".decode(name, "ignore")  # Only a text encoding allows this.
            return name
    except LookupError:
        pass
    raise ValueError(f"{charset!r} is not a character set that both Java and Python know")


Charset = Annotated[str, AfterValidator(_codec)]


class PlainSettings(ConverterSettings):
    inert: ClassVar[Mapping[str, str]] = {"schemas.enable": "only the JSON converter has schemas"}


class StringSettings(PlainSettings):
    inert: ClassVar[Mapping[str, str]] = {
        "deserializer.encoding": "converter.encoding replaces it, as in Kafka Connect",
        "serializer.encoding": "the converter only reads",
        "*.serializer.encoding": "the converter only reads",
    }

    encoding: Charset = key("converter.encoding", "utf-8", "The text's character set.")
    key_encoding: Charset | None = key(
        "key.deserializer.encoding", None, "For a key converter: overrides converter.encoding."
    )
    value_encoding: Charset | None = key(
        "value.deserializer.encoding", None, "The same, for a value or header converter."
    )

    @model_validator(mode="after")
    def _one_override(self) -> Self:
        if self.key_encoding and self.value_encoding not in (None, self.key_encoding):
            problem = "differs from value.deserializer.encoding: set only converter.encoding"
            raise InvalidConfig({"key.deserializer.encoding": problem})
        return self


def _strings(settings: StringSettings, column: pa.Array) -> pa.Array:
    codec = settings.key_encoding or settings.value_encoding or settings.encoding
    if codec == "utf-8":
        return utf8(column)
    marks, texts, reasons = _MARKS.get(codec), [], {}
    for row, raw in enumerate(column.to_pylist()):
        try:
            chosen = f"{codec}-be" if raw and marks and not raw.startswith(marks) else codec
            texts.append(None if raw is None else raw.decode(chosen))
        except UnicodeDecodeError as error:
            reasons[row] = f"not valid {codec} at byte {error.start}"
    if reasons:
        raise Rejected(list(reasons), list(reasons.values()))
    return pa.array(texts, pa.string())


BYTES = Converter(PlainSettings, "bytes", lambda _settings, column: column)
STRING = Converter(StringSettings, "string", _strings)
