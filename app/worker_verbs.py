"""The verbs about a worker itself: its plugins and its loggers."""

import click

from tailrace.app.client import segment
from tailrace.app.verbs import Session, client_verb

LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF")


@client_verb("plugins")
@click.argument("plugin", required=False)
def plugins(session: Session, plugin: str | None) -> None:
    """List the plugins that the worker has, or the keys of one."""
    if plugin is None:
        listed = session.call("GET", "/connector-plugins?connectorsOnly=false")
        rows = sorted((each["type"], each["class"], each["version"]) for each in listed)
        session.show(listed, ("TYPE", "CLASS", "VERSION"), rows)
        return
    keys = session.call("GET", f"/connector-plugins/{segment(plugin)}/config")
    rows = [
        (key["name"], key["type"], "required" if key["required"] else key["default_value"] or "-")
        for key in keys
    ]
    session.show(keys, ("KEY", "TYPE", "DEFAULT"), rows)


@client_verb("loggers")
@click.argument("logger", required=False)
@click.option("--level", type=click.Choice(LEVELS, case_sensitive=False), help="Set this level.")
@click.option("--cluster", is_flag=True, help="Set it on every worker.")
def loggers(session: Session, logger: str | None, level: str | None, cluster: bool) -> None:
    """Show the levels of a worker's loggers, or set that of LOGGER and those below it."""
    if (level and not logger) or (cluster and not level):
        raise click.UsageError("To set a level, give LOGGER and --level.")
    path = "/admin/loggers" + (f"/{segment(logger)}" if logger else "")
    if logger and level:
        session.call("PUT", path + "?scope=cluster" * cluster, {"level": level})
        session.confirm(logger, level + " on every worker" * cluster)
        return
    reply = session.call("GET", path)
    levels = {logger: reply} if logger else reply
    rows = [(name, each["level"]) for name, each in levels.items()]
    session.show(reply, ("LOGGER", "LEVEL"), rows)
