"""Many connectors with nothing to do: what they cost, and whether changing one disturbs another."""

import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from confluent_kafka import Producer

from benchmarks.backlog import pool_events
from benchmarks.files import JSONL, Files
from benchmarks.jobs import Job, Options
from benchmarks.latency import Traffic
from benchmarks.measure import run_name, say
from benchmarks.outputs import Output
from benchmarks.rig import PARTITIONS, BenchmarkError, Rig, cpu_seconds, wait_until
from benchmarks.tables import IcebergTable
from benchmarks.workers import peak_memory_bytes
from tailrace.testing.sandbox import Worker

_CONNECTORS_PER_WORKER = 70
_IDLE_PARTITIONS = 2
_SETTLING_SECONDS = 15
_TIMED_SECONDS = 30
_CALLS = 5
_BUSY_RATE = 2500
_BUSY_SECONDS = 3
_LISTING = "/connectors?expand=status&expand=info"


@dataclass(frozen=True)
class WorkerUsage:
    cpu_percent: float
    wake_ups_per_second: float
    peak_memory_bytes: int
    threads: int
    open_files: int


@dataclass(frozen=True)
class IdleRun:
    """`records` is the number of idle connectors. Delays are a busy mirror's longest."""

    records: int
    workers: list[WorkerUsage]
    listing_ms: float
    command_ms: float
    usual_delay_ms: float
    changing_delay_ms: float

    @property
    def cpu_percent(self) -> float:
        return max(worker.cpu_percent for worker in self.workers)

    @property
    def peak_memory_bytes(self) -> int:
        return max(worker.peak_memory_bytes for worker in self.workers)


def measure_idle(rig: Rig, job: Job, side: str, options: Options) -> IdleRun:
    count = max(3, round((options.records or job.records) * options.scale))
    name = run_name(job)
    with contextlib.ExitStack() as cleanup:
        mirror = job.output(rig, f"{name}-mirror")
        kinds = [mirror, Files(rig, f"{name}-files", JSONL), IcebergTable(rig, f"{name}-table")]
        kind_of = dict(zip((f"{name}-{n}" for n in range(count)), cycle(kinds), strict=False))
        for topics, partitions in (
            ([kind.name for kind in kinds], PARTITIONS),
            ([*kind_of], _IDLE_PARTITIONS),
        ):
            rig.source.create_topics(topics, partitions)
            cleanup.callback(rig.source.delete_topics, topics)
        cleanup.callback(rig.target.delete_topics, [mirror.prefix + topic for topic in kind_of])
        for kind in kinds:
            cleanup.callback(kind.remove)
        properties = {"offset.flush.interval.ms": options.interval_ms}
        workers = [
            cleanup.enter_context(Worker(rig.source.bootstrap, name, properties))
            for _ in range(math.ceil(count / _CONNECTORS_PER_WORKER))
        ]
        first = workers[0]
        traffic = Traffic(mirror, cleanup.enter_context(rig.target.reader({})), _BUSY_RATE)
        _warm_up(workers, kinds, traffic, options)
        for topic, kind in kind_of.items():
            _call(first, "PUT", f"/connectors/{topic}/config", _idle_config(kind, topic))
        _await_running(first)
        time.sleep(_SETTLING_SECONDS)

        say(job, side, f"timing starts, worker pids {[worker.pid for worker in workers]}")
        usages = _watch(workers)
        for usage in usages:
            say(job, side, str(usage))
        _await_running(first)
        command = [Path(sys.executable).with_name("tailrace"), "list"]
        env = {"TAILRACE_URL": first.url}
        listing = _median_ms(lambda: _call(first, "GET", _LISTING))
        listed = _median_ms(
            lambda: subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        )
        traffic.feed(_BUSY_SECONDS * _BUSY_RATE)
        usual = 1000 * max(traffic.feed(2 * _BUSY_SECONDS * _BUSY_RATE))
        changing = _longest_delay_ms(traffic, lambda: _change(first, [*kind_of][: len(kinds)]))
        return IdleRun(count, usages, listing, listed, usual, changing)


