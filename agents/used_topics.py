"""Keeps the status table's record of the topics that each connector has used."""

import asyncio
import logging

from tailrace.core.errors import Transient
from tailrace.core.usage import ON_USE
from tailrace.tables.cluster import Cluster
from tailrace.tables.notices import Use
from tailrace.tables.specs import Spec

RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


def track_topics(cluster: Cluster, started: Spec, index: int) -> None:
    """Call it in a task's own asyncio task, with the spec that it runs."""
    notices, spec = cluster.statuses.notices, started

    def note(topic: str) -> None:
        nonlocal spec
        # A run that is draining must not add to a new connector of the same name.
        latest = cluster.specs[started.name]
        if latest.exists and latest.run_of(index) == started.run_of(index):
            spec = latest
        if spec.topics_era != latest.topics_era or topic in notices.topics_of(spec):
            return
        if (use := Use(spec.name, spec.topics_era, topic)) not in notices.new_uses:
            notices.new_uses.add(use)
            cluster.changes.notify()

    if cluster.settings.tracks_topics:
        ON_USE.set(note)


async def publish_topics(cluster: Cluster) -> None:
    """The first worker also clears away what was reset."""
    notices = cluster.statuses.notices
    while True:
        change = cluster.changes.upcoming()
        new = set(notices.new_uses)
        clears = cluster.me in cluster.workers[:1]
        outdated = notices.outdated_uses(cluster.specs.__getitem__) if clears else []
        try:
            await asyncio.gather(
                *(notices.store_use(use, keep=use in new) for use in (*new, *outdated))
            )
        except Transient as error:
            log.warning("The topics in use are out of date: %s", error)
            await asyncio.sleep(RETRY_SECONDS)
        else:
            notices.new_uses -= new
            await change.wait()
