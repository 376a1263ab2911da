"""The keys that every transfer takes, whatever its target."""

import sys
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from tailrace.config.connector import Column, Form, SinkSettings
from tailrace.config.keys import REQUIRED, AnyCase, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.function_settings import FunctionSettings
from tailrace.targets.transfer.readback import Reader
from tailrace.targets.transfer.tables import TableSettings


class TransferSettings(SinkSettings, FunctionSettings, ParserSettings, TableSettings):
    target: str = key("target", REQUIRED, "The kind of target, such as postgresql.")
    transfer_id: str | None = key(
        "transfer.id", None, "A Yandex transfer to take over. Its id is its consumer group."
    )

    @model_validator(mode="after")
    def _one_group(self) -> Self:
        if self.transfer_id and self.group_id not in (None, "", self.transfer_id):
            raise InvalidConfig({"transfer.id": "differs from consumer.override.group.id"})
        return self

    @property
    def group(self) -> str:
        return self.transfer_id or super().group

    @property
    def copies(self) -> bool:
        """Whether records go on as they are, and become no rows."""
        return False

    @property
    def inherits_converters(self) -> bool:
        return False

    def columns(self) -> Mapping[Column, str]:
        return dict.fromkeys(self.parsed_columns(), "bytes")

    def form(self, column: Column) -> Form:
        return "bytes"


class DatabaseSettings(TransferSettings):
    flush_interval_ms: int = key(
        "transfer.flush.interval.ms", 500, "The longest that rows wait for a write.", ge=0
    )
    flush_bytes: int = key(
        "transfer.flush.bytes",
        16 << 20,
        "Rows are written once they take this much memory.",
        ge=1,
        le=256 << 20,
    )
    target_gap: Annotated[Literal["fail", "skip"], AnyCase] = key(
        "tailrace.target.gap",
        "fail",
        "What to do when the database lacks rows that were delivered, as after a restore.",
    )

    #: The most that the database takes in one step. One record's rows are never parted.
    step_rows: ClassVar[int] = sys.maxsize
    step_bytes: ClassVar[int] = sys.maxsize
    #: So a position that is too early repeats nothing.
    target_keeps_positions: ClassVar[bool] = True

    def rewind_effect(self) -> str:
        return "They are applied again, and replace the rows that have their keys."

    @abstractmethod
    def open_database(self) -> AbstractAsyncContextManager[Database]:
        """Import the driver, and connect."""

    def open_reader(self) -> AbstractAsyncContextManager[Reader] | None:
        """Likewise, for `tailrace verify`. None if the target cannot be read back."""
        return None