def _call(worker: Worker, method: str, path: str, body: object = None) -> Any:
    code, answer = worker.request(method, path, body)
    if code >= 300:
        raise BenchmarkError(f"{method} {path} gave {code}: {answer}")
    return answer


def _warm_up(
    workers: list[Worker], kinds: list[Output], traffic: Traffic, options: Options
) -> None:
    """Every worker moves records of each kind, and so loads its libraries. The mirror stays."""
    mirror, *sinks = kinds
    producer = Producer({"bootstrap.servers": mirror.rig.source.bootstrap})
    for kind in kinds:
        config = {"topics": kind.name, "tasks.max": str(len(workers))}
        config |= kind.connector(options.interval_ms)
        _call(workers[0], "PUT", f"/connectors/{kind.name}/config", config)
    _await_running(workers[0])
    traffic.feed(_BUSY_RATE)
    for sink in sinks:
        for partition in range(PARTITIONS):
            producer.produce(sink.name, pool_events(0)[0], b"key", partition)
        producer.flush()
        wait_until(lambda sink=sink: sink.has_reached([1] * PARTITIONS), f"{sink.name} to commit")
        _call(workers[0], "DELETE", f"/connectors/{sink.name}")


def _idle_config(kind: Output, topic: str) -> dict[str, str]:
    """Iceberg sinks share a control topic, as by default. Each has a round while it is timed."""
    config = kind.connector(1000 * _TIMED_SECONDS) | {"topics": topic}
    if isinstance(kind, IcebergTable):
        config["iceberg.tables"] = f"shop.{topic.replace('-', '_')}"
    return config


def _await_running(worker: Worker) -> None:
    def all_run() -> bool:
        statuses = [each["status"] for each in _call(worker, "GET", _LISTING).values()]
        tasks = [task for status in statuses for task in status["tasks"]]
        if failed := [task for task in tasks if task["state"] == "FAILED"]:
            raise BenchmarkError(f"A task failed: {failed[0].get('trace')}")
        return all(task["state"] == "RUNNING" and "trace" not in task for task in tasks)

    wait_until(all_run, "every task to run")


def _watch(workers: list[Worker]) -> list[WorkerUsage]:
    def counters(worker: Worker) -> tuple[float, int]:
        return cpu_seconds(worker), psutil.Process(worker.pid).num_ctx_switches().voluntary

    before, started = list(map(counters, workers)), time.monotonic()
    time.sleep(_TIMED_SECONDS)
    after, seconds = list(map(counters, workers)), time.monotonic() - started
    return [
        WorkerUsage(
            cpu_percent=round(100 * (late[0] - early[0]) / seconds, 2),
            wake_ups_per_second=round((late[1] - early[1]) / seconds),
            peak_memory_bytes=peak_memory_bytes(worker),
            threads=psutil.Process(worker.pid).num_threads(),
            open_files=psutil.Process(worker.pid).num_fds(),
        )
        for worker, early, late in zip(workers, before, after, strict=True)
    ]


def _median_ms(action: Callable[[], object]) -> float:
    def timed() -> float:
        started = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - started)

    return median(timed() for _ in range(_CALLS))


def _change(worker: Worker, names: list[str]) -> None:
    for name in names:
        _call(worker, "PATCH", f"/connectors/{name}/config", {"tasks.max": "2"})
        _await_running(worker)


def _longest_delay_ms(traffic: Traffic, meanwhile: Callable[[], None]) -> float:
    delays: list[float] = []
    with ThreadPoolExecutor(1) as thread:
        other, is_last = thread.submit(meanwhile), False
        while not is_last:
            is_last = other.done()
            delays += traffic.feed(_BUSY_SECONDS * _BUSY_RATE)
        other.result()
    return 1000 * max(delays)
