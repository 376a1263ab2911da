"""The results, as a Markdown table and as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from benchmarks.jobs import Job
from benchmarks.measure import PEER, TAILRACE, Run


class _Column(NamedTuple):
    figure: str
    title: str
    unit: float = 1
    decimals: int = 0


_COLUMNS = (
    _Column("records_per_second", "Records/s"),
    _Column("records_per_cpu_second", "Records/CPU-s"),
    _Column("peak_memory_bytes", "Peak memory, MB", unit=1e6),
    _Column("output_bytes_per_record", "Output, bytes/record", decimals=1),
)


@dataclass
class Side:
    """`problem` says why there is no figure. One failed run voids the others."""

    runs: list[Run] = field(default_factory=list)
    problem: str | None = None

    def figures(self) -> dict[str, float]:
        """Those of the fastest run, but the highest memory of any."""
        if self.problem:
            return {}
        fastest = max(self.runs, key=lambda run: run.records_per_second)
        figures = {column.figure: getattr(fastest, column.figure) for column in _COLUMNS}
        return figures | {"peak_memory_bytes": max(run.peak_memory_bytes for run in self.runs)}


@dataclass
class Comparison:
    job: Job
    sides: dict[str, Side]

    def ratios(self) -> dict[str, float]:
        figures = {name: side.figures() for name, side in self.sides.items()}
        ours, theirs = figures.get(TAILRACE, {}), figures.get(PEER, {})
        return {name: ours[name] / theirs[name] for name in ours if name in theirs}


def as_markdown(comparisons: list[Comparison]) -> str:
    rows = [
        ["Job", "Worker", "Records", *(column.title for column in _COLUMNS)],
        ["---", "---", "--:", *("--:" for _ in _COLUMNS)],
    ]
    for comparison in comparisons:
        job = comparison.job
        for name, side in comparison.sides.items():
            rows.append([job.name, job.peer.name if name == PEER else "Tailrace", *_cells(side)])
        if ratios := comparison.ratios():
            cells = (f"**{ratios[column.figure]:.2f}x**" for column in _COLUMNS)
            rows.append([job.name, "**Tailrace / peer**", "", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_json(comparisons: list[Comparison]) -> dict[str, Any]:
    return {
        comparison.job.name: {
            "peer_name": comparison.job.peer.name,
            "ratios": comparison.ratios(),
            **{name: side.figures() | asdict(side) for name, side in comparison.sides.items()},
        }
        for comparison in comparisons
    }


def _cells(side: Side) -> list[str]:
    if side.problem:
        return [side.problem, *("" for _ in _COLUMNS)]
    figures = side.figures()
    return [
        f"{side.runs[0].records:,}",
        *(f"{figures[column.figure] / column.unit:,.{column.decimals}f}" for column in _COLUMNS),
    ]
