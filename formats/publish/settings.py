"""The keys that say how input is read, and what a record is made of."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import AfterValidator, BeforeValidator, model_validator

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.converters.plain import Charset

InputFormat = Literal["csv", "jsonl", "parquet", "avro", "lines"]

TYPES = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


def _parse_types(text: str) -> dict[str, pa.DataType]:
    types = {}
    for entry in filter(str.strip, re.split(r",(?!\s*\d+\s*\))", text)):
        name, _, kind = (part.strip() for part in entry.rpartition(":"))
        decimal = re.fullmatch(r"decimal\s*\(\s*(\d\d?)\s*,\s*(\d\d?)\s*\)", kind.lower())
        if name and decimal and max(int(decimal[2]), 1) <= int(decimal[1]) <= 38:
            types[name] = pa.decimal128(int(decimal[1]), int(decimal[2]))
        elif name and kind.lower() in TYPES:
            types[name] = TYPES[kind.lower()]
        else:
            known = f"{', '.join(TYPES)} or decimal(digits,scale) with up to 38 digits"
            raise ValueError(f"{entry.strip()!r} is not field:type; a type is {known}")
    return types


def _check_types(text: str) -> str:
    _parse_types(text)
    return text


def _delimiter(text: str) -> str:
    text = "\t" if text.lower() in ("tab", r"\t") else text
    if len(text.encode()) != 1 or text in '"\r\n':
        raise ValueError("should be one ASCII character other than a quote, or tab")
    return text


def _field(what: str, doc: str) -> Any:
    return key(f"{what}.field", None, doc, formerly=f"{what}Field")


class RecordSettings(Settings):
    input_format: Annotated[InputFormat | None, AnyCase] = key(
        "input.format", None, "Default: as the file's name or the request's Content-Type says."
    )
    encoding: Charset = key("input.encoding", "utf-8", "Of text with no byte-order mark.")
    delimiter: Annotated[str, BeforeValidator(_delimiter)] | None = key(
        "input.delimiter", None, "Of CSV: a character, or tab. Default: the one in the header."
    )
    header_line: int = key(
        "input.header.line", 1, "The line of a CSV file from which the header is sought.", ge=1
    )
    type_list: Annotated[str, AfterValidator(_check_types)] = key(
        "input.types", "", "Types for fields of CSV or JSON: id:long,price:decimal(10,2)."
    )
    format: Annotated[Literal["json", "csv", "bytes", "avro"] | None, AnyCase] = key(
        "format",
        None,
        "Of values. Default: avro with a registry, bytes for a lone field of bytes, or else json.",
    )
    key_field: str | None = _field("key", "Holds each record's key. Default: no key.")
    time_field: str | None = _field(
        "time", "Holds its time: epoch milliseconds or ISO 8601 with a zone. Default: now."
    )
    partition_field: str | None = _field("partition", "Holds its partition. Default: by key.")
    keeps_fields: bool = key("keep.fields", False, "Whether those three stay in the value too.")
    registry_url: str | None = key(
        "schema.registry.url", None, "Registers Avro schemas.", formerly="schemaRegistryUrl"
    )
    registry_key: str = key(
        "schema.registry.api.key", "", "Its user.", secret=True, formerly="schemaRegistryApiKey"
    )
    registry_secret: str = key(
        "schema.registry.api.secret",
        "",
        "Its password.",
        secret=True,
        formerly="schemaRegistryApiSecret",
    )
    registry_trust: str = key(
        "schema.registry.ssl.truststore.certificates", "", "PEM text, for a private authority."
    )

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return _parse_types(self.type_list)

    @cached_property
    def registry(self) -> Any:
        """Its `RegistrySettings`, if there is one. They are slow to import."""
        if not self.registry_url:
            return None
        from tailrace.formats.registry.settings import RegistrySettings

        keys = {"schema.registry.url": self.registry_url}
        if self.registry_key:
            keys["basic.auth.credentials.source"] = "user_info"
            keys["basic.auth.user.info"] = f"{self.registry_key}:{self.registry_secret}"
        if self.registry_trust:
            keys["schema.registry.ssl.truststore.type"] = "PEM"
            keys["schema.registry.ssl.truststore.certificates"] = self.registry_trust
        return RegistrySettings.parse(keys)[0]

    @model_validator(mode="after")
    def _check_registry(self) -> Self:
        if bool(self.registry_key) != bool(self.registry_secret):
            problem = "set both the registry's API key and its secret, or neither"
            raise InvalidConfig({"schema.registry.api.key": problem})
        if self.registry and self.format not in (None, "avro"):
            raise InvalidConfig({"format": "must be avro, or unset, with a Schema Registry"})
        if self.format == "avro" and not self.registry:
            raise InvalidConfig({"schema.registry.url": "is required for the format avro"})
        return self
