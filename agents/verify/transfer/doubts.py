"""What a transfer's report says of differences that may have an innocent cause."""

from collections.abc import Callable, Collection

from pyroaring import BitMap64

from tailrace.agents.verify.report import Problem, Report
from tailrace.core.positions import TopicPartition


def doubt_in(
    report: Report,
    where: str,
    kinds: Collection[Problem],
    why: str,
    among: Callable[[TopicPartition], BitMap64] | None = None,
) -> None:
    """Such problems as were found in one table or topic count as unchecked."""
    for tp, tally in report.tallies.items():
        for kind in kinds:
            offsets = tally.problems.get((kind, where), BitMap64())
            if doubted := offsets & among(tp) if among else offsets:
                report.unchecked(f"these seem {kind}, but {why}", tp, doubted)


def note_foreign_rows(report: Report) -> None:
    if count := report.present["foreign"]:
        report.note(f"{count} rows are of no record in the topics: others may have written them")
