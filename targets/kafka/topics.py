"""Making target topics ready for their source."""

from dataclasses import dataclass

from tailrace.config.creation import NewTopic
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.cluster import Cluster, Topic
from tailrace.wire.topics import create_topic, grow_topic, topic_configs


@dataclass(frozen=True)
class Preparer:
    settings: MirrorSettings
    uses_creation_rules: bool
    source: Cluster
    target: Cluster

    async def prepare(self, name: str, partitions: int, existing: Topic | None) -> None:
        """Create or grow the copy of source topic `name`. It is never shrunk or deleted."""
        copy = self.settings.target_topic(name)
        if existing is None:
            await self._create(name, copy, partitions)
        elif len(existing.leaders) < partitions:
            await grow_topic(self.target, copy, partitions)

    async def _create(self, name: str, copy: str, partitions: int) -> None:
        settings = self.settings
        rule = settings.new_topic(copy) if self.uses_creation_rules else NewTopic()
        # With its configs from the start: a compacted topic's records must not meet retention.
        configs = await topic_configs(self.source, name, defaults=False)
        configs = {key: value for key, value in configs.items() if settings.copies_config(key)}
        await create_topic(
            self.target,
            copy,
            max(partitions, rule.partitions or 0),
            rule.replicas or settings.replication_factor,
            {**configs, **rule.configs},
        )
