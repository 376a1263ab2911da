"""A worker's settings, from its properties file and, overriding that, its environment."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from tailrace.config.files import flatten, read_document, without_nulls
from tailrace.config.keys import TYPO_SIMILARITY
from tailrace.config.providers import resolve_worker
from tailrace.config.secrets import Scrubber, secret_keys
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig

PREFIX = "TAILRACE_"
BROKER = "TAILRACE_BROKER"
WORKER_CONFIG = "TAILRACE_WORKER_CONFIG"
NOT_SETTINGS = (WORKER_CONFIG, "TAILRACE_URL")


def variable_for(key: str) -> str:
    return PREFIX + key.removeprefix("tailrace.").upper().replace(".", "_")


def load_worker_settings(environ: Mapping[str, str]) -> tuple[WorkerSettings, dict[str, str]]:
    """The settings, and a note for each key without effect. Raises `InvalidConfig`."""
    config = {}
    if path := environ.get(WORKER_CONFIG):
        config = without_nulls(flatten(read_document(Path(path))))
    config |= _from_variables(environ)
    config = resolve_worker(config)
    try:
        return WorkerSettings.parse(config)
    except InvalidConfig as error:
        raise Scrubber(config, secret_keys(WorkerSettings, config)).refusal(error) from None


def _from_variables(environ: Mapping[str, str]) -> dict[str, str]:
    aliases = (field.alias or "" for field in WorkerSettings.model_fields.values())
    declared = {variable_for(alias): alias for alias in aliases} | {BROKER: "bootstrap.servers"}
    config = {}
    for variable, value in sorted(environ.items()):
        if not variable.startswith(PREFIX) or variable in NOT_SETTINGS or not value.strip():
            continue
        key = declared.get(variable) or variable.removeprefix(PREFIX).lower().replace("_", ".")
        if variable not in declared:
            _refuse_typo(variable)
        config[key] = value
    return config


def _refuse_typo(variable: str) -> None:
    """Catch slips in the short names. Those in Connect's keys are caught as keys."""
    short = ("BROKER", "GROUP", "MEMORY", "CONNECTORS", "API_TOKEN", "WORKER_CONFIG")
    for nearest in difflib.get_close_matches(
        variable.removeprefix(PREFIX), short, 1, TYPO_SIMILARITY
    ):
        raise InvalidConfig({variable: f"unknown variable; did you mean {PREFIX}{nearest}?"})
