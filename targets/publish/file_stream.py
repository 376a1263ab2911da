"""The keys of Kafka Connect's FileStreamSource."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from tailrace.config.connector import Column
from tailrace.config.keys import REQUIRED, key
from tailrace.config.pipeline import TransformKeys
from tailrace.config.worker import WorkerSettings
from tailrace.formats.publish.converting import Writer
from tailrace.formats.steps import Binder, Step
from tailrace.targets.publish.settings import FILE_DOC, FollowedPath, SourceSettings


class Steps(NamedTuple):
    transforms: list[Step]
    key: Writer
    value: Writer
    notes: dict[str, str]


class FileStreamSettings(SourceSettings, TransformKeys):
    file: FollowedPath = key("file", REQUIRED, FILE_DOC)
    key_converter: str | None = key("key.converter", None, "Default: the worker's, or string.")
    key_converter_config: dict[str, str] = key("key.converter.*", {}, "Its settings.")
    value_converter: str | None = key("value.converter", None, "Default: the worker's, or string.")
    value_converter_config: dict[str, str] = key("value.converter.*", {}, "Its settings.")

    inert: ClassVar[Mapping[str, str]] = {
        "batch.size": "lines are read by the megabyte",
        "header.converter*": "headers are written as text",
    }

    def check_against(self, worker: WorkerSettings) -> dict[str, str]:
        return super().check_against(worker) | self.steps(worker).notes

    def creates_topics(self) -> bool:
        """Kafka Connect leaves that to the broker, which by default does."""
        return True

    def steps(self, worker: WorkerSettings) -> Steps:
        """It blocks while a plugin is first imported. Raises `InvalidConfig`."""
        binder = Binder()
        writers = self._writer("key", worker, binder), self._writer("value", worker, binder)
        return Steps(binder.transforms(self), *writers, binder.notes)

    def _writer(self, column: Column, worker: WorkerSettings, binder: Binder) -> Writer:
        name, chosen = f"{column}.converter", getattr(self, f"{column}_converter")
        own = {f"{name}.{k}": v for k, v in getattr(self, f"{column}_converter_config").items()}
        keys = {name: chosen or "string", **own}
        if not chosen and (inherited := worker.converter_keys(column)):
            unused = f"the connector does not set {name}: the worker's is used"
            binder.notes |= dict.fromkeys(own, unused)
            keys = inherited
        return Writer(binder.converter(column, keys), keys)
