"""`tailrace publish` against a confluent-kafka script, each from its process's start to its end."""

import csv
import io
import itertools
import os
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from benchmarks.backlog import Shape, pool_events
from benchmarks.jobs import PEER, TAILRACE, Job, Options
from benchmarks.measure import Run, run_name, say, sizes
from benchmarks.outputs import Output
from benchmarks.peers import Script
from benchmarks.rig import PARTITIONS, BenchmarkError, Rig, wait_until
from benchmarks.segments import LogReader

_CODEC = "lz4"
_WARM_UP_RECORDS = 20_000
_LOOK_SECONDS = 0.01


def _write(path: Path, count: int) -> None:
    head, lines = b"", [event + b"\n" for event in pool_events(0)]
    if path.suffix == ".csv":
        rows = [orjson.loads(line) for line in lines]
        for row in rows:
            row |= row.pop("device")
        writer = csv.DictWriter(text := io.StringIO(), [*rows[0]])
        writer.writeheader()
        writer.writerows(rows)
        head, *lines = text.getvalue().encode().splitlines(keepends=True)
    with path.open("wb") as file:
        file.writelines(itertools.chain([head], itertools.islice(itertools.cycle(lines), count)))


def _command(side: str, brokers: str, topic: str, file: Path, key_field: str) -> list[str]:
    if side == PEER:
        script = str(Path(__file__).with_name("producer.py"))
        return [sys.executable, "-I", script, brokers, topic, _CODEC, str(file), key_field]
    program = str(Path(sys.executable).with_name("tailrace"))
    flags = ["--brokers", brokers, "--topic", topic, "--compression", _CODEC, "--async"]
    flags += ["--key-field", key_field] if key_field else []
    # For the script, a line of JSON is cheapest left whole.
    flags += ["--keep-fields"] if file.suffix == ".jsonl" else []
    return [program, "publish", str(file), *flags]


def _run(command: list[str]) -> tuple[float, float, int]:
    """Seconds, CPU-seconds and peak bytes. `wait4` would count this process's memory in."""
    started, peak = time.perf_counter(), 0
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TAILRACE_", "KAFKA_"))}
    to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    pid = os.posix_spawn(command[0], command, environment, file_actions=to_stderr)
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        time.sleep(_LOOK_SECONDS)
        with suppress(IndexError):
            status = Path(f"/proc/{pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    if code := os.waitstatus_to_exitcode(ended[1]):
        raise BenchmarkError(f"It ended with {code}.")
    return time.perf_counter() - started, ended[2].ru_utime + ended[2].ru_stime, peak


def _measure(suffix: str, key_field: str, rig: Rig, job: Job, side: str, options: Options) -> Run:
    broker, topic, count = rig.target, run_name(job), sizes(job, side, options)[1]
    warm_up = min(count, _WARM_UP_RECORDS)
    broker.create_topics([topic], PARTITIONS)
    try:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / f"events{suffix}"
            command = _command(side, broker.bootstrap, topic, file, key_field)
            # A first run fills the caches of compiled code on the disk.
            _write(file, warm_up)
            _run(command)
            _write(file, count)
            rig.settle()
            seconds, used, peak = _run(command)
        logs = [LogReader(broker.partition_folder(topic, each)) for each in range(PARTITIONS)]

        def has_all() -> bool:
            for log in logs:
                log.catch_up()
            return sum(log.records for log in logs) == warm_up + count

        wait_until(has_all, f"the topic to hold just {warm_up + count:,} records", 30)
    finally:
        broker.delete_topics([topic])
    run = Run(seconds, used, {}, peak, "none", warm_up, count, sum(log.size for log in logs))
    say(job, side, f"took {run}")
    return run


def _job(name: str, suffix: str, key_field: str, records: int, peer_share: float) -> Job:
    runs = dict.fromkeys((PEER, TAILRACE), partial(_measure, suffix, key_field))
    peers = {PEER: Script("confluent-kafka script")}
    return Job(f"publish-{name}", Shape(_CODEC, 0), Output, peers, records, peer_share, runs=runs)


JOBS = (
    _job("lines", ".jsonl", "", 6_000_000, 1),
    _job("json", ".jsonl", "user_id", 4_000_000, 0.5),
    _job("csv", ".csv", "user_id", 4_000_000, 0.4),
)
