"""The verbs on stored connections and secrets."""

import base64
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tailrace.app.client import segment
from tailrace.app.flag_values import FROM_ENV, FROM_FILE, keys_from_flags
from tailrace.app.verbs import Session, client_verb, main
from tailrace.config.files import MAX_CONFIG_BYTES, blaming, flatten, read_document, without_nulls

NAME = click.argument("name")


@main.group()
def connection() -> None:
    """Store an address with its TLS and credentials once, for ${connection:NAME}."""


@main.group()
def secret() -> None:
    """Store a password or a key, encrypted, for ${secret:NAME}."""


def _store(session: Session, kind: str, name: str, body: dict[str, Any]) -> None:
    info = session.call("PUT", f"/{kind}s/{segment(name)}", body)
    restarted = f"; restarting {', '.join(info['restarted'])}" if info["restarted"] else ""
    session.show(info, (), [(f"{name}: stored as version {info['version']}{restarted}",)])


def _delete(session: Session, kind: str, name: str) -> None:
    session.call("DELETE", f"/{kind}s/{segment(name)}")
    session.confirm(name, "deleted")


def _show_table(session: Session, reply: Any, infos: Sequence[Any], *columns: str) -> None:
    def cell(value: Any) -> str:
        return (",".join(value) if isinstance(value, list) else value) or "-"

    columns = ("name", "version", "key_id", *columns, "connectors")
    rows = ([cell(info[column]) for column in columns] for info in infos)
    session.show(reply, [column.upper().replace("_", " ") for column in columns], rows)


@client_verb("set", connection)
@NAME
@click.option("--type", "type_name", required=True, help="kafka, registry, s3, gcs or catalog.")
@click.option("--file", type=Path, help="Its keys, as properties, JSON or YAML.")
@click.option("--set", "typed", metavar="KEY=VALUE", multiple=True, help="Keys, over the file's.")
@FROM_FILE
@FROM_ENV
def set_connection(
    session: Session, name: str, type_name: str, file: Path | None, **flags: Sequence[str]
) -> None:
    """Create a connection or replace it whole, and restart the connectors that use it."""
    config = flatten(read_document(file)) if file else {}
    config |= keys_from_flags("--set", **flags)
    _store(session, "connection", name, {"type": type_name, "config": without_nulls(config)})


@client_verb("list", connection)
def list_connections(session: Session) -> None:
    """List the connections, with the connectors that use them."""
    infos = session.call("GET", "/connections")
    _show_table(session, infos, infos, "type")


@client_verb("get", connection)
@NAME
def get_connection(session: Session, name: str) -> None:
    """Show a connection, with its credentials masked."""
    info = session.call("GET", f"/connections/{segment(name)}")
    _show_table(session, info, [info], "type")
    session.show_more(("KEY", "VALUE"), info["config"].items())


@client_verb("delete", connection)
@NAME
def delete_connection(session: Session, name: str) -> None:
    """Delete a connection that nothing uses."""
    _delete(session, "connection", name)


@client_verb("set", secret)
@NAME
@click.argument("misplaced", nargs=-1, metavar="")
@click.option("--file", type=Path, default="-", help="Holds the value. Default: stdin.")
def set_secret(session: Session, name: str, misplaced: Sequence[str], file: Path) -> None:
    """Store a value from a file, a pipe or a prompt, and restart the connectors that use it."""
    if misplaced:
        raise click.UsageError("Pipe the value in, or use --file: others can see a command line.")
    if str(file) == "-" and sys.stdin.isatty():
        value = click.prompt("Value", hide_input=True, confirmation_prompt=True, err=True)
    else:
        with blaming(file), click.open_file(file, "rb") as stream:
            value = stream.read(MAX_CONFIG_BYTES >> 1).decode("utf-8-sig")
        if "\0" in value:
            raise click.ClickException("The value is not UTF-8 text: it holds a zero byte.")
    _store(session, "secret", name, {"value": value})


@client_verb("list", secret)
def list_secrets(session: Session) -> None:
    """List the secrets' names, with what uses them."""
    infos = session.call("GET", "/secrets")
    _show_table(session, infos, infos, "connections")


@client_verb("get", secret)
@NAME
def get_secret(session: Session, name: str) -> None:
    """Show a secret's version and users. Its value is never shown."""
    info = session.call("GET", f"/secrets/{segment(name)}")
    _show_table(session, info, [info], "connections")


@client_verb("delete", secret)
@NAME
def delete_secret(session: Session, name: str) -> None:
    """Delete a secret that nothing uses."""
    _delete(session, "secret", name)


@client_verb("rekey", secret)
def rekey(session: Session) -> None:
    """Encrypt all secrets and connections under the first of the worker's keys."""
    reply = session.call("POST", "/secrets/rekey")
    session.show(reply, (), [(f"{reply['changed']} changed; all have the key {reply['key_id']}",)])


@secret.command("new-key")
def new_key() -> None:
    """Print a random key for the workers' TAILRACE_SECRET_KEYS."""
    click.echo(base64.b64encode(os.urandom(32)))
