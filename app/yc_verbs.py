"""The verbs of `yc managed-kafka` for connectors, as a client of Yandex's REST routes."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import click

from tailrace.app.client import Refused, segment
from tailrace.app.flag_values import FROM_ENV, FROM_FILE, keys_from_flags, removed
from tailrace.app.verbs import CLIENT_OPTIONS, CONNECTOR_NAME, Session, client_verb, main
from tailrace.app.yc_flags import fields_from, flags_by_field, options_of
from tailrace.config.field_paths import camel_case, snake_case
from tailrace.config.yandex import ICEBERG, MIRROR, S3
from tailrace.core.errors import TailraceError

CLUSTERS = "/managed-kafka/v1/clusters"
NAME = click.argument("name", type=CONNECTOR_NAME)
REMOVE = click.option(
    "--remove-properties", multiple=True, metavar="KEY,...", help="Properties to take out."
)
FORMATS = click.Choice(["text", "yaml", "json", "json-rest"])
COMMON_OPTIONS = (
    click.Option(["--cluster-id"], help="Refuse a cluster with another id."),
    click.Option(["--cluster-name"], help="Refuse a cluster with another name."),
    click.Option(["--format", "form"], type=FORMATS, help="Default: text."),
    click.Option(["--async"], is_flag=True, hidden=True, expose_value=False),
    click.Option(["--folder-id"], hidden=True, expose_value=False),
    click.Option(["--folder-name"], hidden=True, expose_value=False),
)


class Cluster:
    """The connectors of the worker's cluster."""

    def __init__(self, session: Session, given: Mapping[str, Any]) -> None:
        self.session, self._given = session, given
        if given["form"] in ("json", "json-rest"):
            session.answer_in_json()
        self._id: str | None = None

    def call(self, method: str, path: str = "", body: object = None) -> Any:
        self._id = self._id or self._find_id()
        return self.session.call(method, f"{CLUSTERS}/{segment(self._id)}/connectors{path}", body)

    def _find_id(self) -> str:
        [own] = self.session.call("GET", CLUSTERS)["clusters"]
        for part in ("id", "name"):
            if self._given[f"cluster_{part}"] not in (None, own[part]):
                raise TailraceError(f"--cluster-{part}: that of the worker is {own[part]}")
        return own["id"]

    def show(self, reply: Any, rows: list[tuple[str, str]] | None = None) -> None:
        form = self._given["form"]
        document = reply if form == "json-rest" else _in_snake_case(reply)
        if self.session.wants_json or (rows is not None and form != "yaml"):
            self.session.show(document, ("NAME", "TASKS MAX"), rows or ())
            return
        import yaml

        click.echo(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), nl=False)

    def show_result(self, operation: Mapping[str, Any]) -> None:
        self.show({name: value for name, value in operation["response"].items() if name != "@type"})


def _in_snake_case(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_snake_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        snake_case(key): dict(sorted(each.items())) if key == "properties" else _in_snake_case(each)
        for key, each in value.items()
    }


def _nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for path, value in fields.items():
        *parents, leaf = path.split(".")
        holder = spec
        for step in parents:
            holder = holder.setdefault(step, {})
        holder[leaf] = value
    return spec


def _verb(name: str, group: click.Group) -> Callable[[Callable[..., None]], click.Command]:
    def declare(function: Callable[..., None]) -> click.Command:
        command = client_verb(name, group)(function)
        first_shared = -len(CLIENT_OPTIONS)
        command.params[first_shared:first_shared] = COMMON_OPTIONS
        return command

    return declare


@main.group()
def connector() -> None:
    """List, show, pause, resume or delete connectors as `yc` does."""


@_verb("list", connector)
def list_connectors(session: Session, **given: Any) -> None:
    """List the connectors."""
    cluster = Cluster(session, given)
    listed: list[Any] = []
    token = ""
    while True:
        page = cluster.call("GET", "?" + urlencode({"pageSize": 1000, "pageToken": token}))
        listed += page.get("connectors", ())
        if not (token := page.get("nextPageToken")):
            break
    cluster.show(listed, [(each["name"], each.get("tasksMax", "-")) for each in listed])


