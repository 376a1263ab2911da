"""The verbs on a connector's earlier configs."""

from datetime import UTC, datetime

import click

from tailrace.app.changes import DRY_RUN, RESULTS, Outcome, advise, show_differences
from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb


@client_verb("history")
@click.argument("name")
def history(session: Session, name: str) -> None:
    """List a connector's configs, newest first, each with what it changed."""
    reply = session.call("GET", connector_path(name, "history"))
    session.show(reply, (), ())
    for each in () if session.wants_json else reply["revisions"]:
        time = each["time"] and datetime.fromtimestamp(each["time"], UTC).isoformat("T", "seconds")
        current = " (current)" * each["current"]
        click.echo(f"Revision {each['revision']}{current}, {time or 'time not known'}")
        show_differences(each["changes"])


@client_verb("rollback")
@click.argument("name")
@click.argument("revision", type=click.IntRange(1, 2**53), required=False)
@click.option("--old-secrets", is_flag=True, help="Also bring back secrets that were replaced.")
@DRY_RUN
def rollback(
    session: Session, name: str, revision: int | None, old_secrets: bool, dry_run: bool
) -> None:
    """Go back to an earlier config: by default, the one before this."""
    path = connector_path(name, f"rollback?dryRun={dry_run}")
    reply = session.call("POST", path, {"revision": revision, "old_secrets": old_secrets})
    result = "unchanged"
    if reply["changes"]:
        result = f"{'would be ' * dry_run}rolled back to revision {reply['revision']}"
    session.show(reply, (), [(f"{name}: {result}",)])
    if not session.wants_json:
        show_differences(reply["changes"])
    advice = {part: reply[part] for part in ("warnings", "notes")}
    advise(Outcome(name, RESULTS[reply["action"]], dry_run, **advice), name)
