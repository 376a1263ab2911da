"""One run that drains a backlog: one job, on one side, in a fresh worker."""

import contextlib
import math
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.backlog import Backlog
from benchmarks.jobs import Job, Options
from benchmarks.outputs import Output
from benchmarks.rig import POLL_SECONDS, BenchmarkError, Rig, cpu_seconds, wait_until
from benchmarks.segments import LogReader
from benchmarks.workers import has_settled, peak_memory_bytes, running_worker, task_states
from tailrace.testing.sandbox.server import Server

_LEAST_PATIENCE_SECONDS = 240
_HEALTH_CHECK_SECONDS = 5
_CPU_CLOCK_TICK_SECONDS = 0.01
_SLOWEST_STORED_BYTES_PER_SECOND = 1e6


@dataclass(frozen=True)
class Usage:
    """What the timed part of a run took."""

    seconds: float
    cpu_seconds: float
    server_cpu_seconds: dict[str, float]
    #: NaN for work that has no process of its own.
    peak_memory_bytes: float

    def __str__(self) -> str:
        servers = ", ".join(f"{name} {used:.1f}" for name, used in self.server_cpu_seconds.items())
        return f"{self.seconds:.1f} s and {self.cpu_seconds:.1f} CPU-seconds (besides {servers})"


@dataclass(frozen=True)
class Run(Usage):
    source_batches: str
    warm_up_records: int
    records: int
    output_bytes: int

    @property
    def records_per_second(self) -> float:
        return self.records / self.seconds

    @property
    def records_per_cpu_second(self) -> float:
        return self.records / max(self.cpu_seconds, _CPU_CLOCK_TICK_SECONDS)

    @property
    def output_bytes_per_record(self) -> float:
        """NaN if the output was not weighed."""
        return (self.output_bytes or math.nan) / (self.warm_up_records + self.records)


class Meter:
    """Starts when it is made."""

    def __init__(self, rig: Rig, worker: Server) -> None:
        self._rig = rig
        self._worker = worker
        self._servers_before = rig.cpu_seconds()
        self._cpu_before = cpu_seconds(worker)
        self._started = time.time()

    def read(self, ended: float) -> Usage:
        return Usage(
            seconds=ended - self._started,
            cpu_seconds=cpu_seconds(self._worker) - self._cpu_before,
            server_cpu_seconds={
                name: round(used - self._servers_before[name], 2)
                for name, used in self._rig.cpu_seconds().items()
            },
            peak_memory_bytes=peak_memory_bytes(self._worker),
        )


def timed_here(rig: Rig, records: int, work: Callable[[], object]) -> Run:
    """For work that this process does itself."""
    rig.settle()
    started, cpu_before = time.perf_counter(), time.process_time()
    work()
    seconds, used = time.perf_counter() - started, time.process_time() - cpu_before
    return Run(seconds, used, {}, math.nan, "none", 0, records, 0)


def say(job: Job, side: str, text: str) -> None:
    print(f"{time.strftime('%X')} {job.name}, {side}: {text}", file=sys.stderr)


def run_name(job: Job) -> str:
    return f"{job.name}-{secrets.token_hex(3)}"


@contextlib.contextmanager
def loaded(rig: Rig, job: Job, side: str, options: Options) -> Iterator[tuple[Backlog, Output]]:
    name = run_name(job)
    with contextlib.ExitStack() as cleanup:
        backlog = Backlog(rig.source, name, job.shape)
        cleanup.callback(backlog.remove)
        backlog.load(rig.registry.url, *sizes(job, side, options))
        warm_up, total = sum(backlog.warm_up_counts), sum(backlog.counts)
        amounts = f"{warm_up:,} + {total - warm_up:,} records, {backlog.size / 1e6:,.0f} MB"
        say(job, side, f"loaded {amounts} ({backlog.describe()})")

        output = job.output(rig, name)
        output.bad_among = job.shape.encoding.bad_among
        output.is_peers = side in job.peers
        cleanup.callback(rig.source.delete_topics, [f"{name}-dead"])
        cleanup.callback(output.remove)
        yield backlog, output


def measure(rig: Rig, job: Job, side: str, options: Options) -> Run:
    with loaded(rig, job, side, options) as (backlog, output):
        warm_up, total = sum(backlog.warm_up_counts), sum(backlog.counts)
        with running_worker(job, side, output, options) as worker:
            wait_for(backlog.warm_up_counts, worker, output, backlog, options)
            wait_until(lambda: has_settled(worker, output), "both tasks to run")
            rig.settle()

            say(job, side, f"timing starts, worker pid {worker.pid}")
            meter = Meter(rig, worker)
            backlog.release()
            wait_for(backlog.counts, worker, output, backlog, options)
            usage = meter.read(output.reached_at())

        say(job, side, f"took {usage}; counting")
        found = output.read_back()
        bad = sum(map(output.bad_among, backlog.counts))
        if (found.records, letters := _dead_letters(rig, output.name)) != (total - bad, bad):
            raise BenchmarkError(
                f"The output holds {found.records:,} records and {letters:,} dead letters,"
                f" not {total - bad:,} and {bad:,}."
            )
        return Run(
            **vars(usage),
            source_batches=backlog.describe(),
            warm_up_records=warm_up,
            records=total - warm_up,
            output_bytes=found.size,
        )


def _dead_letters(rig: Rig, name: str) -> int:
    log = LogReader(rig.source.partition_folder(f"{name}-dead", 0))
    log.catch_up()
    return log.records


def sizes(job: Job, side: str, options: Options) -> tuple[int, int]:
    """The warm-up and the timed backlog. A longer backlog needs no longer warm-up."""
    usual = job.records * (job.peer_share if side in job.peers else 1)
    timed = (options.records or usual) * options.scale
    return max(1, round(min(usual, timed) * job.warm_up_share)), max(1, round(timed))


def wait_for(
    counts: list[int], worker: Server, output: Output, backlog: Backlog, options: Options
) -> None:
    patience = _LEAST_PATIENCE_SECONDS + 2 * options.interval_ms / 1000
    patience += backlog.size / _SLOWEST_STORED_BYTES_PER_SECOND
    started = checked = time.monotonic()
    while not output.has_reached(counts):
        time.sleep(POLL_SECONDS)
        if time.monotonic() - checked > _HEALTH_CHECK_SECONDS:
            checked = time.monotonic()
            states = task_states(worker, output)
            if checked - started > patience:
                raise BenchmarkError(
                    f"Not done after {patience:.0f} s. Tasks: {states}\n{worker.log_tail()}"
                )