@_verb("get", connector)
@NAME
def get(session: Session, name: str, **given: Any) -> None:
    """Show a connector, less its secrets."""
    cluster = Cluster(session, given)
    cluster.show(cluster.call("GET", f"/{segment(name)}"))


@_verb("delete", connector)
@NAME
def delete(session: Session, name: str, **given: Any) -> None:
    """Delete a connector. Its positions stay."""
    Cluster(session, given).call("DELETE", f"/{segment(name)}")
    session.confirm(name, "deleted")


def _state_verb(verb: str, doc: str) -> None:
    def act(session: Session, name: str, **given: Any) -> None:
        cluster = Cluster(session, given)
        cluster.show_result(cluster.call("POST", f"/{verb}/{segment(name)}"))

    act.__doc__ = doc
    _verb(verb, connector)(NAME(act))


_state_verb("pause", "Drain a connector's tasks and hold them.")
_state_verb("resume", "Run a paused connector.")


def _properties(given: Mapping[str, Any]) -> dict[str, str]:
    typed = given["properties"]
    return keys_from_flags("--properties", typed, given["from_file"], given["from_env"])


def _send(cluster: Cluster, kind: str, method: str, path: str, body: object) -> None:
    """A refusal names flags in place of fields."""
    try:
        cluster.show_result(cluster.call(method, path, body))
    except Refused as error:
        flags = flags_by_field(kind)
        flags |= {camel_case(field): name for field, name in flags.items()}
        field = r"(?:connector_spec\.|connectorSpec\.)?([\w.]*\w)"
        message = re.sub(field, lambda match: flags.get(match[1], match[0]), str(error))
        raise Refused(error.status, message) from None


def _declare_kind(kind: str, group_name: str, what: str) -> None:
    def create(session: Session, name: str, **given: Any) -> None:
        """Create a connector."""
        cluster = Cluster(session, given)
        fields = _nested(fields_from(kind, given))
        spec = {"name": name, kind: {}, "properties": _properties(given)} | fields
        _send(cluster, kind, "POST", "", {"connectorSpec": spec})

    def update(session: Session, name: str, **given: Any) -> None:
        """Change what the flags name, and nothing else."""
        cluster, path = Cluster(session, given), f"/{segment(name)}"
        current = _in_snake_case(cluster.call("GET", path))
        if kind not in current:
            raise TailraceError(f"Connector {name} is not {what}")
        fields, keys = fields_from(kind, given, current), _properties(given)
        present = current.get("properties", {})
        gone = removed("--remove-properties", given["remove_properties"], present, keys)
        if not (paths := [*fields, *(f"properties.{key}" for key in (*keys, *gone))]):
            raise click.UsageError("Give a flag that says what to change.")
        mask = ",".join(f"connector_spec.{each}" for each in paths)
        spec = _nested(fields) | {"properties": keys}
        _send(cluster, kind, "PATCH", path, {"updateMask": mask, "connectorSpec": spec})

    group = click.Group(group_name, help=f"Create or update {what} with Yandex's flags.")
    main.add_command(group)
    for function in (create, REMOVE(update)):
        command = _verb(function.__name__, group)(NAME(FROM_FILE(FROM_ENV(function))))
        command.params[:0] = [
            *options_of(kind),
            click.Option(["--tasks-max"], type=int, help="Default: the number of brokers."),
            click.Option(
                ["--properties"], multiple=True, metavar="KEY=VALUE,...", help="More keys."
            ),
        ]


_declare_kind(MIRROR, "connector-mirrormaker", "a mirror")
_declare_kind(S3, "connector-s3-sink", "an S3 sink")
_declare_kind(ICEBERG, "connector-iceberg-sink", "an Iceberg sink")
