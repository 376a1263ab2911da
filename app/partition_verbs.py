"""The verbs for the lag and the faults of a connector's partitions."""

import sys
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb

UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def query_path(name: str, route: str, **parameters: object) -> str:
    given = {key: value for key, value in parameters.items() if value is not None}
    return connector_path(name, f"{route}?{urlencode(given, errors='replace')}")


def duration(seconds: float | None) -> str:
    """In its two largest units, rounded down."""
    if seconds is None:
        return "unknown"
    for (unit, size), (smaller, part) in pairwise(UNITS):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} {seconds % size // part:.0f}{smaller}"
    return f"{seconds // 1:.0f}s"


def time_left(row: dict[str, Any], records: int | None) -> str:
    limit = row["retention_limit"]
    if limit in ("none", "unknown", "lost"):
        return limit.replace("none", "no limit" if records else "-")
    return f"{duration(row['retention_left_seconds'])} ({limit})"


@client_verb("lag")
@click.argument("name")
@click.option("--topic", help="Only this source topic.")
def lag(session: Session, name: str, topic: str | None) -> None:
    """Show each partition's lag, and how long its source keeps what is uncopied. Worst first."""
    reply = session.call("GET", query_path(name, "lag", topic=topic))
    rows = [
        (
            row["topic"],
            row["partition"],
            "unknown" if row["records"] is None else row["records"],
            duration(row["seconds"]),
            time_left(row, row["records"]),
            row["note"] or "",
        )
        for row in reply["partitions"]
    ]
    session.show(reply, ("TOPIC", "PARTITION", "RECORDS", "AGE", "TIME LEFT", "NOTE"), rows)


@client_verb("holds")
@click.argument("name")
def holds(session: Session, name: str) -> None:
    """List the partitions that are held back or have failed a task, and what would release each."""
    reply = session.call("GET", connector_path(name, "holds"))
    columns = ("topic", "partition", "cause", "fix", "resolve")
    rows = [
        ["-" if hold[each] is None else hold[each] for each in columns] for hold in reply["holds"]
    ]
    session.show(reply, ("TOPIC", "PARTITION", "CAUSE", "FIX", "RESOLVE WOULD"), rows)
    if reply["unlisted"]:
        click.echo(f"{reply['unlisted']} more are held, and show once these are not.", err=True)


@client_verb("resolve")
@click.argument("name")
@click.option("--topic", help="The source topic whose holds to resolve.")
@click.option("--partition", type=click.IntRange(0, 2**31 - 1), help="Only this partition of it.")
@click.option("--all", "everything", is_flag=True, help="Every hold of the connector.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and approve nothing.")
def resolve(
    session: Session,
    name: str,
    topic: str | None,
    partition: int | None,
    everything: bool,
    dry_run: bool,
) -> None:
    """Let held partitions go on, by steps that may lose or double records.

    Exits with 3 if some of the chosen holds have no such step.
    """
    if everything == (topic is not None) or (everything and partition is not None):
        raise click.UsageError("Give --topic, with or without --partition, or else --all.")
    choice = {"topic": topic, "partition": partition, "all": everything, "dryRun": dry_run}
    reply = session.call("POST", query_path(name, "resolve", **choice))
    verb = "would" if dry_run else "will"
    results = [(hold, f"{verb} {hold['resolve']}") for hold in reply["approved"]]
    results += [
        (hold, f"stays held: {hold['fix'] or hold['cause']}") for hold in reply["remaining"]
    ]
    rows = [(hold["topic"], hold["partition"], result) for hold, result in results]
    session.show(reply, ("TOPIC", "PARTITION", "RESULT"), rows)
    if reply["remaining"]:
        sys.exit(SOMETHING_FAILED)
