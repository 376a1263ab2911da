"""The verbs for going on from a Java connector, and for handing back to it."""

import sys

import click
import orjson

from tailrace.app.client import connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, printable, remark


@client_verb("handback")
@click.argument("name")
def handback(session: Session, name: str) -> None:
    """Stop a mirror, and give its positions to MirrorMaker 2, which can then be started."""
    reply = session.call("POST", connector_path(name, "handback"))
    rows = [
        (each["partition"]["topic"], each["partition"]["partition"], each["offset"]["offset"] + 1)
        for each in reply["offsets"]
    ]
    session.show(reply, ("TOPIC", "PARTITION", "GOES ON AT"), rows)
    for warning in reply["warnings"]:
        remark("Warning", warning)
    if reply["topic"]:
        result = printable(f"Stored in {reply['topic']} for {reply['connector']}.")
        result += " Start MirrorMaker 2."
    else:
        body = orjson.dumps({"offsets": reply["offsets"]}).decode()
        result = f"PATCH this to the offsets of the stopped MirrorMaker 2 connector:\n{body}"
    click.echo(result, err=True)


@client_verb("takeover")
@click.argument("name")
def takeover(session: Session, name: str) -> None:
    """Check that the Java Iceberg sink has committed all that it read. It changes nothing."""
    reply = session.call("GET", connector_path(name, "takeover"))
    rows = [(each["table"], each["files"], each["rows"]) for each in reply["tables"]]
    session.show(reply, ("TABLE", "UNCOMMITTED FILES", "ROWS") if rows else (), rows)
    verdict = {
        "drained": "The Java sink left nothing uncommitted.",
        "unfinished": "The connector commits these files when it starts.",
        "doubtful": "Rows may be missing or doubled:",
        "waiting": "There is no telling yet:",
    }[reply["state"]]
    click.echo("\n  ".join(map(printable, [verdict, *reply["problems"]])), err=True)
    if reply["problems"]:
        sys.exit(SOMETHING_FAILED)
