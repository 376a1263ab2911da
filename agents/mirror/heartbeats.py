"""The heartbeat connector: writes the time to the target, to show that a flow is alive."""

import time
from contextlib import ExitStack

from tailrace.agents.job import Connector, Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.probe import probe_heartbeats
from tailrace.config.worker import WorkerSettings
from tailrace.core.usage import note_use
from tailrace.targets.kafka import mirrormaker
from tailrace.targets.kafka.failover_settings import HeartbeatSettings
from tailrace.targets.kafka.topic_settings import HEARTBEATS
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import ensure_own_topic


def heartbeats(settings: HeartbeatSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    link = MirrorLink(settings, worker)
    target = stack.enter_context(Cluster(link.home, f"connector-producer-{settings.name}-0"))
    admin = stack.enter_context(Cluster(link.home_admin, f"connector-adminclient-{settings.name}"))

    async def beat() -> list[str]:
        await ensure_own_topic(admin, HEARTBEATS, log.COMPACTED, settings.replicas)
        now = int(time.time() * 1000)
        record = mirrormaker.heartbeat(settings.source_alias, settings.target_alias, now)
        await log.write(target, HEARTBEATS, [record])
        note_use(HEARTBEATS)
        return []

    return {beat: settings.emit_interval} if settings.enabled and settings.emits else {}


CONNECTOR = Connector(HeartbeatSettings, kind="source", chores=heartbeats, probe=probe_heartbeats)
