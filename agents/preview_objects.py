"""A preview of an object sink: its own job, over a store in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.agents.archive import Archiver
from tailrace.agents.job import Task
from tailrace.agents.preview import Findings, Stage, as_text, rows_as_text
from tailrace.core.compute import compute
from tailrace.core.events import Batch, Drain
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records
from tailrace.formats.compression import CODECS
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.text import TextFiles
from tailrace.formats.files.values import ByteValues, JsonValues
from tailrace.targets.confluent.side_files import SideFiles
from tailrace.targets.objects.cut import Cut
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.patience import Patience
from tailrace.targets.objects.store import Found, Store
from tailrace.targets.objects.writer import CutWriter

TEXT_FORMATS = TextFiles, ByteValues, JsonValues
PARQUET_MAGIC = b"PAR1"


class ObjectStage(Stage):
    async def start(self) -> None:
        self._store = _Shelf()
        self._archiver = _Archiver(self.task, cast(Store, self._store), self.findings)
        await self._archiver.handle(self.assigned)
        self.findings.notes.append("a task's objects would hold more records, as flushes fall")

    async def take(self, records: Records) -> None:
        await self._archiver.handle(Batch(records))

    async def finish(self) -> None:
        await self._archiver.handle(Drain())
        is_text = isinstance(self.task.settings.file_format(), TEXT_FORMATS)
        for name, (data, _) in sorted(self._store.objects.items()):
            content = as_text(data) if is_text else await compute(_rows_of, data)
            self.findings.objects.append({"name": name, "content": content})


def _rows_of(data: bytes) -> str | None:
    """None for an Avro file."""
    if not data.startswith(PARQUET_MAGIC):
        return None
    return "\n".join(rows_as_text(pq.ParquetFile(pa.BufferReader(data)).read()))


def _uncompressed(files: FileFormat) -> FileFormat:
    if isinstance(files, SideFiles):
        return replace(files, values=_uncompressed(files.values))
    if isinstance(files, TEXT_FORMATS):
        return replace(files, codec=CODECS["none"])
    return files


class _Archiver(Archiver):
    def __init__(self, task: Task[Any], store: Store, findings: Findings) -> None:
        super().__init__(task, store)
        self._findings = findings
        self._formats = {ending: _uncompressed(files) for ending, files in self._formats.items()}

    def _open(self, cut: Cut) -> CutWriter:
        noted = _NotedCut(cut.naming, cut.origin, cut.clock)
        noted.findings, noted.endings = self._findings, [*self._formats]
        return super()._open(noted)


class _NotedCut(Cut):
    findings: Findings
    endings: list[str]

    def take(self, records: Records, labels: Labels) -> tuple[Records, Int64s]:
        taken, files = super().take(records, labels)
        for offset, number in zip(taken.offsets.tolist(), files.tolist(), strict=True):
            for ending in self.endings:
                self.findings.add(self.origin, offset, "objects", self.name(number) + ending)
        return taken, files


@dataclass
class _Shelf:
    """What publishing needs of a `Store`. No object is large enough for parts."""

    objects: dict[str, tuple[bytes, Mapping[str, str]]] = field(default_factory=dict)
    patience: Patience = field(default_factory=Patience)
    part_size = max_parts = 1 << 40

    def url(self, name: str) -> str:
        return name

    def upload(self, name: str, metadata: Mapping[str, str], unlike: Sequence[str] = ()) -> Any:
        return _Upload(self, name, metadata)

    async def find(self, name: str) -> Found | None:
        return Found(self.objects[name][1], "only") if name in self.objects else None


@dataclass(eq=False)
class _Upload:
    shelf: _Shelf
    name: str
    metadata: Mapping[str, str]

    async def complete(self, body: bytes, *, overwrite: bool | str) -> bool:
        if is_free := bool(overwrite) or self.name not in self.shelf.objects:
            self.shelf.objects[self.name] = body, self.metadata
        return is_free

    async def abort(self) -> None:
        pass
