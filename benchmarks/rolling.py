"""A rolling restart of three workers under traffic: `python -m benchmarks.rolling --help`.

Workers have their default settings, and brokers the default delay of a group's first rebalance.
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from benchmarks.stalls import Progress, Stall
from tailrace.testing.sandbox import Kafka, Minio, Postgres, Worker
from tests.delivery.jobs import S3, Iceberg, Mirror
from tests.delivery.pipeline import Pipeline
from tests.delivery.transfers import Appends
from tests.support.kafka import admin
from tests.support.trio import patiently
from tests.support.waiting import eventually

JOBS = {"mirror": Mirror, "s3": S3, "iceberg": Iceberg, "postgresql": Appends}
CONNECTORS = [f"{job}:{tasks}" for job in ("mirror", "s3", "iceberg") for tasks in (1, 3)]
WORKERS = 3
LONGEST_STALL, LONGEST_DRAIN = 5.0, 30.0
PATIENCE = 180
BROKER = {"group.initial.rebalance.delay.ms": 3000}
#: The delivery suite shortens these. Only the sinks' commit intervals stay short here.
HASTE = (
    "consumer.override.metadata.max.age.ms",
    "refresh.topics.interval.seconds",
    "iceberg.control.commit.timeout-ms",
)
TOTALS = re.compile(r"has read (\d+) records and committed (\d+)")

#: Gives a server, and the rest that `Pipeline` needs, by the name of its pytest fixture.
Fixture = Callable[[str], Any]


@dataclass(frozen=True)
class Options:
    connectors: Sequence[str] = tuple(CONNECTORS)
    partitions: int = 12
    seed: int = 1
    #: A folder with another release, which the workers run until they are restarted.
    upgrade_from: Path | None = None
    #: Restarted workers have no compiled loops on disk.
    is_cold: bool = False
    logs: Path | None = None


class Exit(NamedTuple):
    began: float
    seconds: float
    #: Records that the worker read and never committed. None if it did not say.
    replayed: int | None


class Outcome(NamedTuple):
    exits: list[Exit]
    stalls: Mapping[str, Stall]
    #: How many records each connector has delivered, each once and in order.
    records: Mapping[str, int]


class Roll:
    def __init__(self, fixture: Fixture, options: Options, stack: contextlib.ExitStack) -> None:
        self._fixture, self._options, self._stack = fixture, options, stack
        self._cluster = fixture("unique")("rolling")
        old = {"PYTHONPATH": str(options.upgrade_from)} if options.upgrade_from else {}
        self.workers = [self._start(number, old) for number in range(WORKERS)]
        for worker in self.workers:
            worker.wait_until_ready()
        self.pipelines = {name: self._create(name) for name in options.connectors}

    def run(self) -> Outcome:
        watches = {name: Progress(pipeline) for name, pipeline in self.pipelines.items()}

        def await_flow() -> None:
            now = time.time()
            eventually(lambda: all(w.has_moved_since(now) for w in watches.values()), PATIENCE)

        with contextlib.ExitStack() as traffic:
            for name, pipeline in self.pipelines.items():
                traffic.enter_context(pipeline.source.flowing())
                patiently(partial(pipeline.await_commits, {}, PATIENCE))
                traffic.enter_context(watches[name].watching())
            self._await_spread()
            await_flow()
            order = random.Random(self._options.seed).sample(range(WORKERS), WORKERS)
            exits = [self._restart(number) for number in order]
            self._await_spread()
            await_flow()
            await_flow()
        return Outcome(
            exits,
            {name: watch.longest_stall(exits[0].began) for name, watch in watches.items()},
            {name: len(p.await_delivery(timeout=PATIENCE)) for name, p in self.pipelines.items()},
        )

    def _start(self, number: int, env: Mapping[str, str]) -> Worker:
        """A worker's id decides its tasks, so it comes from the seed. Nobody calls it."""
        own_id = {"rest.advertised.host.name": f"worker-{self._options.seed}-{number}"}
        own_id["rest.advertised.port"] = "8083"
        worker = Worker(self._fixture("kafka").bootstrap, self._cluster, own_id, env)
        self._stack.callback(worker.close)
        if logs := self._options.logs:
            self._stack.callback(shutil.copy, worker.log_path, logs / f"{number}-{worker.port}.log")
        worker.start(wait=False)
        return worker

    def _create(self, name: str) -> Pipeline:
        job, _, tasks = name.partition(":")
        pipeline = Pipeline(JOBS[job], self.workers[0], self._fixture, self._options.partitions)
        pipeline.config = {k: v for k, v in pipeline.config.items() if k not in HASTE}
        pipeline.create({"tasks.max": tasks})
        return pipeline

    def _restart(self, number: int) -> Exit:
        old, began = self.workers[number], time.time()
        old.stop()
        seconds, totals = time.time() - began, TOTALS.search(old.log_path.read_text())
        cold = {"NUMBA_CACHE_DIR": str(old.folder / "empty")} if self._options.is_cold else {}
        new = self.workers[number] = self._start(number, cold)
        new.wait_until_ready()
        for pipeline in self.pipelines.values():
            pipeline.worker = new
        return Exit(began, seconds, int(totals[1]) - int(totals[2]) if totals else None)

    def _await_spread(self) -> None:
        """Until no task is still to move: a connector has as many workers as it can use."""

        def is_spread(pipeline: Pipeline) -> bool:
            tasks = pipeline.await_tasks("RUNNING")
            name, brokers = f"connect-{pipeline.name}", admin(pipeline.job.group_bootstrap)
            members = brokers.describe_consumer_groups([name])[name].result().members
            workers = {task["worker_id"] for task in tasks}
            return len(workers) == min(len(tasks), WORKERS) and len(members) == len(tasks)

        eventually(lambda: all(map(is_spread, self.pipelines.values())), PATIENCE)


