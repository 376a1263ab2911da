"""The verbs that get a connector past a record, or slow it down."""

import click

from tailrace.app.client import connector_path
from tailrace.app.partition_verbs import query_path
from tailrace.app.verbs import Session, client_verb

LIMIT_KEYS = {"records": "tailrace.rate.limit.records", "bytes": "tailrace.rate.limit.bytes"}


@client_verb("skip")
@click.argument("name")
@click.option("--topic", help="Only a record of this topic.")
@click.option("--partition", type=click.IntRange(0, 2**31 - 1), help="Only of this partition.")
@click.option("--offset", type=click.IntRange(min=0), help="Only the record at this offset.")
@click.option("--dry-run", is_flag=True, help="Show the record, and skip nothing.")
def skip(session: Session, name: str, dry_run: bool, **choice: str | int | None) -> None:
    """Dead-letter the record that a connector is stuck at, and go on.

    If several partitions are stuck, it takes one record of each. It never covers a later record.
    """
    reply = session.call("POST", query_path(name, "skip", **choice, dryRun=dry_run))
    columns = ("topic", "partition", "offset", "dead_letter_topic", "reason")
    headings = ("TOPIC", "PARTITION", "OFFSET", "WOULD GO TO" if dry_run else "GOES TO", "REASON")
    session.show(reply, headings, [[row[each] for each in columns] for row in reply["skipped"]])


@client_verb("limit")
@click.argument("name")
@click.option("--records", metavar="N|off", help="Records a second.")
@click.option("--bytes", metavar="SIZE|off", help="Bytes a second, such as 10MB.")
@click.option("--off", is_flag=True, help="Remove both limits.")
def limit(session: Session, name: str, off: bool, **given: str | None) -> None:
    """Show or set how fast a connector may read, over all its tasks. A change restarts them."""
    asked = {unit: text.strip() for unit, text in given.items() if text is not None}
    if off and asked:
        raise click.UsageError("Give --off, or else --records or --bytes.")
    if blank := [unit for unit, text in asked.items() if not text]:
        raise click.UsageError(f"--{blank[0]} is empty. Give a number, or off.")
    asked = dict.fromkeys(LIMIT_KEYS, "off") if off else asked
    path = connector_path(name, "config")
    if asked:
        patch = {LIMIT_KEYS[unit]: None if text == "off" else text for unit, text in asked.items()}
        config = session.call("PATCH", path, patch)["config"]
    else:
        config = session.call("GET", path)
    limits = {unit: config.get(key, "").strip() or None for unit, key in LIMIT_KEYS.items()}
    row = [name, *(text or "no limit" for text in limits.values())]
    session.show({"name": name} | limits, ("NAME", "RECORDS/S", "BYTES/S"), [row])
