"""The topics behind the tables: creating them, checking them, and asking where they end."""

import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace

from tailrace.config.clients import Client
from tailrace.config.creation import NewTopic
from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.bulletins import Bulletins
from tailrace.wire.cluster import Cluster
from tailrace.wire.log import Pairs, read_from
from tailrace.wire.rights import require_membership, require_read_and_write
from tailrace.wire.topics import ensure_own_topic, topic_configs

HOUR_MS = str(3_600_000)
COMPACTED = {"cleanup.policy": "compact", "segment.ms": HOUR_MS}
SHORT_LIVED = {"cleanup.policy": "delete", "segment.ms": HOUR_MS, "retention.ms": HOUR_MS}
#: Kafka is asked every few seconds, so after this long with no answer it counts as away.
SILENCE_SECONDS = 8.0


def with_defaults(topic: NewTopic, configs: Mapping[str, str]) -> NewTopic:
    return replace(topic, configs={**configs, **topic.configs})


class Topics:
    """Its calls raise `Transient` while Kafka is away."""

    def __init__(
        self,
        client: Client,
        group: str,
        topics: Mapping[str, NewTopic],
        pulses: tuple[str, NewTopic],
    ) -> None:
        """A worker can do without the topic of `pulses`."""
        self._kafka = Cluster(client, "tailrace")
        self._group = group
        self._topics = topics
        self._pulses = pulses
        self._pulse_kafka = Cluster(client, "tailrace-pulse")
        #: When Kafka last told where a topic ends.
        self.answered_at = time.time()
        self._asked_at: float | None = None
        self._fault: str | None = None

    @property
    def silence(self) -> str | None:
        """Why Kafka has not answered since, if it should have."""
        is_late = self._asked_at and time.monotonic() - self._asked_at > SILENCE_SECONDS
        return self._fault or (f"Kafka at {self._kafka.address} is silent" if is_late else None)

    @property
    def cluster_id(self) -> str | None:
        return self._kafka.id

    @property
    def brokers(self) -> int:
        """How many there were when Kafka was last asked."""
        return len(self._kafka.brokers) or 1

    def use(self, client: Client) -> None:
        """New connections are made with its credentials."""
        self._kafka.client = self._pulse_kafka.client = client

    async def ensure(self) -> None:
        """Create what is missing. A topic that someone else made must not let specs expire."""
        for name, topic in self._topics.items():
            await ensure_own_topic(self._kafka, name, topic.configs, topic.replicas)
            if topic.configs["cleanup.policy"] == "compact":
                policy = (await topic_configs(self._kafka, name))["cleanup.policy"]
                if policy != "compact":
                    raise Fatal(f"the topic {name} needs cleanup.policy=compact, and has {policy}")
        await require_read_and_write(self._kafka, self._topics)
        await require_membership(self._kafka, self._group)

    async def open_pulses(self) -> Bulletins:
        """Raises `Fatal` if the worker may not create or use their topic."""
        kafka, (name, topic) = self._pulse_kafka, self._pulses
        await ensure_own_topic(kafka, name, topic.configs, topic.replicas)
        await require_read_and_write(kafka, [name])
        return Bulletins(kafka, name)

    def read(self, topic: str, start: int) -> AsyncIterator[tuple[Pairs, int]]:
        return read_from(self._kafka, topic, start)

    async def end(self, topic: str) -> int:
        partition = TopicPartition(topic, 0)
        self._asked_at = self._asked_at or time.monotonic()
        try:
            ends = await list_offsets(self._kafka, [partition], Edge.END)
        except Transient as error:
            self._fault = str(error)
            raise
        self.answered_at, self._asked_at, self._fault = time.time(), None, None
        return ends[partition]
