"""The topics that records go to: making them, and packing records for their partitions."""

import random
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tailrace.config.clients import Client, connector_client
from tailrace.config.creation import NewTopic
from tailrace.config.worker import WorkerSettings
from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.publish.blocks import Failed
from tailrace.formats.publish.encoder import Encoded
from tailrace.targets.publish.settings import SourceSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.packing import pack
from tailrace.wire.partitioning import partitions_of
from tailrace.wire.topics import create_topic, topic_traits

#: So many records with no key go to one partition, before the next takes its turn.
STICKY_RECORDS = 4096
#: How soon added partitions and a changed size limit are noticed.
METADATA_SECONDS = 30.0

Batches = list[tuple[TopicPartition, Outgoing]]


class _Topic(NamedTuple):
    partitions: int
    size_limit: int
    seen_at: float


def producer_client(settings: SourceSettings, worker: WorkerSettings) -> Client:
    return connector_client("producer", settings, worker)


def _share(records: Records, rows: Rows) -> Records:
    """Records with no key go by stretches, which need no copy."""
    if rows[-1] - rows[0] >= len(rows):
        return records.take(rows)
    return records.between(int(records.offsets[rows[0]]), int(records.offsets[rows[-1]]) + 1)


class Destination:
    def __init__(self, cluster: Cluster, settings: SourceSettings, worker: WorkerSettings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._worker = worker
        self._topics: Mapping[str, _Topic] = {}
        self._counted = random.randrange(1 << 16) * STICKY_RECORDS

    async def prepare(self, names: Iterable[str]) -> None:
        cluster, now = self._cluster, time.monotonic()
        for name in set(names):
            if name in self._topics and now - self._topics[name].seen_at < METADATA_SECONDS:
                continue
            if name not in await cluster.refresh([name]):
                await self._create(name)
                await cluster.await_leaders([TopicPartition(name, 0)])
            size_limit = (await topic_traits(cluster, name)).max_batch_size
            topic = _Topic(len(cluster.topics[name].leaders), size_limit, now)
            self._topics = {**self._topics, name: topic}

    def pack(self, pieces: Iterable[Encoded]) -> tuple[Batches, list[Failed]]:
        """Their topics must be prepared. It runs off the loop."""
        batches: Batches = []
        failures: list[Failed] = []
        codec = Codec[self._settings.compression.upper()]
        for records, chosen in pieces:
            name = records.origin.topic
            count, size_limit, _ = self._topics[name]
            partitions = partitions_of(records.key, count)
            if records.key.null_count:
                self._counted = (first := self._counted) + len(records)
                turns = np.arange(first, first + len(records)) // STICKY_RECORDS % count
                partitions = np.where(partitions < 0, turns, partitions)
            if chosen is not None:
                partitions = np.where(chosen < 0, partitions, chosen)
                for row in np.flatnonzero(chosen >= count).tolist():
                    reason = f"topic {name} has no partition {chosen[row]}"
                    failures.append(Failed(int(records.offsets[row]), reason))
            # Narrow numbers are sorted by radix.
            narrow = np.minimum(partitions, count).astype(np.min_scalar_type(count))
            order = np.argsort(narrow, kind="stable")
            edges = np.searchsorted(narrow[order], np.arange(count + 1))
            for partition in np.flatnonzero(np.diff(edges)).tolist():
                rows = order[edges[partition] : edges[partition + 1]]
                tp = TopicPartition(name, partition)
                for batch in pack(_share(records, rows), codec, size_limit):
                    if batch.size <= size_limit:
                        batches.append((tp, batch))
                    else:
                        limit = f"topic {name} has max.message.bytes={size_limit}"
                        reason = f"it takes {batch.size} bytes, and {limit}"
                        failures.append(Failed(int(batch.offsets[0]), reason))
        return batches, failures

    async def _create(self, name: str) -> None:
        settings, worker = self._settings, self._worker
        if not settings.creates_topics():
            hint = "create it, or set topic.creation.default.partitions"
            raise Fatal(f"topic {name} does not exist: {hint}")
        new = settings.new_topic(name) if worker.topic_creation else NewTopic()
        shape = new.partitions or -1, new.replicas or -1, new.configs
        # Records that go to another cluster must not have their topic made on the worker's.
        admin = connector_client("admin", settings, worker)
        if not settings.admin_overrides and admin.bootstrap != self._cluster.client.bootstrap:
            admin = self._cluster.client
        with Cluster(admin, f"connector-adminclient-{settings.name}") as creator:
            await create_topic(creator, name, *shape)
