"""Changes of a connector's config: trying them first, and showing what they did."""

from dataclasses import dataclass, field
from typing import Any

import click

from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import Session, printable, remark
from tailrace.core.errors import TailraceError

DRY_RUN = click.option("--dry-run", is_flag=True, help="Check, show the changes, and make none.")
RESULTS = {"create": "created", "update": "updated", "none": "unchanged"}


@dataclass
class Outcome:
    name: str
    result: str
    dry_run: bool
    #: Each a `key` with its `old` and `new` value, as the worker has masked them.
    changes: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


class Changes:
    def __init__(self, session: Session, *, dry_run: bool) -> None:
        self.session, self.dry_run = session, dry_run
        self._can_try = _knows_dry_runs(session)
        if dry_run and not self._can_try:
            raise TailraceError("--dry-run needs a Tailrace worker of 0.3 or later at --url")

    def attempt(self, method: str, name: str, config: object) -> Outcome:
        """What a PUT or PATCH of the config would do. It changes nothing."""
        if not self._can_try:
            return Outcome(name, "unknown", self.dry_run)
        reply = self.session.call(method, connector_path(name, "config?dryRun=true"), config)
        details = {part: reply.get(part, []) for part in ("changes", "warnings", "notes")}
        return Outcome(name, RESULTS[reply["action"]], self.dry_run, **details)

    def make(self, outcome: Outcome, result: str, method: str, path: str, body: object) -> None:
        """Carry out an attempt, unless this is a dry run or nothing would change."""
        if not (self.dry_run or outcome.result == "unchanged"):
            info = self.session.call(method, path, body)
            outcome.result = result
            outcome.warnings, outcome.notes = info.get("warnings", []), info.get("notes", [])

    def tell(self, outcome: Outcome) -> None:
        """For people. The keys of a new connector show only in a dry run."""
        if self.session.wants_json:
            return
        would = "would be " * (self.dry_run and outcome.result != "unchanged")
        click.echo(printable(f"{outcome.name}: {would}{outcome.result}"))
        if self.dry_run or outcome.result == "updated":
            show_differences(outcome.changes)


def show_differences(changes: list[dict[str, Any]]) -> None:
    for change in changes:
        for sign, colour, value in (("-", "red", change["old"]), ("+", "green", change["new"])):
            if value is not None:
                click.secho(printable(f"  {sign} {change['key']}={_exact(value)}"), fg=colour)


def advise(outcome: Outcome, source: object) -> None:
    for kind, lines in (("Warning", outcome.warnings), ("Note", outcome.notes)):
        for line in lines:
            remark(kind, f"{source}: {line}")


def _exact(value: str) -> str:
    """In quotes if a difference could hide in it."""
    return value if value.isprintable() and value == value.strip() else repr(value)


def _knows_dry_runs(session: Session) -> bool:
    """Kafka Connect and Tailrace 0.2, which lack this route, would make the change for real."""
    try:
        session.call("GET", "/openapi.json")
    except Refused as error:
        if error.status != 404:
            raise
        return False
    return True
