"""Following the rotation of the secrets that the worker's own settings take from providers."""

import asyncio
import logging
import math
import time

from tailrace.app.credentials import renew_password
from tailrace.config.clients import worker_client
from tailrace.config.environment import parse_worker
from tailrace.config.providers import changed_references
from tailrace.config.watching import LOOK_SECONDS, RECHECK_SECONDS, Watcher, safe_cause
from tailrace.config.worker import WorkerSettings
from tailrace.core.plugins import on_plugin_thread
from tailrace.tables.cluster import Cluster

log = logging.getLogger(__name__)


async def follow_own_secrets(cluster: Cluster) -> None:
    """For ever, if the worker has any."""
    settings = cluster.settings
    if not (origin := settings.origin):
        return
    watcher, provided, checked = Watcher(settings), origin.provided, None
    recheck_at = math.inf
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        await watcher.look(origin.sources)
        state = watcher.at_rest_since(origin.sources)
        if state is None or (state == checked and time.monotonic() < recheck_at):
            continue
        is_news, checked, recheck_at = state != checked, state, math.inf
        try:
            newer, _ = await on_plugin_thread(parse_worker, origin.written)
            assert newer.origin
            changed = changed_references(provided, newer.origin.provided)
        except Exception as error:
            if is_news:
                log.warning("The worker keeps its old settings: %s", safe_cause(error))
            recheck_at = time.monotonic() + RECHECK_SECONDS
            continue
        await watcher.look(origin.sources)
        if changed and state == watcher.at_rest_since(origin.sources):
            provided, written = newer.origin.provided, origin.written.items()
            keys = [name for name, text in written if any(each in text for each in changed)]
            _adopt(cluster, newer, keys)


def _adopt(cluster: Cluster, newer: WorkerSettings, keys: list[str]) -> None:
    cluster.settings.adopt_secrets(newer)
    client = worker_client(cluster.settings)
    cluster.topics.use(client)
    renew_password(cluster.app, client)
    for name in keys:
        if WorkerSettings.follows_rotation(name):
            log.info("Worker setting %s has a new value", name)
        else:
            log.warning("Worker setting %s has a new value, which needs a restart", name)
