"""The verbs for handing a mirror back to MirrorMaker 2."""

import click
import orjson

from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb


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
        click.echo(f"Warning: {warning}", err=True)
    if reply["topic"]:
        result = f"Stored in {reply['topic']} for {reply['connector']}. Start MirrorMaker 2."
    else:
        body = orjson.dumps({"offsets": reply["offsets"]}).decode()
        result = f"PATCH this to the offsets of the stopped MirrorMaker 2 connector:\n{body}"
    click.echo(result, err=True)
