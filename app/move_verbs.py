"""The verbs for moving in from a running Kafka Connect, and back."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, remark
from tailrace.config.files import flatten, read_document, without_nulls
from tailrace.core.errors import TailraceError
from tailrace.service.moving import Cutover
from tailrace.service.moving_connect import Access, Connect

ACCESS = {
    "user": "For Connect's basic authentication.",
    "password": "That user's password.",
    "ca_file": "PEM certificates to trust for Connect.",
    "cert_file": "A PEM client certificate for Connect.",
    "key_file": "Its key, if in another file.",
}
UNSEEN = (
    "Connect does not show its worker's settings. Give Tailrace's workers the same config"
    " providers, consumer.*, producer.* and admin.* keys, and offset.flush.interval.ms"
)


def _with_access(function: Callable[..., None]) -> Callable[..., None]:
    for name, text in reversed(ACCESS.items()):
        flag, variable = f"--connect-{name.replace('_', '-')}", f"KAFKA_CONNECT_{name.upper()}"
        option = click.option(flag, envvar=variable, help=f"{text} Or ${variable}.")
        function = option(function)
    return function


def _connect(url: str, options: dict[str, str | None]) -> Connect:
    return Connect(url, Access(*(options[f"connect_{name}"] for name in Access._fields)))


class _Worker:
    def __init__(self, session: Session) -> None:
        self._call = session.call

    def names(self) -> list[str]:
        return list(self._call("GET", "/connectors"))

    def ask(self, name: str, route: str) -> Any:
        return self._call("GET", connector_path(name, route))

    def tell(self, name: str, step: str, body: object = None) -> Any:
        return self._call("POST", connector_path(name, "cutover", step), body)


def _converters_in(path: Path) -> dict[str, str]:
    """The rest of a worker's file, with its secrets, is not sent anywhere."""
    keys = without_nulls(flatten(read_document(path)))
    found = {key: value for key, value in keys.items() if key.split(".")[1:2] == ["converter"]}
    if "value.converter" not in found:
        raise TailraceError(f"{path} sets no value.converter, as a Connect worker's file must")
    return found


@client_verb("import")
@click.argument("connect_url", metavar="URL")
@click.argument("names", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Show the outcome, and store nothing.")
@click.option(
    "--worker-config",
    type=click.Path(path_type=Path),
    help="Connect's worker.properties, for its converters.",
)
@_with_access
def import_(
    session: Session,
    connect_url: str,
    names: Sequence[str],
    dry_run: bool,
    worker_config: Path | None,
    **access: str | None,
) -> None:
    """Copy the connectors of the Kafka Connect at URL, or those in NAMES, as STOPPED."""
    connect = _connect(connect_url, access)
    shared = {
        "url": connect.url,
        "worker": _converters_in(worker_config) if worker_config else None,
        "kafka_cluster_id": connect.identity()[1],
        "dry_run": dry_run,
    }
    javas = connect.connectors()
    if missing := [name for name in names if name not in javas]:
        raise TailraceError(f"Connect at {connect.url} has no connector {', '.join(missing)}")
    results = [
        _import_one(session, name, shared | {"config": javas[name].config})
        for name in dict.fromkeys(names or javas)
    ]
    rows = []
    for each in results:
        notes = [f"needs {line}" for line in each["needs"]] + each["differences"]
        first, *rest = notes or [""]
        rows += [(each["name"], each["result"], first), *(("", "", line) for line in rest)]
    reply = {"url": connect.url, "dry_run": dry_run, "connectors": results, "notes": [UNSEEN]}
    session.show(reply, ("NAME", "RESULT", "NOTES"), rows)
    remark("Note", UNSEEN)
    if dry_run:
        remark("Note", "this was a dry run, and nothing was stored")
    if any(each["needs"] for each in results):
        sys.exit(SOMETHING_FAILED)


def _import_one(session: Session, name: str, body: object) -> Any:
    """One that is refused does not hold up the rest."""
    try:
        return session.call("PUT", connector_path(name, "import"), body)
    except Refused as error:
        if error.status not in (400, 409, 413):
            raise
        return {"name": name, "result": "unsupported", "needs": [str(error)], "differences": []}


@client_verb("cutover")
@click.argument("name")
@click.option("--back", is_flag=True, help="Stop it here, and let Connect go on.")
@click.option("--no-validate", is_flag=True, help="Do not first try its connections and rights.")
@click.option("--connect-url", help="Connect's API. Default: where it was imported from.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=120,
    help="Seconds to wait for each stop, drain and start. Default: 120.",
)
@_with_access
def cutover(
    session: Session,
    name: str,
    back: bool,
    no_validate: bool,
    connect_url: str | None,
    timeout: int,
    **access: str | None,
) -> None:
    """Stop a connector in Kafka Connect, check that it has drained, and start it here.

    A mirror takes its checkpoint and heartbeat connectors along. It is safe to run again.
    """
    worker = _Worker(session)
    if not (url := connect_url or worker.ask(name, "cutover")["url"]):
        raise TailraceError(f"{name} was not imported: name Connect's API with --connect-url")
    move = Cutover(worker, _connect(url, access), name, timeout)
    reply = move.run(back=back, validates=not no_validate)
    rows = [(each["name"], each["connect"], each["tailrace"]) for each in reply["connectors"]]
    session.show(reply, ("NAME", "IN CONNECT", "IN TAILRACE"), rows)
    for warning in reply["warnings"]:
        remark("Warning", warning)
    if reply["result"] == "failed":
        remark("Error", reply["problem"])
        remark("Note", reply["advice"])
        sys.exit(SOMETHING_FAILED)
