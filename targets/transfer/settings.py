"""The keys that every transfer takes, whatever its target."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from tailrace.config.connector import Column, Form, SinkSettings
from tailrace.config.keys import REQUIRED, key
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.targets.transfer.database import Database


class TransferSettings(SinkSettings, ParserSettings):
    target: str = key("target", REQUIRED, "The kind of target, such as postgresql.")

    def columns(self) -> Mapping[Column, str]:
        return dict.fromkeys(self.parsed_columns(), "bytes")

    def form(self, column: Column) -> Form:
        return "bytes"


class DatabaseSettings(TransferSettings):
    @abstractmethod
    def open_database(self) -> AbstractAsyncContextManager[Database]:
        """Import the driver, and connect."""
