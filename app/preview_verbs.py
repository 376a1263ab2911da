"""The verb that shows what real records would become."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tailrace.app.verbs import (
    FILE_OR_NAME,
    SOMETHING_FAILED,
    Session,
    client_verb,
    printable,
    remark,
)
from tailrace.config.files import SUFFIXES, blaming, definition, read_document

TABLE_ACTIONS = {
    "write": "would get rows with these columns",
    "create": "would be created",
    "change": "would be changed",
    "none": "exists",
}


@client_verb("preview")
@click.argument("what", metavar="FILE|NAME", type=FILE_OR_NAME)
@click.option("--limit", "-n", type=int, help="How many records, up to 100. Default: 10.")
@click.option("--from", "start", help="latest (default), earliest, position, an offset or a time.")
@click.option("--topic", help="Only this topic.")
@click.option("--partition", type=click.IntRange(0), help="Only this partition of the topic.")
def preview(session: Session, what: str, start: str | None, **choice: object) -> None:
    """Show what real records would become under a config file or a connector. Writes nothing."""
    body: dict[str, object] = {"name": what, "from": start, **choice}
    if "/" in what or what.lower().endswith(SUFFIXES):
        document = read_document(Path(what))
        with blaming(Path(what)):
            given = definition(document)
        body |= {"name": given.name, "config": given.config}
    body = {part: value for part, value in body.items() if value is not None}
    reply = session.call("POST", "/connector-previews", body)
    if session.wants_json:
        session.show(reply, (), ())
    else:
        for line in _lines(reply):
            click.echo(printable(line))
        for note in reply["notes"]:
            remark("Note", note)
    if any(record["outcome"] == "bad" for record in reply["records"]):
        sys.exit(SOMETHING_FAILED)


def _lines(reply: Any) -> Iterator[str]:
    for record in reply["records"]:
        yield "{topic} partition {partition} offset {offset}: {outcome}".format_map(record)
        yield f"  from    {_contents(record['source'])}"
        for result in () if "rows" in record else record.get("results", ()):
            yield f"  to      {result['topic']} partition {result['partition']} {_contents(result)}"
        yield from (f"  object  {name}" for name in record.get("objects", ()))
        for row in record.get("rows", ()):
            yield f"  {row['action']:7} {row['table']} {row['row'] or ''}".rstrip()
        if error := record.get("error"):
            yield f"  error   {error['stage']}: {error['reason']}"
    for each in reply["objects"]:
        yield from ("", f"Object {each['name']}")
        yield from (f"  {line}" for line in (each["content"] or "").splitlines())
    for table in reply["tables"]:
        yield from ("", f"Table {table['name']} {TABLE_ACTIONS[table['action']]}")
        for column in table["columns"]:
            yield f"  {column['name']} {column['type']}" + " required" * column["required"]
        if table["partitions"]:
            yield f"  partitioned by {', '.join(table['partitions'])}"


def _contents(record: Any) -> str:
    parts = [f"key={record['key']}"] if record.get("key") is not None else []
    if "value" in record:
        parts.append("no value" if record["value"] is None else f"value={record['value']}")
    parts += [f"header {name}={value}" for name, value in record.get("headers", ())]
    return " ".join(parts)
