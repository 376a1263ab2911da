"""One verb on many connectors. A failure of one stops no other."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from tailrace.core.errors import TailraceError
from tailrace.service.connectors import CHANGE_SECONDS, Connectors, existing
from tailrace.service.runs import failed_tasks, in_state, restart_some
from tailrace.service.status import Json, connector_status
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

Action = Literal["pause", "resume", "stop", "restart-failed"]

STATES = {"pause": "PAUSED", "resume": "RUNNING", "stop": "STOPPED"}
#: Many, so that most are stored before the first tasks start and keep the worker busy.
AT_ONCE = 512
TIMED_OUT = f"Not done within {CHANGE_SECONDS:.0f} seconds; it may still take effect"


@dataclass(frozen=True)
class Selection:
    """The connectors that are named, or else those that match."""

    names: Collection[str] | None = None
    glob: str = "*"


def _fields(cluster: Cluster, spec: Spec, action: Action) -> Mapping[str, Any]:
    """A stopped connector stays so: its twin in Kafka Connect may have the work."""
    if existing(spec).state == "STOPPED":
        return {}
    if action in STATES:
        return {} if spec.state == STATES[action] else in_state(spec, STATES[action])
    failed = failed_tasks(connector_status(cluster, spec))
    return restart_some(spec, failed) if failed else {}


async def act_on_many(
    cluster: Cluster, connectors: Connectors, action: Action, chosen: Selection, *, dry_run: bool
) -> Json:
    await cluster.catch_up(cluster.specs)
    names = chosen.names or [name for name in connectors.names() if fnmatchcase(name, chosen.glob)]
    turns = asyncio.Semaphore(AT_ONCE)
    deadline = asyncio.get_running_loop().time() + CHANGE_SECONDS

    async def act(name: str) -> Json:
        result: Json = {"name": name, "changed": False, "error": None, "state": None}

        async def edit(spec: Spec) -> Mapping[str, Any]:
            fields = _fields(cluster, spec, action)
            result.update(changed=bool(fields), state=fields.get("state", spec.state))
            return {} if dry_run else fields

        try:
            async with asyncio.timeout_at(deadline), turns:
                await connectors.amend(name, edit, is_caught_up=True)
        except (TailraceError, TimeoutError) as error:
            result.update(changed=False, state=None, error=str(error) or TIMED_OUT)
        return result

    results = await asyncio.gather(*map(act, dict.fromkeys(names)))
    return {"action": action, "dry_run": dry_run, "results": results}
