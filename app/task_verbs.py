"""The verbs that stop, start and restart a connector or one of its tasks."""

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import Session, client_verb

NAME = click.argument("name")
TASK = click.option("--task", type=click.IntRange(min=0), help="This task only.")


def _put(session: Session, name: str, task: int | None, verb: str, result: str) -> None:
    route = () if task is None else ("tasks", task)
    session.call("PUT", connector_path(name, *route, verb))
    session.confirm(name, result if task is None else f"{result} task {task}")


@client_verb("stop")
@NAME
@TASK
def stop(session: Session, name: str, task: int | None) -> None:
    """Drain a connector's tasks and remove them. One task's partitions go to the others."""
    _put(session, name, task, "stop", "stopping")


@client_verb("start")
@NAME
@TASK
def start(session: Session, name: str, task: int | None) -> None:
    """Run a connector with all its tasks, or one task that was stopped."""
    _put(session, name, task, "start", "starting")


@client_verb("restart")
@NAME
@TASK
@click.option("--only-failed", is_flag=True, help="Restart the failed tasks only.")
def restart(session: Session, name: str, task: int | None, only_failed: bool) -> None:
    """Restart a connector's tasks."""
    if task is None:
        path = connector_path(name, f"restart?includeTasks=true&onlyFailed={only_failed}")
        count = sum(each["state"] == "RESTARTING" for each in session.call("POST", path)["tasks"])
        session.confirm(name, f"restarting {count} of its tasks")
    elif only_failed:
        raise click.UsageError("Give --task or --only-failed, not both.")
    else:
        session.call("POST", connector_path(name, "tasks", task, "restart"))
        session.confirm(name, f"restarting task {task}")
