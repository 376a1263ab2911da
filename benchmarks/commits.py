"""What a commit to an Iceberg table costs as its snapshots add up. No worker runs."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from statistics import fmean, median
from uuid import uuid4

from pyiceberg.conversions import to_bytes
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.types import BooleanType, StringType

from benchmarks.jobs import Job, Options
from benchmarks.measure import run_name, say
from benchmarks.rig import PARTITIONS, TASKS, BenchmarkError, Rig
from benchmarks.tables import IcebergTable, event_rows
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.commits import commit
from tailrace.targets.iceberg.protocol import Claim, Destination, File, Metrics
from tailrace.targets.iceberg.settings import IcebergSettings

_EARLY = 10
#: A median is of this many commits on each side of one.
_AROUND = 5
_WARM_UP_COMMITS = 20
_ROWS_PER_FILE = 100_000
_COLUMN_BYTES = 200_000


@dataclass(frozen=True)
class CommitRun:
    """`records` is the number of the late commit."""

    records: int
    early_cpu_ms: float
    late_cpu_ms: float
    mean_cpu_ms: float
    early_wall_ms: float
    late_wall_ms: float
    longest_wall_ms: float

    @property
    def cpu_growth(self) -> float:
        return self.late_cpu_ms / self.early_cpu_ms

    @property
    def wall_growth(self) -> float:
        return self.late_wall_ms / self.early_wall_ms


def measure_commits(rig: Rig, job: Job, side: str, options: Options) -> CommitRun:
    late = max(2 * _EARLY, round(job.records * options.scale))
    with contextlib.ExitStack() as cleanup:
        output = IcebergTable(rig, run_name(job))
        cleanup.callback(output.remove)
        asyncio.run(_commit_in_turn(output, "shop.warm_up", _WARM_UP_COMMITS))
        say(job, side, "timing starts")
        cpu, wall = asyncio.run(_commit_in_turn(output, "shop.timed", late + _AROUND))
        expected = TASKS * (_WARM_UP_COMMITS + late + _AROUND)
        if (found := len(output.file_sizes())) != expected:
            raise BenchmarkError(f"The tables list {found:,} files, not {expected:,}.")

    def around(times: list[float], number: int) -> float:
        return median(times[number - 1 - _AROUND : number + _AROUND])

    return CommitRun(
        records=late,
        early_cpu_ms=around(cpu, _EARLY),
        late_cpu_ms=around(cpu, late),
        mean_cpu_ms=fmean(cpu),
        early_wall_ms=around(wall, _EARLY),
        late_wall_ms=around(wall, late),
        longest_wall_ms=max(wall),
    )


async def _commit_in_turn(
    output: IcebergTable, name: str, count: int
) -> tuple[list[float], list[float]]:
    """The CPU and wall time of each commit to a new table, in milliseconds."""
    table = output.create(name, event_rows().schema)
    config = {"name": output.name, "topics": output.name, **output.connector(1000)}
    settings, _ = IcebergSettings.parse(config | {"iceberg.tables": name})
    catalog, metrics = open_catalog(settings), _metrics(table.schema())
    destination, topic = Destination(name, "main", table.metadata.table_uuid), uuid4()

    def claim(task: int, number: int) -> Claim:
        logs = [f"{topic}/{partition}" for partition in range(task, PARTITIONS, TASKS)]
        path = f"{table.location()}/data/{uuid4()}.parquet"
        return Claim(
            destination=destination,
            expected=dict.fromkeys(logs, number * _ROWS_PER_FILE),
            offsets=dict.fromkeys(logs, (number + 1) * _ROWS_PER_FILE),
            files=[File(path=path, spec_id=0, partition=(), metrics=metrics)],
        )

    cpu, wall = [], []
    for number in range(count):
        claims = [claim(task, number) for task in range(TASKS)]
        cpu_before, started = time.process_time(), time.perf_counter()
        verdicts = await commit(catalog, settings, claims)
        cpu.append(1000 * (time.process_time() - cpu_before))
        wall.append(1000 * (time.perf_counter() - started))
        for verdict in verdicts.values():
            if verdict.state != "settled":
                raise BenchmarkError(f"Commit {number + 1} was {verdict.state}: {verdict.reason}")
    return cpu, wall


def _metrics(schema: Schema) -> Metrics:
    """Of the size that a real file's have. A commit opens no data file, so none is written."""
    samples = {StringType(): "sixteen letters.", BooleanType(): True}
    bounds = {
        number: to_bytes(field.field_type, samples.get(field.field_type, 1))
        for number, field in index_by_id(schema).items()
        if field.field_type.is_primitive
    }
    return Metrics(
        record_count=_ROWS_PER_FILE,
        file_size_in_bytes=_COLUMN_BYTES * len(bounds),
        split_offsets=[4],
        column_sizes=dict.fromkeys(bounds, _COLUMN_BYTES),
        value_counts=dict.fromkeys(bounds, _ROWS_PER_FILE),
        null_value_counts=dict.fromkeys(bounds, 0),
        lower_bounds=bounds,
        upper_bounds=bounds,
    )
