"""The verb that compares a connector's source with its target."""

import sys
from pathlib import Path
from typing import Any

import click

from tailrace.app.long_verbs import ProgressLine, follow, local_options
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, printable
from tailrace.core.errors import TailraceError

Json = dict[str, Any]

#: The exit code when no problem was found, and something could not be checked.
INCOMPLETE = 4
EXIT_CODES = {"ok": 0, "problems": SOMETHING_FAILED, "incomplete": INCOMPLETE}
PROBLEMS = ("missing", "doubled", "changed", "reordered", "unexpected")
ABSENCES = {
    "filtered": "filtered out",
    "bad": "skipped as bad",
    "dead_letter": "among the dead letters",
    "superseded": "replaced by a later change of their key",
    "compacted": "compacted away in the target",
    "expired": "deleted by the target's retention",
    "echo": "not sent back to where they came from",
}
PRESENCES = {
    "outside": "from outside the range",
    "compacted": "that the compacted source no longer has",
    "foreign": "from other writers",
}


@client_verb("verify")
@click.argument("name", required=False)
@local_options("verify")
@click.option("--since", metavar="TIME", help="From 2026-01-31T12:00Z on, or from 2h ago.")
@click.option("--until", metavar="TIME", help="Up to such a time.")
@click.option("--max-findings", metavar="N", help="How many to list. Default: 100.")
@click.option("--call-function", is_flag=True, help="Call a transfer's function again.")
def verify(
    session: Session, name: str | None, file: Path | None, broker: str | None, **given: Any
) -> None:
    """Check that the target of connector NAME, or of the one in --file, holds its source's records.

    The exit code is 3 if there are problems, and else 4 if something could not be checked.
    """
    report: Json = {}
    progress = ProgressLine()

    def show(line: Json) -> None:
        report.update(line)
        if line["state"] == "RUNNING" and line["seconds"] >= 1:
            read = f"{line['source_records']:,} records of up to {line['offsets']:,}"
            progress.show(f"Verifying: {read}, and {line['target_rows']:,} rows of the target")

    try:
        follow(session, "verify", name, file, broker, given, show)
    finally:
        progress.clear()
    if report.get("state") != "DONE":
        raise TailraceError("the worker ended the verification early")
    show_report(session, report)
    sys.exit(EXIT_CODES[report["verdict"]])


def show_report(session: Session, report: Json) -> None:
    counts = ["records", "matched", *(n for n in (*PROBLEMS, "unchecked") if report["totals"][n])]
    rows = [
        [each["topic"], each["partition"], _span(each["start"], each["end"] - 1)]
        + [each[count] for count in counts]
        for each in report["partitions"]
    ]
    session.show(report, ["TOPIC", "PARTITION", "OFFSETS", *map(str.upper, counts)], rows)
    if session.wants_json:
        return
    if findings := report["findings"]:
        rows = [[each["problem"], *_place(each), each["count"], each["where"]] for each in findings]
        session.show_more(["PROBLEM", "TOPIC", "PARTITION", "OFFSETS", "COUNT", "IN"], rows)
    if report["more_findings"]:
        click.echo("There are more: raise --max-findings to list them.")
    if gaps := report["unchecked"]:
        rows = [[*_place(each), each["why"]] for each in gaps]
        session.show_more(["TOPIC", "PARTITION", "OFFSETS", "NOT CHECKED"], rows)
    click.echo()
    for line in _summary(report):
        click.echo(printable(line))


def _summary(report: Json) -> list[str]:
    totals = report["totals"]
    lines = [f"Note: {note}" for note in report["notes"]]
    lines += [f"{n:,} records are {ABSENCES[why]}" for why, n in report["accounted"].items()]
    for why, count in report["other_rows"].items():
        lines.append(f"The target also holds {count:,} rows {PRESENCES[why]}")
    found = [f"{totals['matched']:,} of {totals['records']:,} records match"]
    found += [f"{totals[kind]:,} {kind}" for kind in (*PROBLEMS, "unchecked") if totals[kind]]
    return [*lines, f"{report['name']}: {report['verdict'].upper()}: {', '.join(found)}"]


def _place(entry: Json) -> list[object]:
    return [entry["topic"], entry["partition"], _span(entry["first"], entry["last"])]


def _span(first: int | None, last: int) -> str | None:
    if first is None or last < first:
        return None
    return str(first) if first == last else f"{first}-{last}"
