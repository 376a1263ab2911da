"""Which topics a mirror copies, and the clients and the group that it copies them with."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import lru_cache

from tailrace.agents.checks import Checks, Ends
from tailrace.agents.link import Discovered, Link, Opening, Screen
from tailrace.agents.mirror import loops
from tailrace.agents.mirror.checks import CopyChecks
from tailrace.agents.mirror.notices import Notices
from tailrace.agents.mirror.start import first_positions
from tailrace.agents.mirror.survey import Survey, survey
from tailrace.config.clients import Client, connector_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import TailraceError
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topic_settings import LOOKS_INTERNAL
from tailrace.targets.kafka.topics import Copies
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.prefix import Prefix
from tailrace.wire.topics import Failures, ensure_own_topic, missing_rights

# What a transaction may take beyond its interval and a session, for its last writes and commit.
COMMIT_ALLOWANCE_MS = 5000
REMEMBERED_TOPICS = 100_000


class MirrorLink(Link):
    holds_partitions = True

    def __init__(self, settings: MirrorSettings, worker: WorkerSettings) -> None:
        self._settings = settings
        self._worker = worker
        self.approvals = frozenset(settings.resolved)
        self.lull_pause = settings.commit_pause_ms / 1000
        self._verdict = lru_cache(REMEMBERED_TOPICS)(self._judge)
        self._notices = Notices(settings.name)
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
        self.fills_copies_alone = not settings.transforms
        self.transactions_required = settings.exactly_once == "required"
        self.transaction_timeout_ms = settings.transaction_timeout_ms or (
            worker.task_session_timeout_ms + settings.commit_intervals_ms[1] + COMMIT_ALLOWANCE_MS
        )

    def selects(self, topic: str) -> bool:
        return self._verdict(topic) is None

    def _judge(self, topic: str) -> str | None:
        """None for a topic to copy, "" for one that is not wanted, or else why it is skipped.

        A rule holds a topic back whether or not it spells the cluster's prefix out.
        """
        if not self._settings.wants(topic):
            return ""
        spellings = (self._source_prefix.short(topic), self._source_prefix.full(topic))
        return next(filter(None, map(self._settings.why_skipped, spellings)), None)

    def home_topic(self, topic: str) -> str:
        return self._settings.target_topic(topic)

    def checks(self, ends: Ends) -> Checks:
        return CopyChecks(self, ends)

    async def first_positions(
        self, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
    ) -> Mapping[TopicPartition, Position | Held]:
        firsts = await first_positions(self._settings, self._worker, source, home, partitions)
        return {
            tp: first
            for tp, first in firsts.items()
            if not (isinstance(first, Held) and self._settings.is_shared(tp.topic))
        }

    def open_screen(self, opening: Opening) -> AbstractAsyncContextManager[Screen | None]:
        return loops.open_screen(self._settings, opening)

    @contextmanager
    def open_copies(self) -> Iterator[Copies]:
        """Its clients connect only if they are used."""
        client_id = f"connector-adminclient-{self._settings.name}"
        with (
            Cluster(self.source_admin, client_id) as source,
            Cluster(self.home_admin, client_id) as home,
        ):
            yield Copies(self._settings, self._worker.topic_creation, source, home)

    async def discover(self, source: Cluster, home: Cluster) -> Discovered:
        found = await survey(self._settings, self.selects, source, home)
        if home.prefix.full(offset_map.TOPIC) not in found.targets:
            await ensure_own_topic(home, offset_map.TOPIC, log.COMPACTED)
        ready, failures = await self._prepare(found, home)
        reasons = found.refused | {name: str(error) for name, error in failures.items()}
        unasked = {n: reasons.pop(n) for n in list(reasons) if self._settings.is_unasked(n)}
        self._notices.tell(_held_back(unasked))
        return Discovered(ready, _held_back(reasons) + await self.left_out(found, source, home))

    async def _prepare(self, found: Survey, home: Cluster) -> tuple[dict[str, int], Failures]:
        """Create and grow copies. Returns how many partitions of each topic can be copied."""
        wanted = {name: len(found.sources[name].leaders) for name in found.copies}
        present = {
            name: len(target.leaders)
            for name, copy in found.copies.items()
            if (target := found.targets.get(home.prefix.full(copy)))
        }
        # A listing also lacks the topics that the client may not describe.
        unseen = {copy: name for name, copy in found.copies.items() if name not in present}
        failures = {unseen[c]: why for c, why in (await missing_rights(home, unseen)).items()}
        new = {name: wanted[name] for name in unseen.values() if name not in failures}
        short = {name: wanted[name] for name in present if present[name] < wanted[name]}
        with self.open_copies() as copies:
            for change, counts in ((copies.create, new), (copies.grow, short)):
                try:
                    failures |= await change(counts) if counts else {}
                except TailraceError as error:
                    failures |= dict.fromkeys(counts, error)
        ready = {name: present.get(name) if name in failures else wanted[name] for name in wanted}
        return {name: count for name, count in ready.items() if count}, failures

    async def left_out(self, found: Survey, source: Cluster, home: Cluster) -> list[str]:
        """Topics that someone expects: those listed by name, and those that were copied before."""
        settings = self._settings
        absent = [name for name in settings.listed if name not in found.sources]
        # A dot in a name matches any character, so it may have meant another topic.
        absent = [
            name for name in absent if not any(map(re.compile(name).fullmatch, found.sources))
        ]
        hidden = await missing_rights(source, absent)
        problems = [str(hidden.get(name, f"topic {name} does not exist yet")) for name in absent]
        for name in found.sources:
            reason = self._verdict(name)
            if reason == LOOKS_INTERNAL:
                problem = f"topic {name} is not copied: {reason}"
                if home.prefix.full(self.home_topic(name)) in found.targets:
                    problems.append(f"{problem}; to leave it out, add it to topics.exclude")
                else:
                    self._notices.tell([problem])
            elif reason and name in settings.listed:
                problems.append(f"topic {name} is not copied: {reason}")
        return problems


def _held_back(reasons: Mapping[str, str]) -> list[str]:
    """One line for each reason, however many topics it concerns."""
    concerned = defaultdict(list)
    for name in sorted(reasons):
        concerned[reasons[name]].append(name)
    return [
        f"topic {first} and {len(more)} more are held back: {reason}"
        if more
        else f"topic {first} is held back: {reason}"
        for reason, (first, *more) in concerned.items()
    ]


def _admin(name: str, data: Client, settings: MirrorSettings, worker: WorkerSettings) -> Client:
    """Topics are managed where the records are, so an admin for other brokers is not used."""
    admin = connector_client(name, settings, worker)
    return admin if set(admin.bootstrap) & set(data.bootstrap) else data
