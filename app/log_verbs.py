"""The verb for a connector's log."""

import time
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import click

from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import Session, client_verb, printable, remark
from tailrace.core.errors import TailraceError
from tailrace.core.escapes import json_line

LEVELS = ("DEBUG", "INFO", "WARN", "ERROR")
MAX_LINES = 1000
FOLLOW_SECONDS = 1.0


@client_verb("logs")
@click.argument("name")
@click.option("--follow", "-f", is_flag=True, help="Go on showing new lines.")
@click.option(
    "--lines",
    "-n",
    type=click.IntRange(0, MAX_LINES),
    default=100,
    help="The last N. Default: 100.",
)
@click.option("--task", type=click.IntRange(min=0), help="Only those of this task.")
@click.option("--level", type=click.Choice(LEVELS, case_sensitive=False), help="This or worse.")
def logs(
    session: Session, name: str, follow: bool, lines: int, task: int | None, level: str | None
) -> None:
    """Show a connector's log lines from all workers, oldest first."""
    filters = {key: value for key, value in (("task", task), ("level", level)) if value is not None}

    def page(**query: object) -> Any:
        return session.call("GET", connector_path(name, f"logs?{urlencode(filters | query)}"))

    reply = page(lines=lines)
    if session.wants_json and not follow:
        session.show(reply, (), ())
        return
    told = _show(session, reply, set())
    with suppress(KeyboardInterrupt):
        while follow:
            time.sleep(FOLLOW_SECONDS)
            try:
                reply = page(lines=MAX_LINES, after=reply["next"])
            except TailraceError as error:
                if isinstance(error, Refused) and error.status < 500:
                    raise
                told = _tell({f"{error}; trying again"}, told)
            else:
                told = _show(session, reply, told)


def _show(session: Session, reply: Any, told: set[str]) -> set[str]:
    for line in reply["lines"]:
        click.echo(json_line(line) if session.wants_json else _as_text(line))
    notes = {
        f"worker {worker} did not answer, so its lines may be missing"
        for worker in reply["missing"]
    }
    notes |= {
        f"task {each['task']} failed on worker {each['worker']}, which has gone: {each['trace']}"
        for each in reply["failures"]
    }
    return _tell(notes, told)


def _tell(notes: set[str], told: set[str]) -> set[str]:
    for note in sorted(notes - told):
        remark("Note", note)
    return notes


def _as_text(line: Any) -> str:
    """Further lines of a message are indented, so that none passes for a line of its own."""
    at = datetime.fromtimestamp(line["time"]).astimezone().isoformat("T", "milliseconds")
    task = "" if line["task"] is None else f" task {line['task']}"
    text = f"{at} {line['level']:5} {line['worker']}{task}: {line['message']}"
    return "\n    ".join(map(printable, text.rstrip().split("\n")))
