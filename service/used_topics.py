"""The topics that a connector has used. As in Kafka Connect, an unknown one has used none."""

from contextlib import suppress

from tailrace.service.connectors import Connectors, Forbidden, NotFound
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster


def used_topics(cluster: Cluster, name: str) -> Json:
    _require_tracking(cluster)
    return {name: {"topics": sorted(cluster.statuses.notices.topics_of(cluster.specs[name]))}}


async def reset_topics(cluster: Cluster, connectors: Connectors, name: str) -> None:
    _require_tracking(cluster)
    if not cluster.settings.resets_topics:
        raise Forbidden("Resetting topics is disabled by topic.tracking.allow.reset")
    with suppress(NotFound):
        await connectors.forget_topics(name)


def _require_tracking(cluster: Cluster) -> None:
    if not cluster.settings.tracks_topics:
        raise Forbidden("Topic tracking is disabled by topic.tracking.enable")
