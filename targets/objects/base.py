"""What every object sink's settings have, whichever sink's keys they take."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

import pyarrow as pa
from pydantic import PrivateAttr

from tailrace.config.connector import Column, Form, SinkSettings
from tailrace.config.keys import key
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.records import Records
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.text import JSON_CONVERTERS
from tailrace.targets.objects.names import (
    Naming,
)
from tailrace.targets.objects.partitioner import Partitioner
from tailrace.targets.objects.store import Store


def _of_partitioner(texts: Mapping[str, str]) -> dict[str, str]:
    return {f"partitioner.{name}": text for name, text in texts.items()}


class ArchiveSettings(SinkSettings):
    partitioner_class: str | None = key(
        "partitioner.class", None, "A plugin that gives each record a folder.", shapes=True
    )
    partitioner_config: dict[str, str] = key(
        "partitioner.*", {}, "The partitioner's settings.", shapes=True
    )
    flush_interval_ms: int | None = key(
        "tailrace.flush.interval.ms",
        None,
        "How often files are published. Default: the worker's offset.flush.interval.ms.",
        ge=1,
    )

    _partitioner: tuple[Partitioner, Any] | None = PrivateAttr(None)

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        ignored = dict.fromkeys(settings.partitioner_config, "partitioner.class is not set")
        if name := settings.partitioner_class:
            partitioner = plugins.load("partitioner", name, "partitioner.class")
            try:
                own, ignored = partitioner.settings.parse(settings.partitioner_config)
            except InvalidConfig as error:
                raise InvalidConfig(_of_partitioner(error.problems)) from None
            settings._partitioner = partitioner, own
        return settings, notes | _of_partitioner(ignored)

    @abstractmethod
    def file_format(self) -> FileFormat: ...

    @abstractmethod
    def naming(self) -> Naming: ...

    @abstractmethod
    def open_store(self) -> AbstractAsyncContextManager[Store]:
        """Connect, and check what can be checked without writing."""

    @property
    def takes_raw_bytes(self) -> bool:
        return self.file_format().takes_raw_bytes

    @property
    def partitioner_columns(self) -> list[Column]:
        return [*self._partitioner[0].columns(self._partitioner[1])] if self._partitioner else []

    def columns(self) -> Mapping[Column, str]:
        looked_at = self.partitioner_columns
        held = self.file_format().converters()
        return {**{column: JSON_CONVERTERS[column] for column in looked_at}, **held}

    def form(self, column: Column) -> Form:
        files = self.file_format()
        return files.form(column) if column in files.converters() else "json"

    @property
    def topics_may_merge(self) -> bool:
        """Whether two source topics might be routed to one name."""
        return bool(self.transforms) and len(self.topics) != 1

    def folders(self, records: Records) -> pa.Array | None:
        """Each record's folder, if there is a partitioner. Raises `Rejected`."""
        if not self._partitioner:
            return None
        partitioner, own = self._partitioner
        folders = partitioner.folders(own, records)
        if not isinstance(folders, pa.Array) or len(folders) != len(records):
            raise Fatal(f"{self.partitioner_class} must give an Arrow array, with a row per record")
        return folders
