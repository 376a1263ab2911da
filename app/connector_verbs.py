"""The verbs that show connectors and change their state."""

import sys
from datetime import timedelta
from typing import Any

import click

from tailrace.app.client import connector_path
from tailrace.app.figures import show_lags, warn_if_stale
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb


@client_verb("list")
def list_connectors(session: Session) -> None:
    """List the connectors."""
    statuses = _all_statuses(session)
    rows = []
    for status in statuses:
        states = [
            task["state"] + (" with a fault" * _is_retrying(task)) for task in status["tasks"]
        ]
        tasks = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        rows.append((status["name"], status["type"], status["connector"]["state"], tasks))
    session.show(statuses, ("NAME", "TYPE", "STATE", "TASKS"), rows)
    warn_if_stale(statuses)


def _is_retrying(task: dict[str, Any]) -> bool:
    return task["state"] == "RUNNING" and "trace" in task


def _all_statuses(session: Session, query: str = "") -> list[Any]:
    listing = session.call("GET", f"/connectors?expand=status{query}")
    return [each["status"] for each in listing.values()]


@client_verb("get")
@click.argument("name")
def get(session: Session, name: str) -> None:
    """Show a connector's config, with its secrets masked."""
    config = session.call("GET", connector_path(name, "config"))
    session.show({"name": name, "config": config}, ("KEY", "VALUE"), sorted(config.items()))


@client_verb("status")
@click.argument("name", required=False)
def show_status(session: Session, name: str | None) -> None:
    """Show the tasks of one connector or of all. Exits with 3 if any has failed."""
    lag = "" if session.wants_json else "lag=true"
    if name:
        statuses = [session.call("GET", connector_path(name, f"status?{lag}"))]
    else:
        statuses = _all_statuses(session, f"&{lag}")
    rows = [
        (status["name"], part.get("id", "-"), part["state"], part["worker_id"], _cause(part))
        for status in statuses
        for part in (status["connector"], *status["tasks"])
    ]
    session.show(
        statuses[0] if name else statuses, ("CONNECTOR", "TASK", "STATE", "WORKER", "CAUSE"), rows
    )
    tables = [
        (status["name"], table["name"], table["last_commit"], timedelta(0, table["age_seconds"]))
        for status in statuses
        for table in status.get("tables", ())
    ]
    if tables:
        session.show_more(("CONNECTOR", "TABLE", "LAST COMMIT", "AGE"), tables)
    show_lags(session, statuses)
    warn_if_stale(statuses)
    if any(row[2] == "FAILED" for row in rows):
        sys.exit(SOMETHING_FAILED)


def _cause(part: dict[str, Any]) -> str:
    trace = part.get("trace", "").strip()
    cause = trace.splitlines()[-1] if trace.startswith("Traceback") else trace
    due = part.get("restart", {}).get("next")
    return f"{cause} (restarts at {due})" if due else cause


@client_verb("delete")
@click.argument("name")
def delete(session: Session, name: str) -> None:
    """Delete a connector. Its positions stay."""
    session.call("DELETE", connector_path(name))
    session.confirm(name, "deleted")


@client_verb("topics")
@click.argument("name")
@click.option("--reset", is_flag=True, help="Forget them. Those in use come back.")
def topics(session: Session, name: str, reset: bool) -> None:
    """List the topics that a connector has used."""
    if reset:
        session.call("PUT", connector_path(name, "topics", "reset"))
        session.confirm(name, "topics reset")
        return
    reply = session.call("GET", connector_path(name, "topics"))
    rows = [(topic,) for each in reply.values() for topic in sorted(each["topics"])]
    session.show(reply, ("TOPIC",), rows)
