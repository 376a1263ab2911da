"""The keys of a transfer's parser."""

from collections.abc import Collection
from typing import Annotated, Literal

from tailrace.config.connector import Column
from tailrace.config.keys import AnyCase, Settings, key
from tailrace.formats.parsers.base import Parser

ParserName = Literal["none", "json", "tskv", "audit-trails", "cloud-logging", "debezium", "raw"]


class ParserSettings(Settings):
    parser: Annotated[ParserName, AnyCase] = key(
        "parser", "none", "How a record becomes rows.", shapes=True
    )

    def parsed_columns(self) -> Collection[Column]:
        """The parts of a record that the parser reads."""
        return ("key", "value", "header")

    def make_parser(self) -> Parser:
        raise NotImplementedError
