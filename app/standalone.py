"""`tailrace run`: a worker for the connectors in some files."""

import os
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from tailrace.app.json_logs import begin_json_if_chosen
from tailrace.app.process import Process
from tailrace.app.worker import build_app
from tailrace.config.environment import WORKER_CONFIG, load_worker_settings, names_kafka
from tailrace.config.files import read_document
from tailrace.config.listeners import is_loopback
from tailrace.config.mm2_file import WORKER, ConnectorFiles, Mm2File, is_mm2, read_connector_files
from tailrace.config.worker import WorkerSettings, group_named_after
from tailrace.core.errors import InvalidConfig

CONNECTOR_KEYS = {"connector.class", "name", "config"}


def run(paths: Sequence[Path], port: int | None, targets: Collection[str] = ()) -> NoReturn:
    if _starts_with_worker_file(paths):
        begin_json_if_chosen({**os.environ, WORKER_CONFIG: str(paths[0])})
    settings, notes, files = configure(paths, targets, os.environ)
    app = build_app(settings, notes, files)
    app.conf.web_port = port or settings.api_port
    Process(app, loglevel="warning").execute_from_commandline()


def configure(
    paths: Sequence[Path], targets: Collection[str], environ: Mapping[str, str]
) -> tuple[WorkerSettings, dict[str, str], ConnectorFiles]:
    """The worker's settings, the notes on them, and its connectors."""
    if _starts_with_worker_file(paths):
        environ, paths = {**environ, WORKER_CONFIG: str(paths[0])}, paths[1:]
    files = read_connector_files(paths, targets)
    if len(files.mm2) > 1:
        raise InvalidConfig({"FILE": "name only one mm2.properties file"})
    if targets and not files.mm2:
        raise InvalidConfig({"--clusters": "needs an mm2.properties file"})
    flows = files.mm2[0] if files.mm2 else None
    settings, notes = _settings_of(flows, environ) if flows else load_worker_settings(environ)
    paths = [*map(Path, settings.connector_paths), *paths]
    files = read_connector_files(paths, targets)
    # The first reading has the notes on the worker's keys.
    files.mm2[:] = [flows if flows and each.path == flows.path else each for each in files.mm2]
    if not files.names:
        raise InvalidConfig({"FILE": "name at least one connector file"})
    changes = {"connector_paths": tuple(map(str, paths)), "group": _group(settings, files)}
    return settings.model_copy(update=changes), notes, files


def _starts_with_worker_file(paths: Sequence[Path]) -> bool:
    if not paths[0].is_file():
        return False
    document = read_document(paths[0])
    return not (CONNECTOR_KEYS & document.keys() or is_mm2(document))


def _settings_of(
    file: Mm2File, environ: Mapping[str, str]
) -> tuple[WorkerSettings, dict[str, str]]:
    if not file.definitions:
        raise InvalidConfig({str(file.path): f"no flow leads to {' or '.join(file.targets)}"})
    keys = file.take_worker_keys(None if names_kafka(environ) else file.home)
    with file.blaming(WORKER):
        settings, notes = load_worker_settings(environ, keys)
        if not (settings.api_token or all(is_loopback(each.host) for each in settings.listeners)):
            # MirrorMaker's nodes listen only for each other, which workers have no need of.
            others = {name: value for name, value in keys.items() if name != "listeners"}
            settings, notes = load_worker_settings(environ, others)
            notes["listeners"] = "without TAILRACE_API_TOKEN, the API listens on loopback"
    file.notes[WORKER] = notes
    return settings, {name: why for name, why in notes.items() if name not in keys}


def _group(settings: WorkerSettings, files: ConnectorFiles) -> str:
    """Runs of other connectors on the same Kafka are neither joined nor revived.

    An mm2.properties file goes by its aliases and not its flows, so that an edit reaches all nodes.
    """
    parts = [f"mm2-{'-'.join(sorted(file.clusters))}" for file in files.mm2]
    if names := sorted(each.name for each in files.plain.values()):
        parts.append(f"standalone-{sha256(repr(names).encode()).hexdigest()[:8]}")
    if "group" in settings.model_fields_set:
        parts = [settings.group]
    chosen = [file.targets for file in files.mm2 if file.targets != file.clusters]
    if chosen:
        parts += ["to", *sorted(chosen[0])]
    return "-".join(parts) if not files.mm2 else group_named_after("-".join(parts))
