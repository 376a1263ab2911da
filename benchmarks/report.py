"""The results, as Markdown tables and as JSON."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from benchmarks.commits import CommitRun
from benchmarks.idle import IdleRun
from benchmarks.jobs import TAILRACE, Job
from benchmarks.latency import LatencyRun
from benchmarks.measure import Run


class _Column(NamedTuple):
    figure: str
    title: str
    unit: float = 1
    decimals: int = 0


_MEMORY = _Column("peak_memory_bytes", "Peak memory, MB", unit=1e6)
_THROUGHPUT = (
    _Column("records_per_second", "Records/s"),
    _Column("records_per_cpu_second", "Records/CPU-s"),
    _MEMORY,
    _Column("output_bytes_per_record", "Output, bytes/record", decimals=1),
)
_LATENCY = (
    _Column("p50_ms", "p50, ms", decimals=1),
    _Column("p99_ms", "p99, ms", decimals=1),
    _Column("max_ms", "Max, ms", decimals=1),
    _Column("cpu_percent", "CPU, % of a core"),
    _MEMORY,
)
_COMMITS = (
    _Column("early_cpu_ms", "CPU of the 10th, ms", decimals=1),
    _Column("late_cpu_ms", "CPU of the last, ms", decimals=1),
    _Column("cpu_growth", "Last / 10th", decimals=2),
    _Column("mean_cpu_ms", "Mean CPU, ms", decimals=1),
    _Column("early_wall_ms", "Time of the 10th, ms", decimals=1),
    _Column("late_wall_ms", "Time of the last, ms", decimals=1),
    _Column("wall_growth", "Last / 10th", decimals=2),
    _Column("longest_wall_ms", "Longest, ms"),
)
_IDLE = (
    _Column("cpu_percent", "Busiest worker, % of a core", decimals=1),
    _MEMORY,
    _Column("listing_ms", "Listing, ms"),
    _Column("command_ms", "`tailrace list`, ms"),
    _Column("usual_delay_ms", "A mirror's longest delay, ms"),
    _Column("changing_delay_ms", "The same during changes, ms"),
)


def _columns(job: Job) -> tuple[_Column, ...]:
    if job.idles:
        return _IDLE
    return _COMMITS if job.commits else _LATENCY if job.steady_rate else _THROUGHPUT


@dataclass
class Side:
    """`problem` says why there is no figure. One failed run voids the others."""

    runs: list[Run | LatencyRun | CommitRun | IdleRun] = field(default_factory=list)
    problem: str | None = None

    def figures(self) -> dict[str, float]:
        """Those of the best run, but the highest memory of any."""
        if self.problem:
            return {}
        if isinstance(self.runs[0], CommitRun):
            fastest = min(self.runs, key=lambda run: run.mean_cpu_ms)
            return {column.figure: getattr(fastest, column.figure) for column in _COMMITS}
        if isinstance(self.runs[0], IdleRun):
            columns, best = _IDLE, min(self.runs, key=lambda run: run.cpu_percent)
        elif isinstance(self.runs[0], LatencyRun):
            columns, best = _LATENCY, min(self.runs, key=lambda run: run.p99_ms)
        else:
            columns, best = _THROUGHPUT, max(self.runs, key=lambda run: run.records_per_second)
        figures = {column.figure: getattr(best, column.figure) for column in columns}
        return figures | {_MEMORY.figure: max(run.peak_memory_bytes for run in self.runs)}


@dataclass
class Comparison:
    job: Job
    sides: dict[str, Side]

    def worker_name(self, side: str) -> str:
        return "Tailrace" if side == TAILRACE else self.job.peers[side].name


def as_markdown(comparisons: list[Comparison]) -> str:
    tables = []
    for columns, counted in (
        (_THROUGHPUT, "Records"),
        (_LATENCY, "Records"),
        (_COMMITS, "Commits"),
        (_IDLE, "Connectors"),
    ):
        rows = [
            row
            for comparison in comparisons
            if _columns(comparison.job) is columns
            for row in _rows(comparison, comparisons, columns)
        ]
        head = [
            ["Job", "Worker", counted, *(column.title for column in columns)],
            ["---", "---", "--:", *("--:" for _ in columns)],
        ]
        if rows:
            tables.append("\n".join(f"| {' | '.join(row)} |" for row in head + rows))
    return "\n\n".join(tables)


def as_json(comparisons: list[Comparison]) -> dict[str, Any]:
    return {
        comparison.job.name: {
            "ratios": _ratios(comparison, comparisons),
            **{
                name: {"worker": comparison.worker_name(name), **side.figures(), **asdict(side)}
                for name, side in comparison.sides.items()
            },
        }
        for comparison in comparisons
    }


def _rows(
    comparison: Comparison, comparisons: list[Comparison], columns: tuple[_Column, ...]
) -> list[list[str]]:
    job = comparison.job.name
    rows = [
        [job, comparison.worker_name(name), *_cells(side, columns)]
        for name, side in comparison.sides.items()
    ]
    for against, ratios in _ratios(comparison, comparisons).items():
        cells = (_shown(ratios[column.figure], "**{:.2f}x**") for column in columns)
        rows.append([job, f"**Tailrace / {against}**", "", *cells])
    return rows


def _ratios(comparison: Comparison, comparisons: list[Comparison]) -> dict[str, dict[str, float]]:
    """Against each peer, or else against the job's baseline if that has run too."""
    others = dict(comparison.sides)
    ours = others.pop(TAILRACE).figures() if TAILRACE in others else {}
    if not ours:
        return {}
    if not comparison.job.peers:
        baselines = (each for each in comparisons if each.job.name == comparison.job.baseline)
        others = {each.job.name: each.sides[TAILRACE] for each in baselines}
    return {
        against: {name: ours[name] / theirs[name] for name in ours}
        for against, side in others.items()
        if (theirs := side.figures())
    }


def _cells(side: Side, columns: tuple[_Column, ...]) -> list[str]:
    if side.problem:
        return [side.problem, *("" for _ in columns)]
    figures = side.figures()
    return [
        f"{side.runs[0].records:,}",
        *(_shown(figures[each.figure] / each.unit, f"{{:,.{each.decimals}f}}") for each in columns),
    ]


def _shown(figure: float, pattern: str) -> str:
    return "" if math.isnan(figure) else pattern.format(figure)
