"""Passing a few records through a connector's own steps, up to where they would be written."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, cast

import orjson
import pyarrow as pa

from tailrace.agents.bad_records import BadRecords
from tailrace.agents.failures import Failure
from tailrace.agents.intake import Intake, SinkIntake
from tailrace.agents.job import Task
from tailrace.agents.mirror.transforming import MirrorIntake, Routed
from tailrace.agents.pipeline import Pipeline
from tailrace.config.connector import ConnectorSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.budget import Budget
from tailrace.core.columns import Mixed
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.events import Assigned, Batch, Event
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.typed.render import to_json
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import ALL_COLUMNS, to_records

Json = dict[str, Any]

MAX_HEADERS = 100
MEMORY = 256 << 20


class Findings:
    def __init__(self) -> None:
        #: What has become of each record, by its partition and offset.
        self.fates: dict[tuple[TopicPartition, int], Json] = defaultdict(dict)
        self.objects: list[Json] = []
        self.tables: list[Json] = []
        self.notes: list[str] = []

    def add(self, origin: TopicPartition, offset: int, part: str, item: object) -> None:
        self.fates[origin, offset].setdefault(part, []).append(item)


class Stage:
    """Stands where a job would write. This one is for a job that is not known."""

    def __init__(self, task: Task[Any], assigned: Assigned, findings: Findings) -> None:
        self.task, self.assigned, self.findings = task, assigned, findings

    async def start(self) -> None:
        self.findings.notes.append("the records are shown as this connector's job would get them")

    async def take(self, records: Records) -> None:
        """Raises `Rejected`, as a job would."""

    async def finish(self) -> None:
        pass


def contents(records: Records, columns: Any = ALL_COLUMNS) -> list[Json]:
    """Each record's timestamp, and its columns as text."""
    shown: dict[str, list[Any]] = {"timestamp": records.timestamps.tolist()}
    shown |= {name: _texts(getattr(records, name)) for name in ("key", "value") if name in columns}
    if "header" in columns:
        shown["headers"] = [
            [[*map(as_text, header.values())] for header in row.values[:MAX_HEADERS].to_pylist()]
            for row in records.headers
        ]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]


def as_text(value: bytes | str | None) -> str | None:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def rows_as_text(rows: pa.Table | pa.RecordBatch) -> list[str]:
    """JSON, for people: a decimal or a byte string becomes a string."""

    def spell(value: object) -> object:
        return as_text(value) if isinstance(value, bytes) else str(value)

    texts = []
    for index in range(len(rows)):
        try:
            texts.append(orjson.dumps(rows.slice(index, 1).to_pylist()[0], spell).decode())
        except (OverflowError, ValueError, orjson.JSONEncodeError):  # A year past 9999.
            texts.append(pa.table(rows.slice(index, 1)).to_string(preview_cols=rows.num_columns))
    return texts


def _texts(column: pa.Array | Mixed) -> list[str | None]:
    array = column.join(JSON, to_json) if isinstance(column, Mixed) else column
    return [*map(as_text, array.to_pylist())]


class _Noted(BadRecords):
    """Goes on past every bad record, and tells no log, metric or topic."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def are_tolerated(self, origin: TopicPartition) -> bool:
        return True

    async def skip(self, originals: Records, failure: Failure) -> None:
        for offset, reason in zip(failure.offsets.tolist(), failure.reasons, strict=True):
            error = {"stage": failure.stage, "reason": reason}
            self._findings.fates[originals.origin, offset]["error"] = error


async def nothing(*_: object) -> None:
    pass


class _Unstored:
    announce = commit = raise_eras = staticmethod(nothing)


@contextmanager
def idle_task(settings: ConnectorSettings, worker: WorkerSettings) -> Iterator[Task[Any]]:
    """For the parts of a job that shape its output. It stores nothing, and retries no record."""
    settings = settings.model_copy(update={"retry_timeout_ms": 0})
    with Budget(MEMORY).account() as memory:
        yield Task(
            settings, 0, worker, cast(Any, _Unstored()), memory, cast(Any, None), lambda _: None
        )


class SinkTrial:
    def __init__(self, pipeline: Pipeline, stage: Stage) -> None:
        self._columns, self._stage, task = pipeline.forms, stage, stage.task
        self._intake = SinkIntake(task.settings, pipeline, 0, {}, task.memory, nothing, task.report)
        self._intake.leave_bad_records_to(_Noted(stage.findings))

    async def run(self, raw: RawBatch) -> None:
        async with aclosing(self._intake.prepare(raw)) as pieces:
            async for prepared in pieces:
                assert isinstance(prepared.batch, Records)
                await compute(self._note, prepared.batch)
                await self._intake.deliver(self._exchange, prepared)

    def _note(self, records: Records) -> None:
        places = records.shown_places().to_pylist()
        rows = records.offsets.tolist(), places, contents(records, self._columns)
        for offset, place, shown in zip(*rows, strict=True):
            result = {"topic": place["topic"], "partition": place["partition"], **shown}
            self._stage.findings.add(records.origin, offset, "results", result)

    async def _exchange(self, event: Event) -> Event | Rejected:
        assert isinstance(event, Batch)
        try:
            await self._stage.take(event.data)
        except Rejected as rejected:
            return rejected
        return event


class MirrorTrial:
    def __init__(self, stage: Stage, at_home: Callable[[TopicPartition], TopicPartition]) -> None:
        self._findings, self._at_home, task = stage.findings, at_home, stage.task
        self._intake = Intake()
        if task.settings.transforms:
            intake = MirrorIntake(task.settings, stage.assigned.positions, {}, nothing, task.report)
            intake.leave_bad_records_to(_Noted(stage.findings))
            self._intake = intake

    async def run(self, raw: RawBatch) -> None:
        async with aclosing(self._intake.prepare(raw)) as pieces:
            async for prepared in pieces:
                batch, copy = prepared.batch, self._at_home(raw.origin)
                assert isinstance(batch, Routed | RawBatch)
                shares = batch.shares if isinstance(batch, Routed) else {copy: batch}
                for target, share in shares.items():
                    await compute(self._note, target, share)

    def _note(self, target: TopicPartition, share: Records | RawBatch) -> None:
        for records in to_records(share, ALL_COLUMNS) if isinstance(share, RawBatch) else [share]:
            for offset, shown in zip(records.offsets.tolist(), contents(records), strict=True):
                self._findings.add(records.origin, offset, "results", target._asdict() | shown)
