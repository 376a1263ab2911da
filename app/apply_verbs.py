"""The verbs that take connector files."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import Session, client_verb
from tailrace.config.files import Definition
from tailrace.config.mm2_file import Mm2File, read_connector_files
from tailrace.core.errors import TailraceError

FILES = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))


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