def own_fixtures(stack: contextlib.ExitStack, seed: int) -> Fixture:
    servers = {"minio": Minio, "postgres": Postgres}
    names = random.Random(seed)
    server = cache(lambda name: stack.enter_context(servers.get(name, lambda: Kafka(BROKER))()))

    def fixture(name: str) -> Any:
        match name:
            case "unique":
                return lambda prefix: f"{prefix}-{names.getrandbits(32):08x}"
            case "tmp_path":
                return Path(stack.enter_context(tempfile.TemporaryDirectory()))
            case "request":
                return SimpleNamespace(addfinalizer=stack.callback)
        return server(name)

    return fixture


def report(outcome: Outcome) -> bool:
    """Returns whether the limits were kept."""
    start = outcome.exits[0].began
    print("| SIGTERM at | Exit after | Records replayed |\n|---|---|---|")
    for began, seconds, replayed in outcome.exits:
        shown = "not told" if replayed is None else replayed
        print(f"| {began - start:.1f} s | {seconds:.1f} s | {shown} |")
    print("\n| Job:tasks | Longest stall | From | Records, each once |\n|---|---|---|---|")
    for name, (seconds, began) in outcome.stalls.items():
        print(f"| {name} | {seconds:.1f} s | {began - start:.1f} s | {outcome.records[name]:,} |")
    are_clean = all(each.seconds < LONGEST_DRAIN and not each.replayed for each in outcome.exits)
    return are_clean and max(outcome.stalls.values()).seconds <= LONGEST_STALL


def connector(text: str) -> str:
    if not re.fullmatch(rf"({'|'.join(JOBS)}):[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"write JOB:TASKS, with one of {', '.join(JOBS)}")
    return text


def main() -> None:
    def folder(text: str) -> Path:
        return Path(text).resolve(strict=True)

    parser = argparse.ArgumentParser(prog="python -m benchmarks.rolling", description=__doc__)
    add = parser.add_argument
    add("connectors", nargs="*", type=connector, default=CONNECTORS, metavar="JOB:TASKS")
    add("--partitions", type=int, default=Options.partitions, help="of each connector")
    add("--seed", type=int, default=Options.seed, help="for the placement and the order")
    add("--upgrade-from", type=folder, help="a release, from `pip install --no-deps --target`")
    add("--cold", dest="is_cold", action="store_true", help="restart with no compiled loops")
    add("--logs", type=folder, help="a folder to keep the workers' logs in")
    options = Options(**vars(parser.parse_args()))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with contextlib.ExitStack() as servers, contextlib.ExitStack() as workers:
        outcome = Roll(own_fixtures(servers, options.seed), options, workers).run()
    sys.exit(0 if report(outcome) else "A limit was passed.")


if __name__ == "__main__":
    main()
