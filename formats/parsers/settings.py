"""The keys of a transfer's parser."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import model_validator

from tailrace.config.connector import Column
from tailrace.config.keys import AnyCase, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.parsers.base import Parser
from tailrace.formats.parsers.cloud_logs import AUDIT_TRAILS, CLOUD_LOGGING
from tailrace.formats.parsers.debezium.settings import DebeziumSettings
from tailrace.formats.parsers.fields import RawType, parse_fields

ParserName = Literal["none", "json", "tskv", "audit-trails", "cloud-logging", "debezium", "raw"]

_LINE_PARSERS = ("json", "tskv")
#: The settings that only some parsers take.
_TAKEN_BY = {
    _LINE_PARSERS: ("fields", "rest", "null_keys", "unescape", "system_columns"),
    ("raw",): ("key_type", "value_type", "timestamp", "headers"),
    ("raw", "none"): ("dlq_suffix",),
    ("debezium",): tuple(name.removeprefix("parser_") for name in DebeziumSettings.model_fields),
}


class ParserSettings(DebeziumSettings):
    parser: Annotated[ParserName, AnyCase] = key(
        "parser", "none", "How a record becomes rows.", shapes=True
    )
    parser_fields: str | None = key(
        "parser.fields",
        None,
        "json, tskv: the columns, as NAME:TYPE[:key][:required][=PATH] between commas, or the "
        "text of a schema file.",
        shapes=True,
    )
    parser_rest: bool = key(
        "parser.rest", False, "json, tskv: keep unlisted members in the column _rest.", shapes=True
    )
    parser_null_keys: bool = key(
        "parser.null.keys", False, "json, tskv: let key and required fields be null.", shapes=True
    )
    parser_unescape: bool = key(
        "parser.unescape",
        False,
        "json: decode a string that holds a quoted string. tskv: decode backslash escapes.",
        shapes=True,
    )
    parser_system_columns: bool = key(
        "parser.system.columns",
        True,
        "json, tskv: add _timestamp, _partition, _offset and _idx to the key, so that each line "
        "is a new row. Without them, a line replaces the row of its key.",
        shapes=True,
    )
    parser_key_type: Annotated[RawType | None, AnyCase] = key(
        "parser.key.type", None, "raw: store the key, as this type.", shapes=True
    )
    parser_value_type: Annotated[RawType, AnyCase] = key(
        "parser.value.type", "bytes", "raw: the type of the column value.", shapes=True
    )
    parser_timestamp: bool = key(
        "parser.timestamp", False, "raw: store the record's timestamp.", shapes=True
    )
    parser_headers: bool = key("parser.headers", False, "raw: store the headers.", shapes=True)
    parser_dlq_suffix: str = key(
        "parser.dlq.suffix",
        "_dlq",
        "raw, none: ends the name of the table of bad rows.",
        shapes=True,
    )

    @model_validator(mode="after")
    def _keys_suit_the_parser(self) -> Self:
        for parsers, names in _TAKEN_BY.items():
            for name in (f"parser_{name}" for name in names):
                declared = type(self).model_fields[name]
                if self.parser not in parsers and getattr(self, name) != declared.default:
                    problem = f"needs parser={' or '.join(parsers)}, not {self.parser}"
                    raise InvalidConfig({str(declared.alias): problem})
        return self

    @model_validator(mode="after")
    def _lines_have_a_key(self) -> Self:
        if self.parser not in _LINE_PARSERS:
            return self
        try:
            fields = parse_fields(self.parser_fields or "")
        except ValueError as error:
            raise InvalidConfig({"parser.fields": str(error)}) from None
        if not self.parser_system_columns:
            if not any(field.key for field in fields):
                problem = "must mark a field as a key, since parser.system.columns is false"
                raise InvalidConfig({"parser.fields": problem})
            if self.parser_null_keys:
                problem = "needs parser.system.columns, as a null key does not tell rows apart"
                raise InvalidConfig({"parser.null.keys": problem})
        return self

    def parsed_columns(self) -> Collection[Column]:
        """The parts of a record that the parser reads."""
        if self.parser in ("none", "raw") or self.parser_registry:
            return ("key", "value", "header")
        if self.parser == "debezium":
            return ("key", "value")
        return ["value"]

    def make_parser(self) -> Parser:
        from tailrace.formats.parsers.debezium.parser import DebeziumParser
        from tailrace.formats.parsers.line_parser import LineParser
        from tailrace.formats.parsers.whole_records import NoParser, RawParser

        match self.parser:
            case "json" | "tskv":
                return LineParser(
                    parse_fields(self.parser_fields or ""),
                    tskv=self.parser == "tskv",
                    rest=self.parser_rest,
                    null_keys=self.parser_null_keys,
                    unescape=self.parser_unescape,
                    system_columns=self.parser_system_columns,
                )
            case "audit-trails":
                return LineParser(parse_fields(AUDIT_TRAILS))
            case "cloud-logging":
                return LineParser(parse_fields(CLOUD_LOGGING))
            case "debezium":
                return DebeziumParser(self)
            case "raw":
                return RawParser(
                    self.parser_key_type,
                    self.parser_value_type,
                    self.parser_timestamp,
                    self.parser_headers,
                    self.parser_dlq_suffix,
                )
            case "none":
                return NoParser(dlq_suffix=self.parser_dlq_suffix)
