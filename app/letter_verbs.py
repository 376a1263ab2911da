"""The verbs for dead letters."""

from typing import Any

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb, remark

LETTERS_PER_CALL = 1000


@client_verb("dead-letters")
@click.argument("name")
@click.option("--all", "from_start", is_flag=True, help="Also those that have been replayed.")
@click.option("--limit", type=click.IntRange(min=1), default=100, help="Default: 100.")
def dead_letters(session: Session, name: str, from_start: bool, limit: int) -> None:
    """List a connector's dead letters with their causes, oldest first."""
    letters: list[Any] = []
    cursor = "&from=" * from_start
    while True:
        query = f"dead-letters?limit={min(limit - len(letters), LETTERS_PER_CALL)}{cursor}"
        page = session.call("GET", connector_path(name, query))
        letters += page["letters"]
        cursor = f"&from={page['next']}"
        if len(letters) == limit or not page["next"]:
            break
    columns = ("topic", "partition", "offset", "state", "stage", "reason")
    rows = [[letter[column] for column in columns] for letter in letters]
    session.show(page | {"letters": letters}, [column.upper() for column in columns], rows)
    if page["next"]:
        remark("Note", f"there may be more than these {limit}: raise --limit")


@client_verb("replay")
@click.argument("name")
def replay(session: Session, name: str) -> None:
    """Send a connector's waiting dead letters through it again."""
    reply = session.call("POST", connector_path(name, "dead-letters", "replay"))
    result = f"replaying what waits in {reply['topic']}" if reply["until"] else "no dead letters"
    session.show(reply, (), [(f"{name}: {result}",)])
