"""The verb that restores a backup."""

import sys
from pathlib import Path
from typing import Any

import click

from tailrace.app.allocator import return_memory_promptly
from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb, printable
from tailrace.core.errors import TailraceError

FILE = click.Path(path_type=Path)


@client_verb("restore")
@click.argument("name", required=False)
@click.option("--file", type=FILE, help="A connector's file, to restore with no worker.")
@click.option("--broker", metavar="HOST:PORT", help="With --file. Default: $TAILRACE_BROKER.")
@click.option("--topic", multiple=True, help="Only this topic. It may be repeated.")
@click.option("--partition", multiple=True, metavar="P", help="Only this one. It may be repeated.")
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
    if (name is None) == (file is None):
        raise click.UsageError("Give a connector's NAME or --file, and not both.")
    if broker is not None and not (file and broker.strip()):
        raise click.UsageError("--broker needs an address, and --file.")
    options = {
        option.replace("_", "-"): ",".join(value) if isinstance(value, tuple) else str(value)
        for option, value in given.items()
        if value not in (None, (), False)
    }
    display = _Display()
    try:
        if file:
            return_memory_promptly()
            from tailrace.app.restore_local import restore_from_file

            restore_from_file(file, broker, options, display.show)
        else:
            for report in session.stream("POST", connector_path(name or "", "restore"), options):
                display.show(report)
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
    """Progress on standard error: one line that changes on a terminal, else a line per change."""

    def __init__(self) -> None:
        self.last: dict[str, Any] = {}
        self._line = ""
        self._is_terminal = sys.stderr.isatty()

    def show(self, report: dict[str, Any]) -> None:
        notes = [f"Warning: {w}" for w in report["warnings"][len(self.last.get("warnings", ())) :]]
        if report["trouble"] not in (None, self.last.get("trouble")):
            notes.append(f"Waiting: {report['trouble']}")
        self.last = report
        self.clear()
        for note in notes:
            click.echo(printable(note), err=True)
        line = _describe(report)
        if line and (self._is_terminal or line != self._line):
            click.echo(line, err=True, nl=not self._is_terminal)
        self._line = line

    def clear(self) -> None:
        if self._is_terminal:
            click.echo("\r" + " " * len(self._line) + "\r", err=True, nl=False)


def _describe(report: dict[str, Any]) -> str:
    if report["state"] != "WRITING":
        return f"Listing: {report['objects']:,} objects" * (report["state"] == "LISTING")
    archived, passed, written = (
        sum(topic[count] for topic in report["topics"])
        for count in ("archived", "passed", "written")
    )
    return f"Restoring: {100 * passed // archived}%, {written:,} records written"
