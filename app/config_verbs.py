"""The verbs that create and update one connector, with the flags of Google's `gcloud`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click

from tailrace.app.changes import DRY_RUN, Changes, Outcome, advise
from tailrace.app.client import Refused, connector_path
from tailrace.app.flag_values import FROM_ENV, FROM_FILE, keys_from_flags, milliseconds, removed
from tailrace.app.verbs import Session, Switch, client_verb
from tailrace.config.files import Definition, TargetState, blaming, definition, read_document
from tailrace.core.errors import InvalidConfig

RESTART = "tailrace.restart."
CONFIG_OPTIONS = (
    click.argument("name"),
    click.option(
        "--config-file",
        type=click.Path(readable=False),
        metavar="PATH",
        help="The whole config: a YAML, JSON or properties file, or YAML or JSON itself.",
    ),
    click.option("--configs", multiple=True, metavar="KEY=VALUE,...", help="Keys to set."),
    FROM_FILE,
    FROM_ENV,
    click.option(
        "--task-restart-min-backoff", metavar="TIME", help="Restart failed tasks after this long."
    ),
    click.option(
        "--task-restart-max-backoff", metavar="TIME", help="The longest wait, such as 30m."
    ),
    click.option("--task-retry-disabled", cls=Switch, help="Leave failed tasks as they are."),
    DRY_RUN,
)


def _with_config_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(CONFIG_OPTIONS):
        function = option(function)
    return function


@client_verb("create")
@_with_config_options
@click.option(
    "--state",
    type=click.Choice(get_args(TargetState), case_sensitive=False),
    help="The state to begin in. Default: running.",
)
def create(
    session: Session, name: str, state: TargetState | None, dry_run: bool, **given: Any
) -> None:
    """Create a connector from a file or from keys.

    Keys that flags give go over those of --config-file.
    """
    keys = _keys(given)
    if given["config_file"] is None and not keys:
        raise click.UsageError("Give --config-file or --configs.")
    file = _read(name, given["config_file"])
    new = replace(file, config=file.config | keys, initial_state=state or file.initial_state)
    changes = Changes(session, dry_run=dry_run)
    outcome = changes.attempt("PUT", name, new.config)
    if outcome.result in ("updated", "unchanged"):
        raise Refused(409, f"Connector {name} already exists")
    changes.make(outcome, "created", "POST", "/connectors", new)
    _report(changes, outcome)


@client_verb("update")
@_with_config_options
@click.option("--remove", multiple=True, metavar="KEY,...", help="Keys to take out.")
def update(session: Session, name: str, remove: Sequence[str], dry_run: bool, **given: Any) -> None:
    """Change some keys of a connector, or replace its config.

    --config-file replaces every key, but keeps the restart policy unless it has one. The other
    flags change only the keys that they name.
    """
    keys = _keys(given)
    if given["config_file"] is None and not (keys or remove):
        raise click.UsageError("Give a flag that says what to change, such as --configs.")
    file = _read(name, given["config_file"]).config
    path = connector_path(name, "config")
    stored = session.call("GET", path)
    gone = removed("--remove", remove, stored.keys() | file.keys(), keys)
    patch: dict[str, str | None] = {}
    if given["config_file"] is not None:
        has_policy = any(key.startswith(RESTART) for key in file)
        patch = {key: None for key in stored if has_policy or not key.startswith(RESTART)}
    patch |= {**file, **keys, **dict.fromkeys(gone)}
    changes = Changes(session, dry_run=dry_run)
    outcome = changes.attempt("PATCH", name, patch)
    changes.make(outcome, "updated", "PATCH", path, patch)
    _report(changes, outcome)


def _report(changes: Changes, outcome: Outcome) -> None:
    changes.tell(outcome)
    changes.session.show(outcome, (), ())
    advise(outcome, outcome.name)


def _read(name: str, source: str | None) -> Definition:
    if source is None:
        return Definition(name, {})
    is_inline = source.lstrip().startswith("{") or ": " in source or "\n" in source
    if is_inline:
        from tailrace.config.yaml_text import parse_yaml

        # An error must not quote it as it would a path, since it may hold secrets.
        place = Path("--config-file")
        with blaming(place):
            document = parse_yaml(source)
    else:
        document = read_document(place := Path(source), ".yaml")
    with blaming(place):
        file = definition({"name": name} | document)
        if file.name != name:
            raise InvalidConfig({"name": f"is {file.name!r} here, but {name!r} in the command"})
    return file


def _keys(given: Mapping[str, Any]) -> dict[str, str]:
    keys = keys_from_flags("--configs", given["configs"], given["from_file"], given["from_env"])
    waits = {
        f"{RESTART}backoff.{end}.ms": str(milliseconds(f"--task-restart-{end}-backoff", text))
        for end in ("min", "max")
        if (text := given[f"task_restart_{end}_backoff"]) is not None
    }
    if waits or given["task_retry_disabled"] is not None:
        keys[f"{RESTART}policy"] = "off" if given["task_retry_disabled"] else "automatic"
    return keys | waits
