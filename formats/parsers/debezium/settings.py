"""The keys of the Debezium parser."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import field_validator, model_validator

from tailrace.config.keys import AnyCase, Names, Settings, key
from tailrace.core.errors import InvalidConfig

if TYPE_CHECKING:
    from tailrace.formats.registry.avro import AvroSettings
    from tailrace.formats.registry.json_schema import JsonSchemaSettings

_PREFIX = "parser."
_AS_CONVERTERS = "For Debezium's Schema Registry, as a converter takes them."


class DebeziumSettings(Settings):
    parser_flattened: bool = key(
        "parser.flattened",
        False,
        "For Debezium: each value is a row, as ExtractNewRecordState leaves it, and a tombstone "
        "deletes one.",
        shapes=True,
    )
    parser_key_columns: Names = key(
        "parser.key.columns",
        (),
        "For Debezium: the key of the rows whose message key names no columns.",
        shapes=True,
    )
    parser_placeholder: str = key(
        "parser.unavailable.value.placeholder",
        "__debezium_unavailable_value",
        "What Debezium writes for a large value that an update has left alone.",
        shapes=True,
    )
    parser_nanoseconds: Annotated[Literal["cut", "reject"], AnyCase] = key(
        "parser.nanoseconds",
        "cut",
        "For a time from Debezium that is finer than a microsecond: cut it with a warning, or set "
        "its record aside.",
        shapes=True,
    )
    parser_registry_keys: dict[str, str] = key(
        "parser.schema.registry.*", {}, "For Debezium: its Schema Registry's url, and ssl.* keys."
    )
    parser_registry_basic: dict[str, str] = key("parser.basic.auth.*", {}, _AS_CONVERTERS)
    parser_registry_bearer: dict[str, str] = key("parser.bearer.auth.*", {}, _AS_CONVERTERS)
    parser_registry_sasl: dict[str, str] = key("parser.sasl.*", {}, _AS_CONVERTERS, secret=True)
    parser_registry_proxy: dict[str, str] = key("parser.proxy.*", {}, _AS_CONVERTERS)
    parser_registry_headers: dict[str, str] = key(
        "parser.request.header.*", {}, _AS_CONVERTERS, secret=True
    )

    @cached_property
    def placeholder_bytes(self) -> bytes:
        return _placeholder_bytes(self.parser_placeholder)

    @cached_property
    def parser_registry(self) -> "tuple[JsonSchemaSettings, AvroSettings] | None":
        """One registry, as each of the two converters takes it."""
        config = {
            section.removeprefix(_PREFIX).removesuffix("*") + name: value
            for attribute, field in DebeziumSettings.model_fields.items()
            if (section := field.alias or "").endswith("*")
            for name, value in getattr(self, attribute).items()
            if value
        }
        if not config:
            return None
        from tailrace.formats.registry.avro import AvroSettings
        from tailrace.formats.registry.json_schema import JsonSchemaSettings

        config["tailrace.unusable.schemas"] = "reject"
        try:
            return JsonSchemaSettings.parse(config)[0], AvroSettings.parse(config)[0]
        except InvalidConfig as error:
            problems = {_PREFIX + name: text for name, text in error.problems.items()}
            raise InvalidConfig(problems) from None

    @field_validator("parser_placeholder")
    @classmethod
    def _check_placeholder(cls, text: str) -> str:
        if not _placeholder_bytes(text):
            raise ValueError("should not be empty")
        return text

    @model_validator(mode="after")
    def _check_registry(self) -> Self:
        _ = self.parser_registry
        return self


def _placeholder_bytes(text: str) -> bytes:
    return bytes.fromhex(text[4:]) if text.startswith("hex:") else text.encode()
