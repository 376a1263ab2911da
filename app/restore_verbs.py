"""The verb that restores a backup."""

from pathlib import Path
from typing import Any

import click

from tailrace.app.long_verbs import ProgressLine, follow, local_options
from tailrace.app.verbs import Session, client_verb, printable
from tailrace.core.errors import TailraceError


@client_verb("restore")
@click.argument("name", required=False)
@local_options("restore")
@click.option("--to", metavar="NAME", help="The target. Default: {{topic}}, the source's name.")
@click.option("--from-offset", metavar="N", help="The first source offset.")
@click.option("--until-offset", metavar="N", help="The source offset after the last.")
@click.option("--from-time", metavar="TIME", help="The earliest timestamp: 2026-01-31T12:00Z.")
@click.option("--until-time", metavar="TIME", help="The first timestamp that is left out.")
@click.option("--prefix", help="Only objects whose names start so.")
@click.option("--topic-id", metavar="ID", help="Which one, of several topics of one name.")
@click.option("--append", is_flag=True, help="Write to partitions that hold other records.")
@click.option("--ignore-retention", is_flag=True, help="Write what the target would delete.")
@click.option("--skip-foreign", is_flag=True, help="Pass over objects that are not backups.")
@click.option("--allow-gaps", is_flag=True, help="Restore what there is, though files are missing.")
@click.option("--dry-run", is_flag=True, help="Show what is in range, and leave Kafka alone.")
def restore(
    session: Session, name: str | None, file: Path | None, broker: str | None, **given: Any
) -> None:
    """Write the backup of connector NAME, or of the one in --file, back to Kafka.

    Run it again to resume.
    """
    display = _Display()
    try:
        follow(session, "restore", name, file, broker, given, display.show)
    finally:
        display.clear()
    _conclude(session, display.last, is_dry=given["dry_run"])


def _conclude(session: Session, report: dict[str, Any], *, is_dry: bool) -> None:
    if report.get("state") != "DONE":
        ended = "the worker ended the restore early: run it again to resume"
        raise TailraceError(printable(report.get("error") or ended))
    columns = ["topic", "target", "partitions"]
    columns += ["archived", "topic_id"] if is_dry else ["written", "written_earlier"]
    rows = [[topic[column] for column in columns] for topic in report["topics"]]
    session.show(report, [column.upper().replace("_", " ") for column in columns], rows)


class _Display:
    def __init__(self) -> None:
        self.last: dict[str, Any] = {}
        self._progress = ProgressLine()
        self.clear = self._progress.clear

    def show(self, report: dict[str, Any]) -> None:
        notes = [f"Warning: {w}" for w in report["warnings"][len(self.last.get("warnings", ())) :]]
        if report["trouble"] not in (None, self.last.get("trouble")):
            notes.append(f"Waiting: {report['trouble']}")
        self.last = report
        self.clear()
        for note in notes:
            click.echo(printable(note), err=True)
        self._progress.show(_describe(report))


def _describe(report: dict[str, Any]) -> str:
    if report["state"] != "WRITING":
        return f"Listing: {report['objects']:,} objects" * (report["state"] == "LISTING")
    archived, passed, written = (
        sum(topic[count] for topic in report["topics"])
        for count in ("archived", "passed", "written")
    )
    return f"Restoring: {100 * passed // archived}%, {written:,} records written"
