"""Finding the checkpoint connector that belongs to a mirror."""

from contextlib import suppress
from typing import NamedTuple

from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.plan import Plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig, TailraceError
from tailrace.core.plugins import on_plugin_thread
from tailrace.service.connectors import Conflict, Connectors
from tailrace.targets.kafka.failover_settings import CheckpointSettings
from tailrace.targets.kafka.settings import MirrorSettings


class Flow(NamedTuple):
    name: str
    worker: WorkerSettings
    #: The checkpoint connector's, or else what one made from the mirror's config would have.
    checkpoints: CheckpointSettings
    has_checkpoints: bool = True
    #: If it was a mirror that was named.
    mirror: MirrorSettings | None = None


async def find_flow(connectors: Connectors, name: str) -> Flow:
    plan = await connectors.plan(name)
    settings = plan.settings
    if isinstance(settings, CheckpointSettings):
        return Flow(name, plan.worker, settings)
    if not (isinstance(settings, MirrorSettings) and plan.connector.has_job):
        raise InvalidConfig({name: "is neither a mirror nor a checkpoint connector"})
    found: dict[str, CheckpointSettings] = {}
    for other in connectors.names():
        # Another connector's broken config is no reason to refuse a failover.
        with suppress(TailraceError):
            if connectors.info(other)["type"] == "source":
                candidate = await connectors.plan(other)
                if await on_plugin_thread(_belongs, candidate, plan):
                    found[other] = candidate.settings
    if len(found) > 1:
        found = {n: each for n, each in found.items() if each.topics == settings.topics} or found
    if len(found) > 1:
        raise Conflict(
            f"Mirror {name} has several checkpoint connectors: name one of {', '.join(found)}"
        )
    if found:
        return Flow(name, plan.worker, found.popitem()[1], mirror=settings)
    with plan.resolution.hiding_values():
        implied, _ = CheckpointSettings.parse(plan.resolution.config)
    return Flow(name, plan.worker, implied, has_checkpoints=False, mirror=settings)


def _belongs(candidate: Plan, mirror: Plan) -> bool:
    if not isinstance(candidate.settings, CheckpointSettings):
        return False
    one, other = (MirrorLink(plan.settings, plan.worker).home for plan in (candidate, mirror))
    is_same_target = one.prefix == other.prefix and not {*one.bootstrap}.isdisjoint(other.bootstrap)
    return is_same_target and candidate.settings.source_alias == mirror.settings.source_alias
