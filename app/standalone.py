"""`tailrace run`: a worker for the connectors in some files."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from tailrace.app.process import Process
from tailrace.app.worker import build_app
from tailrace.config.environment import WORKER_CONFIG, load_worker_settings
from tailrace.config.files import read_definitions, read_document
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig

CONNECTOR_KEYS = {"connector.class", "name", "config"}


def run(paths: Sequence[Path], port: int | None) -> NoReturn:
    environ = dict(os.environ)
    if paths[0].is_file() and not CONNECTOR_KEYS & read_document(paths[0]).keys():
        environ[WORKER_CONFIG], paths = str(paths[0]), paths[1:]
    settings, notes = load_worker_settings(environ)
    paths = [*map(Path, settings.connector_paths), *paths]
    names = sorted(file.name for file in read_definitions(paths).values())
    if not names:
        raise InvalidConfig({"FILE": "name at least one connector file"})
    changes: dict[str, object] = {"connector_paths": tuple(map(str, paths))}
    if not _names_a_cluster(settings):
        # Runs of other connectors on the same Kafka are then neither joined nor revived.
        changes["group"] = f"standalone-{sha256(repr(names).encode()).hexdigest()[:8]}"
    app = build_app(settings.model_copy(update=changes), notes, standalone=True)
    app.conf.web_port = port or settings.api_port
    Process(app, loglevel="warning").execute_from_commandline()


def _names_a_cluster(settings: WorkerSettings) -> bool:
    return "group" in settings.model_fields_set
