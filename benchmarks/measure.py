"""One run: one job, on one side, in a fresh worker."""

import contextlib
import os
import secrets
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import ConsumerGroupState, KafkaException

from benchmarks.backlog import Backlog
from benchmarks.jobs import Job
from benchmarks.outputs import Output
from benchmarks.peers import ConnectWorker
from benchmarks.rig import POLL_SECONDS, TASKS, BenchmarkError, Rig, wait_until
from benchmarks.segments import LogReader
from tailrace.testing.sandbox import Worker

TAILRACE = "tailrace"
PEER = "peer"

_WARM_UP_SHARE = 0.3
_HEALTH_CHECK_SECONDS = 5
_CPU_CLOCK_TICK_SECONDS = 0.01
_SLOWEST_RECORDS_PER_SECOND = 10_000


@dataclass(frozen=True)
class Options:
    records: int | None
    scale: float
    interval_ms: int
    aiven: Path | None


@dataclass(frozen=True)
class Run:
    source_batches: str
    warm_up_records: int
    records: int
    seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    output_bytes: int

    @property
    def records_per_second(self) -> float:
        return self.records / self.seconds

    @property
    def records_per_cpu_second(self) -> float:
        return self.records / max(self.cpu_seconds, _CPU_CLOCK_TICK_SECONDS)

    @property
    def output_bytes_per_record(self) -> float:
        return self.output_bytes / (self.warm_up_records + self.records)


def say(job: Job, side: str, text: str) -> None:
    print(f"{time.strftime('%X')} {job.name}, {side}: {text}", file=sys.stderr)


def measure(rig: Rig, job: Job, side: str, options: Options) -> Run:
    name = f"{job.name}-{secrets.token_hex(3)}"
    with contextlib.ExitStack() as cleanup:
        backlog = Backlog(rig.source, name)
        cleanup.callback(rig.source.delete_topic, name)
        backlog.load(job.shape, rig.registry.url, *_sizes(job, side, options))
        warm_up, total = sum(backlog.warm_up_ends), sum(backlog.ends)
        say(job, side, f"loaded {warm_up:,} + {total - warm_up:,} records ({backlog.describe()})")

        output = job.output(rig, name)
        output.bad_among = job.shape.encoding.bad_among
        cleanup.callback(rig.source.delete_topic, f"{name}-dead")
        cleanup.callback(output.remove)
        with _worker(job, side, output, options) as worker:
            _create_connector(worker, job, side, output, options)
            _wait_for(backlog.warm_up_ends, worker, output, options)
            wait_until(lambda: _tasks_have_settled(worker, output), "both tasks to run")
            # The disk must not write out the backlog while the clock runs.
            os.sync()

            say(job, side, f"timing starts, worker pid {worker.pid}")
            cpu_before, started = _cpu_seconds(worker), time.monotonic()
            backlog.release()
            _wait_for(backlog.ends, worker, output, options)
            seconds, cpu_seconds = time.monotonic() - started, _cpu_seconds(worker) - cpu_before
            peak_memory = _peak_memory_bytes(worker)

        say(job, side, f"took {seconds:.1f} s and {cpu_seconds:.1f} CPU-seconds; counting")
        found = output.read_back()
        bad = sum(map(output.bad_among, backlog.ends))
        if (found.records, letters := _dead_letters(rig, name)) != (total - bad, bad):
            raise BenchmarkError(
                f"The output holds {found.records:,} records and {letters:,} dead letters,"
                f" not {total - bad:,} and {bad:,}."
            )
        return Run(
            source_batches=backlog.describe(),
            warm_up_records=warm_up,
            records=total - warm_up,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            peak_memory_bytes=peak_memory,
            output_bytes=found.size,
        )


def _dead_letters(rig: Rig, name: str) -> int:
    log = LogReader(rig.source.partition_folder(f"{name}-dead", 0))
    log.catch_up()
    return log.records


def _sizes(job: Job, side: str, options: Options) -> tuple[int, int]:
    """The warm-up and the timed backlog. A longer backlog needs no longer warm-up."""
    usual = job.records * (job.peer_share if side == PEER else 1)
    timed = (options.records or usual) * options.scale
    return max(1, round(min(usual, timed) * _WARM_UP_SHARE)), max(1, round(timed))


def _worker(job: Job, side: str, output: Output, options: Options) -> Worker:
    bootstrap = output.worker_broker.bootstrap
    properties = {"offset.flush.interval.ms": options.interval_ms}
    if side == PEER and job.peer:
        return ConnectWorker(bootstrap, properties, job.peer, options.aiven)
    return Worker(bootstrap, group=output.name, properties=properties)


def _create_connector(
    worker: Worker, job: Job, side: str, output: Output, options: Options
) -> None:
    config = {
        "topics": output.name,
        "tasks.max": str(TASKS),
        **output.connector(options.interval_ms),
        **(job.peer.connector_keys if side == PEER and job.peer else {}),
    }
    for key, value in job.shape.encoding.keys.items():
        config[key] = value.format(registry=output.rig.registry.url, name=output.name)
    status, answer = worker.request("POST", "/connectors", {"name": output.name, "config": config})
    if status != 201:
        raise BenchmarkError(f"The worker refused the connector with {status}: {answer}")


def _wait_for(ends: list[int], worker: Worker, output: Output, options: Options) -> None:
    patience = 60 + 2 * options.interval_ms / 1000 + sum(ends) / _SLOWEST_RECORDS_PER_SECOND
    started = checked = time.monotonic()
    while not output.has_reached(ends):
        time.sleep(POLL_SECONDS)
        if time.monotonic() - checked > _HEALTH_CHECK_SECONDS:
            checked = time.monotonic()
            states = _task_states(worker, output)
            if checked - started > patience:
                raise BenchmarkError(
                    f"Not done after {patience:.0f} s. Tasks: {states}\n{worker.log_tail()}"
                )


def _task_states(worker: Worker, output: Output) -> list[str]:
    """Raises if the worker, its connector or a task has failed."""
    if not worker.running:
        raise BenchmarkError(f"The worker exited. Its log ends:\n{worker.log_tail()}")
    code, status = worker.request("GET", f"/connectors/{output.name}/status")
    if code != 200:
        return []
    for part in (status["connector"], *status["tasks"]):
        if part["state"] == "FAILED":
            raise BenchmarkError(f"The connector failed: {part.get('trace')}")
    return [task["state"] for task in status["tasks"]]


def _tasks_have_settled(worker: Worker, output: Output) -> bool:
    """Whether no rebalance is still to come. MirrorMaker's tasks form no group."""
    if _task_states(worker, output) != ["RUNNING"] * TASKS:
        return False
    name = f"connect-{output.name}"
    try:
        group = output.worker_broker.admin.describe_consumer_groups([name])[name].result()
    except KafkaException:
        return False
    is_shared = group.state == ConsumerGroupState.STABLE and len(group.members) == TASKS
    return is_shared or group.state == ConsumerGroupState.DEAD


def _cpu_seconds(worker: Worker) -> float:
    times = psutil.Process(worker.pid).cpu_times()
    return times.user + times.system


def _peak_memory_bytes(worker: Worker) -> int:
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
