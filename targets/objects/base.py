"""What every object sink's settings have, whichever sink's keys they take."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import PrivateAttr

from tailrace.config.connector import Column, Form, SinkSettings
from tailrace.config.keys import key
from tailrace.core import plugins
from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.text import JSON_CONVERTERS
from tailrace.targets.objects.names import Naming
from tailrace.targets.objects.partitioner import Partitioner
from tailrace.targets.objects.store import Store

ClockFolder = Callable[[datetime], str | None]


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
    _clock_folder: ClockFolder | None = PrivateAttr(None)

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        ignored = dict.fromkeys(settings.partitioner_config, "partitioner.class is not set")
        if name := settings.partitioner_class:
            partitioner = plugins.load("partitioner", name, "partitioner.class")
            try:
                own, ignored = partitioner.settings.parse(settings.partitioner_keys())
            except InvalidConfig as error:
                problems = {settings.partitioner_key(k): t for k, t in error.problems.items()}
                raise InvalidConfig(problems) from None
            settings._partitioner = partitioner, own
            if partitioner.of_clock and partitioner.of_clock(own, datetime.now(UTC)) is not None:
                settings._clock_folder = partial(partitioner.of_clock, own)
        return settings, notes | {settings.partitioner_key(k): t for k, t in ignored.items()}

    def partitioner_keys(self) -> dict[str, str]:
        return self.partitioner_config

    def partitioner_key(self, name: str) -> str:
        """How the connector's config spells one of the partitioner's keys."""
        return f"partitioner.{name}"

    def flush_interval(self, workers_ms: int) -> int:
        return self.flush_interval_ms or workers_ms

    def rewind_effect(self) -> str:
        if self.naming().template.keeps_last:
            return "Only objects that are missing or hold an older record are written."
        return (
            "They are archived again, beside the objects that hold them now. Move those away or"
            " change the names before you resume: at a name that is taken the task fails."
        )

    def file_formats(self) -> Mapping[str, FileFormat]:
        """Each file is an object in each of these, by what is added to its name."""
        return {"": self.file_format()}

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
        named: dict[Column, str] = {"key": "bytes"} if self.naming().template.shows_key else {}
        held = {
            column: converter
            for files in self.file_formats().values()
            for column, converter in files.converters().items()
        }
        return {**named, **{column: JSON_CONVERTERS[column] for column in looked_at}, **held}

    def form(self, column: Column) -> Form:
        holders = (files for files in self.file_formats().values() if column in files.converters())
        return next((files.form(column) for files in holders), "json")

    @property
    def clock_folder(self) -> ClockFolder | None:
        """If the partitioner goes by the clock."""
        return self._clock_folder

    @property
    def has_folders(self) -> bool:
        return self._partitioner is not None

    @property
    def folder_apart(self) -> str | None:
        """That of tombstones, if they do not go where the partitioner says."""
        return None

    @property
    def has_time(self) -> bool:
        """Whether the partitioner goes by the clock or by the times of records."""
        return bool(self._clock_folder or (self._partitioner and self._partitioner[0].times))

    @property
    def topics_may_merge(self) -> bool:
        """Whether two source topics might be routed to one name."""
        return bool(self.transforms) and len(self.topics) != 1

    def wanted_rows(self, records: Records) -> Rows | None:
        """Those that are to be written, or None for all. Raises `Rejected`."""
        return None

    def times(self, records: Records) -> Int64s | None:
        """Those by which the partitioner files the records. Raises `Rejected`."""
        if not self._partitioner or not (times := self._partitioner[0].times):
            return None
        return times(self._partitioner[1], records)

    def folders(self, records: Records) -> pa.Array | None:
        """Each record's folder, if a partitioner goes by records. Raises `Rejected`."""
        if not self._partitioner or self._clock_folder:
            return None
        partitioner, own = self._partitioner
        folders = partitioner.folders(own, records)
        if not isinstance(folders, pa.Array) or len(folders) != len(records):
            raise Fatal(f"{self.partitioner_class} must give an Arrow array, with a row per record")
        return folders
