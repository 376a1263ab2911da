"""The topics behind the tables: creating them, checking them, and asking where they end."""

from collections.abc import Mapping, Sequence

from tailrace.config.clients import Client
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.wire.admin import Edge, ensure_own_topic, list_offsets, topic_configs
from tailrace.wire.cluster import Cluster

HOUR_MS = str(3_600_000)
COMPACTED = {"cleanup.policy": "compact", "segment.ms": HOUR_MS}
SHORT_LIVED = {"cleanup.policy": "delete", "segment.ms": HOUR_MS, "retention.ms": HOUR_MS}


class Topics:
    """Its calls raise `Transient` while Kafka is away."""

    def __init__(self, bootstrap: Sequence[str], configs: Mapping[str, dict[str, str]]) -> None:
        self._kafka = Cluster(Client(tuple(bootstrap)), "tailrace")
        self._configs = configs

    @property
    def cluster_id(self) -> str | None:
        return self._kafka.id

    async def ensure(self) -> None:
        """Create what is missing. A topic that someone else made must not let specs expire."""
        for name, configs in self._configs.items():
            await ensure_own_topic(self._kafka, name, configs)
            if configs is COMPACTED:
                policy = (await topic_configs(self._kafka, name, defaults=True))["cleanup.policy"]
                if policy != "compact":
                    raise Fatal(f"the topic {name} needs cleanup.policy=compact, and has {policy}")

    async def end(self, topic: str) -> int:
        partition = TopicPartition(topic, 0)
        return (await list_offsets(self._kafka, [partition], Edge.END))[partition]
