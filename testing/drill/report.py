"""What a drill found."""

import shlex
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tailrace.testing.drill.faults import KINDS, Fault
from tailrace.testing.drill.traffic import Tally


@dataclass(frozen=True)
class Options:
    faults: int
    seed: int
    jobs: list[str]
    workers: int
    #: Empty for all that the jobs and workers allow.
    kinds: list[str]
    #: The seconds after a fault's end by which data must flow again.
    within: float

    @property
    def command(self) -> str:
        words = ["tailrace", "drill"]
        for name, value in asdict(self).items():
            if text := ",".join(value) if isinstance(value, list) else f"{value:.15g}":
                words += [f"--{name}", text]
        return shlex.join(words)


@dataclass(frozen=True)
class Recovery:
    fault: Fault
    lasted: float
    #: The seconds from the fault's end until each job delivered again. None if it stalled.
    waits: dict[str, float | None]

    @property
    def seconds(self) -> float | None:
        waits = [wait for wait in self.waits.values() if wait is not None]
        return max(waits) if len(waits) == len(self.waits) else None

    def late(self, within: float) -> list[str]:
        return [job for job, wait in self.waits.items() if wait is not None and wait > within]


@dataclass
class Report:
    options: Options
    recoveries: list[Recovery] = field(default_factory=list)
    #: Each target against what the traffic wrote.
    tallies: dict[str, Tally] = field(default_factory=dict)
    #: What `tailrace verify` says of each connector.
    verdicts: dict[str, str] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    seconds: float = 0
    logs: Path | None = None

    @property
    def problems(self) -> list[str]:
        within = self.options.within
        slow = [
            f"{job} took {each.waits[job]:.1f} s to flow after fault {number} ({each.fault.kind}),"
            f" which is over {within:g}"
            for number, each in enumerate(self.recoveries, 1)
            for job in each.late(within)
        ]
        unclean = [
            f"{job} does not hold exactly what was written"
            for job, tally in self.tallies.items()
            if not tally.is_clean
        ]
        return [*unclean, *self.findings, *slow]

    def document(self) -> dict[str, Any]:
        return {
            "ok": not self.problems,
            "problems": self.problems,
            "seed": self.options.seed,
            "repeat": self.options.command,
            "seconds": round(self.seconds),
            "logs": str(self.logs) if self.logs else None,
            "kinds": self._by_kind(),
            "connectors": [
                {"name": job, **asdict(tally), "verify": self.verdicts.get(job)}
                for job, tally in self.tallies.items()
            ],
            "faults": [
                {
                    "kind": each.fault.kind,
                    "victim": each.fault.victim,
                    "lasted_seconds": _rounded(each.lasted),
                    "recovery_seconds": {job: _rounded(wait) for job, wait in each.waits.items()},
                }
                for each in self.recoveries
            ],
        }

    def _by_kind(self) -> list[dict[str, Any]]:
        """A stall has no time, so it is left out of the median, and leaves no worst."""
        groups = defaultdict(list)
        for each in self.recoveries:
            groups[each.fault.kind].append(each.seconds)
        rows = []
        for kind in filter(groups.__contains__, KINDS):
            known = [seconds for seconds in groups[kind] if seconds is not None]
            rows.append(
                {
                    "kind": kind,
                    "count": len(groups[kind]),
                    "median_seconds": _rounded(statistics.median(known) if known else None),
                    "worst_seconds": _rounded(None if None in groups[kind] else max(known)),
                }
            )
        return rows


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)
