"""Which topics a mirror copies, and the clients and the group that it copies them with."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager

from tailrace.agents.link import Discovered, Link, Opening, Screen
from tailrace.agents.mirror import loops
from tailrace.agents.mirror.start import first_positions
from tailrace.config.clients import Client, connector_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topics import Preparer
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.prefix import Prefix
from tailrace.wire.topics import ensure_own_topic

# What a transaction may take beyond its interval and a session, for its last writes and commit.
COMMIT_ALLOWANCE_MS = 5000


class MirrorLink(Link):
    holds_partitions = True

    def __init__(self, settings: MirrorSettings, worker: WorkerSettings) -> None:
        self._settings = settings
        self._worker = worker
        self.approvals = frozenset(settings.resolved)
        self._uses_creation_rules = worker.topic_creation
        self.source = connector_client("consumer", settings, worker)
        self.home = connector_client("producer", settings, worker)
        self.source_admin = _admin("source.admin", self.source, settings, worker)
        self.home_admin = _admin("admin", self.home, settings, worker)
        self._source_prefix = Prefix(self.source.prefix)
        self.session_timeout_ms = worker.task_session_timeout_ms
        self.heartbeat_interval_ms = worker.task_heartbeat_interval_ms
        self.group = settings.group
        # Mirrors of one name from two sources must not share out each other's partitions.
        self.strategy = f"tailrace-{settings.source_alias}"
        self.offset_reset = settings.offset_reset
        refreshes = settings.refresh_enabled and settings.refresh_interval >= 0
        self.refresh_interval = max(0.1, settings.refresh_interval) if refreshes else math.inf
        self.transactional_prefix = f"{worker.group}-{settings.name}-"
        self.transactions_required = settings.exactly_once == "required"
        self.transaction_timeout_ms = settings.transaction_timeout_ms or (
            worker.task_session_timeout_ms + settings.commit_interval_ms + COMMIT_ALLOWANCE_MS
        )

    def selects(self, topic: str) -> bool:
        return self._settings.wants(topic) and not self._why_skipped(topic)

    def _why_skipped(self, topic: str) -> str | None:
        """A rule holds a topic back whether or not it spells the cluster's prefix out."""
        spellings = (self._source_prefix.short(topic), self._source_prefix.full(topic))
        return next(filter(None, map(self._settings.why_skipped, spellings)), None)

    def home_topic(self, topic: str) -> str:
        return self._settings.target_topic(topic)

    async def first_positions(
        self, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
    ) -> Mapping[TopicPartition, Position | Held]:
        return await first_positions(self._settings, self._worker, source, home, partitions)

    def open_screen(self, opening: Opening) -> AbstractAsyncContextManager[Screen | None]:
        return loops.open_screen(self._settings, opening)

    async def discover(self, source: Cluster, home: Cluster) -> Discovered:
        settings, found = self._settings, Discovered()
        await ensure_own_topic(home, offset_map.TOPIC, log.COMPACTED)
        topics = await source.find(settings.topics)
        if source.id == home.id and settings.keeps_names:
            raise Fatal("source and target are one cluster: topics would be copied into themselves")
        for name in (pattern.pattern for pattern in settings.topics):
            if re.fullmatch(r"[\w.-]+", name) and not any(re.fullmatch(name, t) for t in topics):
                found.problems.append(f"topic {name} does not exist yet")
            elif name in topics and (reason := self._why_skipped(name)):
                found.problems.append(f"topic {name} is not copied: {reason}")
        names = [name for name in topics if self.selects(name)]
        if source.id == home.id:
            names = [name for name in names if not _is_copy(home, settings.target_topic(""), name)]
        existing = {home.prefix.full(name): topic for name, topic in (await home.refresh()).items()}
        client_id = f"connector-adminclient-{settings.name}"
        with (
            Cluster(self.source_admin, client_id) as source_admin,
            Cluster(self.home_admin, client_id) as home_admin,
        ):
            preparer = Preparer(settings, self._uses_creation_rules, source_admin, home_admin)
            for name in names:
                partitions = len(topics[name].leaders)
                copy = existing.get(home.prefix.full(self.home_topic(name)))
                try:
                    await preparer.prepare(name, partitions, copy)
                except TailraceError as error:
                    found.problems.append(f"topic {name} is held back: {error}")
                    if copy:
                        found.topics[name] = len(copy.leaders)
                else:
                    found.topics[name] = partitions
        return found


def _is_copy(cluster: Cluster, start: str, name: str) -> bool:
    return cluster.prefix.full(name).startswith(cluster.prefix.full(start))


def _admin(name: str, data: Client, settings: MirrorSettings, worker: WorkerSettings) -> Client:
    """Topics are managed where the records are, so an admin for other brokers is not used."""
    admin = connector_client(name, settings, worker)
    return admin if set(admin.bootstrap) & set(data.bootstrap) else data
