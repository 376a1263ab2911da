"""The `tailrace` command. What only a worker needs is imported by the verbs that need it."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from tailrace.app import failover_verbs, partition_verbs, restore_verbs, takeover_verbs, task_verbs  # noqa: F401
from tailrace.app.allocator import return_memory_promptly
from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, main
from tailrace.config.files import Definition
from tailrace.config.mm2_file import Mm2File, read_connector_files
from tailrace.core.errors import TailraceError

LETTERS_PER_CALL = 1000
FILES = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))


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


def _is_retrying(task: dict[str, Any]) -> bool:
    return task["state"] == "RUNNING" and "trace" in task


def _all_statuses(session: Session) -> list[Any]:
    return [each["status"] for each in session.call("GET", "/connectors?expand=status").values()]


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
    statuses = (
        [session.call("GET", connector_path(name, "status"))] if name else _all_statuses(session)
    )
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
    if any(row[2] == "FAILED" for row in rows):
        sys.exit(SOMETHING_FAILED)


def _cause(part: dict[str, Any]) -> str:
    trace = part.get("trace", "").strip()
    cause = trace.splitlines()[-1] if trace.startswith("Traceback") else trace
    due = part.get("restart", {}).get("next")
    return f"{cause} (restarts at {due})" if due else cause


@client_verb("apply")
@FILES
def apply(session: Session, files: Sequence[Path]) -> None:
    """Create or update the connectors in .properties or JSON files, or in folders of them.

    An mm2.properties file gives its flows' connectors, and deletes those of disabled flows.
    """
    found = read_connector_files(files)
    if not (found.plain or found.mm2):
        raise TailraceError("there are no .properties or .json files there")
    results = []
    for path, file in found.plain.items():
        try:
            result, info = _create_or_update(session, file)
        except Refused as error:
            click.echo(f"Error: {path}: {error}", err=True)
            result, info = "refused", {}
        for warning in info.get("warnings", ()):
            click.echo(f"Warning: {path}: {warning}", err=True)
        for note in info.get("notes", ()):
            click.echo(f"Note: {path}: {note}", err=True)
        results.append({"name": file.name, "result": result})
    for flows in found.mm2:
        results += _apply_flows(session, flows, found.names)
    session.show(results, (), [("{name}: {result}".format_map(each),) for each in results])
    if any(each["result"] == "refused" for each in results):
        sys.exit(1)


def _apply_flows(session: Session, flows: Mm2File, kept: set[str]) -> list[dict[str, str]]:
    results, errors = {}, []
    for file in flows.definitions:
        try:
            results[file.name], info = _create_or_update(session, file)
        except Refused as error:
            results[file.name] = "refused"
            errors.append(flows.reword(file.name, str(error)))
        else:
            warnings = (each.partition(" has no effect: ") for each in info.get("warnings", ()))
            flows.notes[file.name] = {key: why for key, _, why in warnings}
    for message in dict.fromkeys(errors):
        click.echo(f"Error: {flows.path}: {message}", err=True)
    if not errors:
        for key, why in flows.idle_keys().items():
            click.echo(f"Warning: {flows.path}: {key} has no effect: {why}", err=True)
        for name in session.call("GET", "/connectors"):
            if flows.speaks_for(name) and name not in kept:
                session.call("DELETE", connector_path(name))
                results[name] = "deleted"
    return [{"name": name, "result": result} for name, result in results.items()]


def _create_or_update(session: Session, file: Definition) -> tuple[str, Any]:
    try:
        return "created", session.call("POST", "/connectors", file)
    except Refused as error:
        if error.status != 409:
            raise
    return "updated", session.call("PUT", connector_path(file.name, "config"), file.config)


def _simple_verb(verb: str, method: str, route: Sequence[str], result: str, doc: str) -> None:
    def act(session: Session, name: str) -> None:
        session.call(method, connector_path(name, *route))
        session.confirm(name, result)

    act.__doc__ = doc
    client_verb(verb)(click.argument("name")(act))


_simple_verb("pause", "PUT", ["pause"], "pausing", "Drain a connector's tasks and hold them.")
_simple_verb("resume", "PUT", ["resume"], "resuming", "Run a paused or stopped connector.")
_simple_verb("delete", "DELETE", [], "deleted", "Delete a connector. Its positions stay.")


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
        click.echo(f"There may be more than these {limit}: raise --limit.", err=True)


@client_verb("replay")
@click.argument("name")
def replay(session: Session, name: str) -> None:
    """Send a connector's waiting dead letters through it again."""
    reply = session.call("POST", connector_path(name, "dead-letters", "replay"))
    result = f"replaying what waits in {reply['topic']}" if reply["until"] else "no dead letters"
    session.show(reply, (), [(f"{name}: {result}",)])


@client_verb("plugins")
def plugins(session: Session) -> None:
    """List the plugins that the worker has."""
    listed = session.call("GET", "/connector-plugins?connectorsOnly=false")
    rows = sorted((plugin["type"], plugin["class"], plugin["version"]) for plugin in listed)
    session.show(listed, ("TYPE", "CLASS", "VERSION"), rows)


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take MirrorMaker 2's `--clusters A B`, for which click has no kind of option."""
        joined: list[str] = []
        for arg in args:
            if joined[-2:-1] == ["--clusters"] and not (arg.startswith("-") or Path(arg).is_file()):
                joined[-1] += f",{arg}"
            else:
                joined.append(arg)
        return super().parse_args(ctx, joined)


@main.command(cls=_RunCommand)
@FILES
@click.option("--clusters", metavar="ALIAS...", multiple=True, help="Only the flows into these.")
@click.option("--port", "-p", type=click.IntRange(1, 65535), help="The API's port.")
def run(files: Sequence[Path], clusters: Sequence[str], port: int | None) -> None:
    """Run a standalone worker.

    FILES are an optional worker.properties, then connectors or MirrorMaker 2's mm2.properties.
    """
    return_memory_promptly()
    from tailrace.app import standalone

    standalone.run(files, port, " ".join(clusters).replace(",", " ").split())


@main.command()
def demo() -> None:
    """Run all three jobs on local servers, and show what arrives."""
    from tailrace.testing.demo import run_demo

    run_demo()


@main.command()
def sandbox() -> None:
    """Keep the demo's servers running, to try connectors against."""
    from tailrace.testing.demo import serve

    serve()


@main.command()
@click.argument("plugin", required=False)
def settings(plugin: str | None) -> None:
    """Print the reference of all settings, or those of PLUGIN: a connector, or "worker"."""
    from tailrace.config.reference import reference, whole_reference

    click.echo(reference(plugin) if plugin else whole_reference())
