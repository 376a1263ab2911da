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

    @property
    def peer_name(self) -> str | None:
        return self.job.peer.name if self.job.peer else None

    def ratios(self, other: Side | None) -> dict[str, float]:
        ours, theirs = (
            side.figures() if side else {} for side in (self.sides.get(TAILRACE), other)
        )
        return {name: ours[name] / theirs[name] for name in ours if name in theirs}


def as_markdown(comparisons: list[Comparison]) -> str:
    rows = [
        ["Job", "Worker", "Records", *(column.title for column in _COLUMNS)],
        ["---", "---", "--:", *("--:" for _ in _COLUMNS)],
    ]
    for comparison in comparisons:
        job, peer = comparison.job, comparison.peer_name or ""
        for name, side in comparison.sides.items():
            rows.append([job.name, peer if name == PEER else "Tailrace", *_cells(side)])
        against = "peer" if job.peer else job.baseline
        if ratios := _ratios(comparison, comparisons):
            cells = (f"**{ratios[column.figure]:.2f}x**" for column in _COLUMNS)
            rows.append([job.name, f"**Tailrace / {against}**", "", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_json(comparisons: list[Comparison]) -> dict[str, Any]:
    return {
        comparison.job.name: {
            "peer_name": comparison.peer_name,
            "ratios": _ratios(comparison, comparisons),
            **{name: side.figures() | asdict(side) for name, side in comparison.sides.items()},
        }
        for comparison in comparisons
    }


def _ratios(comparison: Comparison, comparisons: list[Comparison]) -> dict[str, float]:
    """Against the peer, or else against the job's baseline if that has run too."""
    if comparison.job.peer:
        return comparison.ratios(comparison.sides.get(PEER))
    baselines = (each for each in comparisons if each.job.name == comparison.job.baseline)
    return comparison.ratios(next((each.sides.get(TAILRACE) for each in baselines), None))


def _cells(side: Side) -> list[str]:
    if side.problem:
        return [side.problem, *("" for _ in _COLUMNS)]
    figures = side.figures()
    return [
        f"{side.runs[0].records:,}",
        *(f"{figures[column.figure] / column.unit:,.{column.decimals}f}" for column in _COLUMNS),
    ]
