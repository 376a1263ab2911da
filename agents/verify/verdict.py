"""A finished report, as JSON."""

from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import islice
from typing import Any

from pyroaring import BitMap64

from tailrace.agents.verify.offsets import as_set, stretches
from tailrace.agents.verify.report import PROBLEMS, Problem, Report, Tally
from tailrace.core.positions import TopicPartition

Json = dict[str, Any]

_NOWHERE = dict.fromkeys(("topic", "partition", "first", "last"))
#: A record that has the first of these problems is not also listed under the second.
_OUTRANKS = (("changed", "missing"), ("changed", "unexpected"), ("doubled", "reordered"))


def conclude(report: Report, max_findings: int, *, starts_late: bool = False) -> Json:
    """`starts_late` says that the connector began at the end of each log, wherever that was."""
    with report.lock:
        for tp, tally in report.tallies.items():
            _rank(tally)
            if starts_late:
                _doubt_start(report, tp, tally)
            _weigh_doubts(report, tp, tally)
        _weigh_strays(report)
        partitions = [_counts(report, tp, tally) for tp, tally in sorted(report.tallies.items())]
        totals, accounted = Counter[str](), Counter[str]()
        for counts in partitions:
            totals.update({name: counts[name] for name in ("records", "matched", *PROBLEMS)})
            totals["unchecked"] += counts["unchecked"]
            accounted.update(counts["accounted"])
        for (kind, _), rows in report.strays.items():
            totals[kind] += rows
        if not (totals["records"] or report.gaps):
            report.unchecked("there are no delivered records in this range to compare")
        findings = [*islice(_findings(report), max_findings + 1)]
        has_problems = any(totals[kind] for kind in PROBLEMS)
        return {
            "verdict": "problems" if has_problems else "incomplete" if report.gaps else "ok",
            "totals": {n: totals[n] for n in ("records", "matched", *PROBLEMS, "unchecked")},
            "accounted": dict(accounted),
            "other_rows": dict(+report.present),
            "partitions": partitions,
            "findings": findings[:max_findings],
            "more_findings": len(findings) > max_findings,
            "unchecked": [_gap(*key, offsets) for key, offsets in report.gaps.items()],
            "notes": [*report.notes],
        }


def _rank(tally: Tally) -> None:
    """A record that is missing as it should be, and present as something else, is changed."""
    for (kind, _), offsets in tally.problems.items():
        if kind == "missing":
            offsets -= tally.absent["expired"]
    missing = tally.having("missing")
    for (kind, where), offsets in [*tally.problems.items()]:
        if kind == "unexpected":
            tally.problems["changed", where] |= offsets & missing
    for higher, lower in _OUTRANKS:
        taken = tally.having(higher)
        for (kind, _), offsets in tally.problems.items():
            if kind == lower:
                offsets -= taken


def _doubt_start(report: Report, tp: TopicPartition, tally: Tally) -> None:
    present = tally.compared - tally.having("missing")
    before = range(tally.span.start, present.min() if present else tally.span.stop)
    why = "with auto.offset.reset=latest, these may precede the connector's start: use --since"
    report.doubt(why, tp, before, ["missing"])


def _weigh_doubts(report: Report, tp: TopicPartition, tally: Tally) -> None:
    for (kind, _), offsets in tally.problems.items():
        offsets -= tally.unchecked
        for why, problems, within in tally.doubts:
            doubted = offsets.copy() if within is None else offsets & as_set(within)
            if kind in problems and doubted:
                report.unchecked(why, tp, doubted)
                offsets -= doubted


def _weigh_strays(report: Report) -> None:
    """A row that names no offset may be of any record that is in doubt."""
    doubts = [
        doubt
        for tally in report.tallies.values()
        for doubt in tally.doubts
        if doubt.offsets is None or doubt.offsets
    ]
    for (kind, where), rows in [*report.strays.items()]:
        if why := next((doubt.why for doubt in doubts if kind in doubt.problems), None):
            report.unchecked(f"{rows} rows of {where or 'the target'} seem {kind}, but {why}")
            del report.strays[kind, where]


def _counts(report: Report, tp: TopicPartition, tally: Tally) -> Json:
    rest, accounted = tally.read - tally.having(*PROBLEMS) - tally.unchecked, {}
    for why, offsets in tally.absent.items():
        if count := rest.intersection_cardinality(offsets):
            accounted[why] = count
            rest -= offsets
    if forgotten := rest - tally.compared:
        report.unchecked("these records were read, but not compared", tp, forgotten)
    return {
        **tp._asdict(),
        "start": tally.span.start,
        "end": tally.span.stop,
        "records": len(tally.read),
        "matched": len(rest) - len(forgotten),
        **{kind: len(tally.having(kind)) for kind in PROBLEMS},
        "unchecked": tally.read.intersection_cardinality(tally.unchecked),
        "accounted": accounted,
    }


def _findings(report: Report) -> Iterator[Json]:
    for tp, tally in sorted(report.tallies.items()):
        each = (_ranges(tp, *key, offsets, tally) for key, offsets in tally.problems.items())
        yield from merge(*each, key=lambda finding: finding["first"])
    for (kind, where), rows in sorted(report.strays.items()):
        yield {"problem": kind, **_NOWHERE, "count": rows, "where": where}


def _ranges(
    tp: TopicPartition, kind: Problem, where: str, offsets: BitMap64, tally: Tally
) -> Iterator[Json]:
    for first, last, count in stretches(offsets, tally.read):
        place = {**tp._asdict(), "first": first, "last": last}
        yield {"problem": kind, **place, "count": count, "where": where}


def _gap(why: str, tp: TopicPartition | None, offsets: BitMap64) -> Json:
    ends = {"first": offsets.min(), "last": offsets.max()} if offsets else {}
    return {**_NOWHERE, **(tp._asdict() if tp else {}), **ends, "count": len(offsets), "why": why}
