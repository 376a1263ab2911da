"""The verbs that show and move a connector's offsets."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import CONNECTOR_NAME, Session, client_verb, main, printable
from tailrace.config.files import read_document

COLUMNS = ("topic", "partition", "from", "to", "repeats", "skips")

_NAME = click.argument("name", type=CONNECTOR_NAME)
_DRY_RUN = click.option("--dry-run", is_flag=True, help="Show what would change, and no more.")


@main.group("offsets")
def offsets() -> None:
    """Show a connector's offsets, or move those of a stopped one."""


@client_verb("show", offsets)
@_NAME
def show(session: Session, name: str) -> None:
    """Show the offset from which each partition is read on."""
    reply = session.call("GET", connector_path(name, "offsets"))
    session.show(reply, ("TOPIC", "PARTITION", "NEXT OFFSET"), map(_row, reply["offsets"]))


@client_verb("alter", offsets)
@_NAME
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_DRY_RUN
def alter(session: Session, name: str, file: Path, dry_run: bool) -> None:
    """Set the offsets in FILE, which is as `offsets show -o json` writes it."""
    body = read_document(file, ".json")
    _tell(session, session.call("PATCH", _path(name, dry_run), body))


@client_verb("reset", offsets)
@_NAME
@click.option("--to", help="earliest, latest, an offset, or a time such as 2026-01-31T12:00:00Z.")
@click.option("--topic", help="Only this topic.")
@click.option("--partition", type=click.IntRange(0), help="Only this partition of the topic.")
@_DRY_RUN
def reset(session: Session, name: str, to: str | None, dry_run: bool, **scope: object) -> None:
    """Move the offsets. Without --to, the connector starts as auto.offset.reset says."""
    scope = {part: value for part, value in scope.items() if value is not None}
    if to is None:
        _tell(session, session.call("DELETE", _path(name, dry_run, **scope)))
    else:
        _tell(session, session.call("POST", _path(name, dry_run, "seek"), {"to": to, **scope}))


def _path(name: str, dry_run: bool, *rest: str, **query: object) -> str:
    text = urlencode({"changes": "true", "dryRun": dry_run, **query}, errors="replace")
    return f"{connector_path(name, 'offsets', *rest)}?{text}"


def _row(entry: Any) -> tuple[str, int | str, int]:
    partition, offset = entry["partition"], entry["offset"]
    if "position" in offset:
        return partition["filename"], "-", offset["position"]
    if "kafka_offset" in offset:
        return partition["kafka_topic"], partition["kafka_partition"], offset["kafka_offset"]
    return partition["topic"], partition["partition"], offset["offset"] + 1


def _tell(session: Session, reply: Any) -> None:
    changes = [{"topic": each.get("filename"), **each} for each in reply["changes"]]
    rows = [["-" if each.get(c) is None else each[c] for c in COLUMNS] for each in changes]
    session.show(reply, [column.upper() for column in COLUMNS] if rows else (), rows)
    if not session.wants_json:
        click.echo(printable(reply["message"]), err=True)
