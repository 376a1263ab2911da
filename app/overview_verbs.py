"""The verbs that show the whole cluster: top and workers."""

import sys

import click

from tailrace.app.figures import size, warn_if_stale
from tailrace.app.top_table import HEADINGS, cells
from tailrace.app.verbs import Session, client_verb, remark


@client_verb("workers")
def workers(session: Session) -> None:
    """List the workers, with their versions, tasks and memory."""
    reply = session.call("GET", "/workers")
    rows = [
        (
            worker["id"],
            worker["version"] or "unknown",
            worker["tasks"],
            size(worker["memory_used_bytes"]),
            size(worker["memory_limit_bytes"]),
        )
        for worker in reply["workers"]
    ]
    session.show(reply, ("WORKER", "VERSION", "TASKS", "MEMORY", "BUDGET"), rows)
    warn_if_stale([reply])


@client_verb("top")
@click.option("--once", is_flag=True, help="Print one table, as when the output is no terminal.")
def top(session: Session, once: bool) -> None:
    """Watch every connector's health, rates and lag, worst first. q quits."""
    overview = session.call("GET", "/overview")
    if once or session.wants_json or not sys.stdout.isatty():
        session.show(overview, HEADINGS, map(cells, overview["connectors"]))
        warn_if_stale([overview])
        if overview["note"]:
            remark("note", overview["note"])
        return
    from tailrace.app.top_screen import watch

    watch(overview, lambda: session.call("GET", "/overview"))
