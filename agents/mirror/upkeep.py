"""Keeping the configs and ACLs of copies in step with their sources."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from tailrace.agents.job import Chore, Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.notices import Notices
from tailrace.agents.mirror.survey import Survey, survey
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import TailraceError, Transient
from tailrace.targets.kafka.acls import sync_acls
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topics import Copies
from tailrace.wire.cluster import Cluster

#: After an outage, or while a problem shows in status, a sync does not wait out its interval.
RETRY_SECONDS = 10.0

Sync = Callable[[Copies, Survey, Cluster], Awaitable[list[str]]]


def schedule(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    link, notices = MirrorLink(settings, worker), Notices(settings.name)
    client_id = f"connector-adminclient-{settings.name}"

    async def run(sync: Sync) -> list[str]:
        with (
            Cluster(link.source, client_id) as source,
            Cluster(link.home, client_id) as home,
            link.open_copies() as copies,
        ):
            return await sync(copies, await survey(settings, link.selects, source, home), home)

    def every(subject: str, sync: Sync, interval: float, is_asked_for: bool) -> Schedule:
        due = -math.inf

        async def when_due() -> list[str]:
            nonlocal due
            if (began := time.monotonic()) < due:
                return []
            may_pass = False
            try:
                problems = await run(sync)
            except TailraceError as error:
                problems, may_pass = [str(error)], isinstance(error, Transient)
            problems = [f"{subject} sync: {problem}" for problem in problems]
            if problems and is_asked_for:
                return problems
            notices.tell(problems)
            if not may_pass:
                due = began + interval
            return []

        return {when_due: min(interval, RETRY_SECONDS)}

    chores: dict[Chore, float] = {}
    if settings.enabled and settings.syncs_configs:
        chores |= every(
            "config", _configs, settings.configs_interval, settings.asks_for_config_sync
        )
    if settings.enabled and settings.syncs_acls:
        chores |= every("ACL", _acls, settings.acls_interval, settings.asks_for_acl_sync)
    return chores


async def _configs(copies: Copies, found: Survey, writer: Cluster) -> list[str]:
    full = writer.prefix.full
    return await copies.sync_configs(
        {name: copy for name, copy in _followed(copies, found) if full(copy) in found.targets}
    )


async def _acls(copies: Copies, found: Survey, writer: Cluster) -> list[str]:
    return await sync_acls(copies.source, copies.target, writer, dict(_followed(copies, found)))


def _followed(copies: Copies, found: Survey) -> list[tuple[str, str]]:
    """Rights to sync the chosen topics need not cover heartbeats that merely come along."""
    settings = copies.settings
    return [pair for pair in found.copies.items() if not settings.is_unasked(pair[0])]
