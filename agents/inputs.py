"""What a task has read from outside its config, and whether that has been rotated since."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256

import orjson

from tailrace.agents.plan import Plan, plan_of
from tailrace.config.clients import CLOUD_KEY_FILE, store_files
from tailrace.config.providers import Resolution, changed_references
from tailrace.config.tls import read_small_file
from tailrace.config.watching import Source
from tailrace.config.worker import WorkerSettings
from tailrace.tables.specs import Spec


@dataclass(frozen=True)
class Inputs:
    #: See `WorkerSettings.edition`.
    edition: int
    sources: frozenset[Source] = frozenset()
    #: By reference, its value. None if it is not known with which the config was refused.
    provided: Mapping[str, str] | None = field(default=None, repr=False)
    #: By path, the digest of each store or key file, which is blank if it is not usable.
    stores: Mapping[str, str] = field(default_factory=dict)
    #: Those of the paths that are read only at a start. TLS follows its stores by itself.
    key_files: frozenset[str] = frozenset()


def plan_with_inputs(spec: Spec, worker: WorkerSettings) -> tuple[Plan, Inputs]:
    """It blocks."""
    edition = worker.edition
    plan = plan_of(spec, worker)
    return plan, _inputs(plan.resolution, worker, edition)


def read_inputs(spec: Spec, worker: WorkerSettings) -> Inputs:
    """It blocks. Raises `InvalidConfig`."""
    return _inputs(Resolution.of_connector(spec.config, worker), worker, worker.edition)


def rotated(spec: Spec, worker: WorkerSettings, before: Inputs, has_failed: bool) -> list[str]:
    """The references and files for which a task should start again.

    It blocks. Raises `InvalidConfig` if the task could not start with them as they are now.
    """
    now = read_inputs(spec, worker)
    assert now.provided is not None
    if before.provided is None:
        changed = [*now.provided, *now.stores]
    else:
        changed = changed_references(before.provided, now.provided)
        paths = now.stores if has_failed else now.key_files
        changed += [path for path in paths if now.stores[path] not in ("", before.stores.get(path))]
    return changed if changed and plan_of(spec, worker).settings.reload_action == "restart" else []


def _inputs(resolution: Resolution, worker: WorkerSettings, edition: int) -> Inputs:
    own = store_files(resolution.config)
    key_files = frozenset(path for name, path in own.items() if name.endswith(CLOUD_KEY_FILE))
    paths = {*own.values(), *store_files(worker.keys_under("")).values()}
    sources = resolution.sources | {Source.of_file(path) for path in paths}
    stores = {path: _digest(path, is_json=path in key_files) for path in paths}
    return Inputs(edition, sources, resolution.provided, stores, key_files)


def _digest(path: str, *, is_json: bool) -> str:
    try:
        data = read_small_file(path)
        if is_json:
            orjson.loads(data.decode("utf-8-sig"))
    except (OSError, ValueError):
        return ""
    return sha256(data).hexdigest() if data else ""
