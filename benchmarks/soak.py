"""`python -m benchmarks.soak`: whether workers stay the same size under steady traffic."""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from tailrace.testing.drill.jobs import JOBS
from tailrace.testing.drill.stage import Stage, staged

POLL_SECONDS = 2
WARM_UP_SHARE = 0.2
#: What an open console asks for.
CONSOLE_ROUTES = ("/overview", "/overview/series", "/metrics")

#: Minutes since the start, and the gauge's value.
Samples = list[tuple[float, float]]


@dataclass(frozen=True)
class Gauge:
    read: Callable[[psutil.Process], float]
    #: By how much the last third may exceed the first, and still count as flat.
    slack: float


def _anonymous_mb(process: psutil.Process) -> float:
    """Without mapped files, whose share in the other two moves with the machine's other work."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


GAUGES = {
    "RSS, MB": Gauge(lambda process: process.memory_info().rss / 1e6, 10),
    "USS, MB": Gauge(lambda process: process.memory_full_info().uss / 1e6, 10),
    "anonymous, MB": Gauge(_anonymous_mb, 10),
    "sockets": Gauge(lambda process: len(process.net_connections("all")), 2),
    "descriptors": Gauge(psutil.Process.num_fds, 2),
    "threads": Gauge(psutil.Process.num_threads, 2),
}


@dataclass(frozen=True)
class Trend:
    """The medians of the first and last thirds after the warm-up, and the slope through all."""

    first: float
    last: float
    per_hour: float

    @classmethod
    def of(cls, samples: Samples) -> "Trend":
        minutes, values = zip(*samples[int(len(samples) * WARM_UP_SHARE) :], strict=True)
        third = len(values) // 3
        slope = statistics.linear_regression(minutes, values).slope
        return cls(
            statistics.median(values[:third]), statistics.median(values[-third:]), slope * 60
        )


def soak(stage: Stage, minutes: float) -> dict[tuple[str, str], Samples]:
    """The samples of each worker and gauge. It ends early at a finding."""
    samples = defaultdict(list)
    began, shown = time.monotonic(), -1
    while (minute := (time.monotonic() - began) / 60) < minutes:
        stage.look_after()
        if stage.findings:
            break
        for name, worker in stage.workers.items():
            for route in CONSOLE_ROUTES:
                if (status := worker.request("GET", route)[0]) != 200:
                    stage.findings.append(f"{name} answered {route} with {status}")
            process = psutil.Process(worker.pid)
            for label, gauge in GAUGES.items():
                samples[name, label].append((minute, gauge.read(process)))
        if int(minute) > shown:
            shown = int(minute)
            stage.await_flow()
            for name in stage.workers:
                latest = (f"{label} {samples[name, label][-1][1]:.0f}" for label in GAUGES)
                print(f"minute {shown}, {name}: {'; '.join(latest)}", file=sys.stderr)
        time.sleep(POLL_SECONDS)
    return samples


def show_trends(samples: dict[tuple[str, str], Samples]) -> bool:
    """Whether all are flat."""
    print("| Worker | | First third | Last third | Slope per hour | |\n" + "|---" * 6 + "|")
    verdicts = []
    for (name, label), taken in samples.items():
        trend = Trend.of(taken)
        verdicts.append(trend.last - trend.first <= GAUGES[label].slack)
        figures = f"{trend.first:.0f} | {trend.last:.0f} | {trend.per_hour:+.1f}"
        print(f"| {name} | {label} | {figures} | {'flat' if verdicts[-1] else 'GROWS'} |")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.minutes < 1 or given.workers < 1:
        parser.error("--minutes and --workers must be at least 1")
    logs = Path(tempfile.mkdtemp(prefix="tailrace-soak-"))
    with staged(given.jobs, given.workers, given.seed, logs) as stage:
        samples = soak(stage, given.minutes)
        is_flat = not stage.findings and show_trends(samples)
        stage.drain()
        tallies = stage.tally()
    print("", *(f"{name}: {tally}" for name, tally in tallies.items()), *stage.findings, sep="\n")
    if is_flat and not stage.findings and all(tally.is_clean for tally in tallies.values()):
        shutil.rmtree(logs)
        return 0
    print(f"The logs are in {logs}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
