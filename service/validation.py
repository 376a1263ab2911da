"""Checking a connector's config before it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from tailrace.agents.plan import make_plan
from tailrace.config.connector import INTERNAL_PREFIX, ConnectorSettings
from tailrace.config.files import MAX_CONFIG_BYTES
from tailrace.config.key_names import refuse_pasted_secrets
from tailrace.config.providers import Unresolved
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.core.plugins import on_plugin_thread

MAX_KEYS = 2000
MAX_KEY_LENGTH = 512


@dataclass(frozen=True)
class Checked:
    kind: str
    tasks: int
    secret_keys: list[str]
    #: Why each key that has no effect has none.
    notes: Mapping[str, str]
    #: What the config will do, where that is easy to mistake.
    remarks: list[str]


def check_size(config: Mapping[str, str]) -> None:
    if len(config) > MAX_KEYS or len(orjson.dumps(config)) > MAX_CONFIG_BYTES:
        raise InvalidConfig({"config": f"is over {MAX_KEYS} keys or {MAX_CONFIG_BYTES >> 10} KiB"})
    if any(len(name) > MAX_KEY_LENGTH for name in config):
        raise InvalidConfig({"config": f"has a key of over {MAX_KEY_LENGTH} characters"})


async def check(config: Mapping[str, str], worker: WorkerSettings) -> Checked:
    """Raises `InvalidConfig`, with no secret in its messages."""
    check_size(config)
    refuse_pasted_secrets(config)
    if config["name"] in (".", ".."):
        raise InvalidConfig({"name": "cannot be part of a URL"})
    try:
        return await on_plugin_thread(_check_with_plugin, config, worker)
    except Unresolved as error:
        raise InvalidConfig(error.problems) from None


def _check_group(settings: ConnectorSettings, worker: WorkerSettings) -> None:
    keys = {"group_id": "consumer.override.group.id", "transfer_id": "transfer.id"}
    key = next((key for name, key in keys.items() if getattr(settings, name, None)), "name")
    if settings.group == worker.connect_group or INTERNAL_PREFIX in settings.group:
        raise InvalidConfig({key: f"the group {settings.group} belongs to a cluster of workers"})


def _check_with_plugin(config: Mapping[str, str], worker: WorkerSettings) -> Checked:
    plan = make_plan(config, worker)
    resolution = plan.resolution
    with resolution.hiding_values():
        _check_group(plan.settings, worker)
    notes = {name: resolution.hide(name, note) for name, note in plan.notes.items()}
    explained = plan.settings.explain().items()
    remarks = [resolution.hide(name, line) for name, lines in explained for line in lines]
    kind, tasks = plan.connector.kind, plan.settings.tasks_max
    return Checked(kind, tasks, resolution.secret_keys, notes, remarks)
