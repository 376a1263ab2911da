"""The verb that makes connectors match their files."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tailrace.app.changes import DRY_RUN, Changes, Outcome, advise
from tailrace.app.client import Refused, connector_path
from tailrace.app.verbs import FILES, Session, client_verb, remark
from tailrace.config.files import SUFFIXES, Definition
from tailrace.config.mm2_file import ConnectorFiles, Mm2File, read_connector_files
from tailrace.core.errors import TailraceError


@client_verb("apply")
@FILES
@DRY_RUN
def apply(session: Session, files: Sequence[Path], dry_run: bool) -> None:
    """Create or update connectors from files, and show what changes.

    FILES are properties, JSON or YAML files, or folders of them, or - for standard input. An
    mm2.properties file gives its flows' connectors, and deletes those of disabled flows.
    """
    found = read_connector_files(files, with_pipes=True)
    if not (found.plain or found.mm2):
        raise TailraceError(f"there are no files there that end in {', '.join(SUFFIXES)}")
    changes = Changes(session, dry_run=dry_run)
    outcomes = []
    try:
        for outcome in _apply_all(changes, found):
            changes.tell(outcome)
            outcomes.append(outcome)
    finally:
        # Also if the worker has gone, since what was done stays done.
        session.show(outcomes, (), ())
    if any(outcome.error for outcome in outcomes):
        sys.exit(1)


def _apply_all(changes: Changes, found: ConnectorFiles) -> Iterator[Outcome]:
    for path, file in found.plain.items():
        yield (outcome := _apply_one(changes, file))
        advise(outcome, path)
        if outcome.error:
            remark("Error", f"{path}: {outcome.error}")
    for flows in found.mm2:
        yield from _apply_flows(changes, flows, found.names)


def _apply_flows(changes: Changes, flows: Mm2File, kept: set[str]) -> Iterator[Outcome]:
    errors = []
    for file in flows.definitions:
        outcome = _apply_one(changes, file)
        if outcome.error:
            outcome.error = flows.reword(file.name, outcome.error)
            errors.append(outcome.error)
        warnings = (each.partition(" has no effect: ") for each in outcome.warnings)
        flows.notes[file.name] = {key: why for key, _, why in warnings}
        yield outcome
    for message in dict.fromkeys(errors):
        remark("Error", f"{flows.path}: {message}")
    if errors:
        return
    for key, why in flows.idle_keys().items():
        remark("Warning", f"{flows.path}: {key} has no effect: {why}")
    for name in changes.session.call("GET", "/connectors"):
        if flows.speaks_for(name) and name not in kept:
            if not changes.dry_run:
                changes.session.call("DELETE", connector_path(name))
            yield Outcome(name, "deleted", changes.dry_run)


def _apply_one(changes: Changes, file: Definition) -> Outcome:
    try:
        outcome = changes.attempt("PUT", file.name, file.config)
        try:
            changes.make(outcome, "created", "POST", "/connectors", file)
        except Refused as error:
            if error.status != 409:
                raise
            path = connector_path(file.name, "config")
            changes.make(outcome, "updated", "PUT", path, file.config)
    except Refused as error:
        # A change that timed out may still take effect.
        is_unclear = error.status in (500, 502, 504) and not changes.dry_run
        result = "unknown" if is_unclear else "refused"
        return Outcome(file.name, result, changes.dry_run, error=str(error))
    return outcome
