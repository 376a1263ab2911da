"""Making target topics ready for their source."""

from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.admin import create_topic, grow_topic, topic_configs
from tailrace.wire.cluster import Cluster, Topic


async def prepare_topic(
    settings: MirrorSettings, source: Cluster, target: Cluster, name: str, existing: Topic | None
) -> None:
    """Create or grow the copy of source topic `name`. It is never shrunk or deleted."""
    partitions = len(source.topics[name].leaders)
    copy = settings.target_topic(name)
    if existing is None:
        # With its configs from the start: a compacted topic's records must not meet retention.
        configs = await topic_configs(source, name, defaults=False)
        configs = {key: value for key, value in configs.items() if settings.copies_config(key)}
        await create_topic(target, copy, partitions, settings.replication_factor, configs)
    elif len(existing.leaders) < partitions:
        await grow_topic(target, copy, partitions)
