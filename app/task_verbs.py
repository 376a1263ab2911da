"""The verbs that pause, stop, start and restart connectors or one of their tasks."""

import click

from tailrace.app.bulk_verbs import DOINGS, Chosen, choosing
from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb

NAME = click.argument("name")
TASK = click.option("--task", type=click.IntRange(min=0), help="This task only.")


def _put(session: Session, name: str, task: int | None, verb: str, result: str) -> None:
    route = () if task is None else ("tasks", task)
    session.call("PUT", connector_path(name, *route, verb))
    session.confirm(name, result if task is None else f"{result} task {task}")


def _set_state(session: Session, chosen: Chosen, verb: str, task: int | None = None) -> None:
    if name := chosen.single:
        _put(session, name, task, verb, DOINGS[verb][0])
    elif task is None:
        chosen.act(session, verb)
    else:
        raise click.UsageError("--task takes one name, and no --dry-run.")


@client_verb("pause")
@choosing
def pause(session: Session, chosen: Chosen) -> None:
    """Drain connectors' tasks and hold them."""
    _set_state(session, chosen, "pause")


@client_verb("resume")
@choosing
def resume(session: Session, chosen: Chosen) -> None:
    """Run paused connectors, or a stopped one that is named alone."""
    _set_state(session, chosen, "resume")


@client_verb("stop")
@TASK
@choosing
def stop(session: Session, chosen: Chosen, task: int | None) -> None:
    """Drain connectors' tasks and remove them. One task's partitions go to the others."""
    _set_state(session, chosen, "stop", task)


@client_verb("start")
@NAME
@TASK
def start(session: Session, name: str, task: int | None) -> None:
    """Run a connector with all its tasks, or one task that was stopped."""
    _put(session, name, task, "start", "starting")


@client_verb("restart")
@TASK
@click.option("--only-failed", "--failed", is_flag=True, help="Restart the failed tasks only.")
@choosing
def restart(session: Session, chosen: Chosen, task: int | None, only_failed: bool) -> None:
    """Restart a connector's tasks, or the failed tasks of many."""
    if not (name := chosen.single):
        if task is not None or not only_failed:
            raise click.UsageError("Several connectors, or --dry-run, need --failed and no --task.")
        chosen.act(session, "restart-failed")
    elif task is None:
        path = connector_path(name, f"restart?includeTasks=true&onlyFailed={only_failed}")
        count = sum(each["state"] == "RESTARTING" for each in session.call("POST", path)["tasks"])
        session.confirm(name, f"restarting {count} of its tasks")
    elif only_failed:
        raise click.UsageError("Give --task or --only-failed, not both.")
    else:
        session.call("POST", connector_path(name, "tasks", task, "restart"))
        session.confirm(name, f"restarting task {task}")
