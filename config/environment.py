"""A worker's settings, from its properties file and, overriding that, its environment."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tailrace.config import tls
from tailrace.config.connections import BOOTSTRAP, PROTOCOL
from tailrace.config.files import flatten, read_document, without_nulls
from tailrace.config.keys import TYPO_SIMILARITY
from tailrace.config.providers import read_worker
from tailrace.config.secrets import Scrubber, secret_keys
from tailrace.config.worker import LOG_FORMAT, Origin, WorkerSettings
from tailrace.core.errors import InvalidConfig

PREFIX = "TAILRACE_"
BROKER = "TAILRACE_BROKER"
WORKER_CONFIG = "TAILRACE_WORKER_CONFIG"
CLIENT_URL = "TAILRACE_URL"
KAFKA_URL = "KAFKA_URL"
ADD_ON = {
    KAFKA_URL: BOOTSTRAP,
    "KAFKA_TRUSTED_CERT": tls.TRUST_TEXT,
    "KAFKA_CLIENT_CERT": tls.CHAIN_TEXT,
    "KAFKA_CLIENT_CERT_KEY": tls.KEY_TEXT,
    "KAFKA_PREFIX": "tailrace.prefix",
}


def variable_for(key: str) -> str:
    return PREFIX + key.removeprefix("tailrace.").upper().replace(".", "_")


def load_worker_settings(
    environ: Mapping[str, str], beneath: Mapping[str, str] = {}
) -> tuple[WorkerSettings, dict[str, str]]:
    """The settings, and a note for each key without effect. Raises `InvalidConfig`.

    `beneath` holds keys that the file and the variables override.
    """
    config = {**beneath, **_from_file(environ)}
    own, notes = _from_variables(environ), {}
    if environ.get(KAFKA_URL, "").strip():
        if BOOTSTRAP in config | own:
            notes[KAFKA_URL] = f"{BROKER} or {BOOTSTRAP} is set"
        else:
            config |= _from_add_on(environ, config)
    config |= own
    settings, more_notes = parse_worker(config)
    return settings, notes | more_notes


def parse_worker(written: Mapping[str, str]) -> tuple[WorkerSettings, dict[str, str]]:
    config, readings = read_worker(written)
    try:
        settings, notes = WorkerSettings.parse(config)
    except InvalidConfig as error:
        raise Scrubber(config, secret_keys(WorkerSettings, config)).refusal(error) from None
    if sources := frozenset(source for each in readings for source in each.sources):
        provided = {name: value for each in readings for name, value in each.provided.items()}
        settings = settings.with_origin(Origin(written, sources, provided))
    return settings, notes


def names_kafka(environ: Mapping[str, str]) -> bool:
    """Whether the worker's file or its variables say where its Kafka is."""
    return BOOTSTRAP in _from_file(environ) | _from_variables(environ)


def chosen_log_format(environ: Mapping[str, str]) -> str:
    """As far as it can be told from settings that may yet be refused."""
    chosen = environ.get(variable_for(LOG_FORMAT), "").strip()
    with suppress(InvalidConfig):
        chosen = chosen or _from_file(environ).get(LOG_FORMAT, "")
    return chosen.strip().lower()


def _from_file(environ: Mapping[str, str]) -> dict[str, str]:
    path = environ.get(WORKER_CONFIG)
    return without_nulls(flatten(read_document(Path(path)))) if path else {}


def _from_add_on(environ: Mapping[str, str], file: Mapping[str, str]) -> dict[str, str]:
    """The variables that Heroku's Kafka add-on sets, as keys."""
    urls = environ[KAFKA_URL]
    schemes = {url.strip().lower().rpartition("://")[0] for url in urls.split(",") if url.strip()}
    if schemes not in ({"kafka+ssl"}, {"kafka"}, {""}):
        raise InvalidConfig({KAFKA_URL: "should list kafka+ssl://host:port, or kafka://host:port"})
    config = {key: environ[name] for name, key in ADD_ON.items() if environ.get(name, "").strip()}
    if schemes == {"kafka+ssl"} and not file.get(PROTOCOL, "").strip().lower().endswith("ssl"):
        config[PROTOCOL] = "SSL"
    return config


def _from_variables(environ: Mapping[str, str]) -> dict[str, str]:
    aliases = (field.alias or "" for field in WorkerSettings.model_fields.values())
    declared = {variable_for(alias): alias for alias in aliases} | {BROKER: BOOTSTRAP}
    config = {}
    for variable, value in sorted(environ.items()):
        if not variable.startswith(PREFIX) or variable == CLIENT_URL:
            continue
        key = declared.get(variable) or variable.removeprefix(PREFIX).lower().replace("_", ".")
        if not value.strip() and not key.endswith(tls.HOSTNAME_CHECK):
            continue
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
