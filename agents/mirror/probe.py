"""Trying the two clusters of a mirror, and of its checkpoints and heartbeats."""

import asyncio
from collections.abc import Mapping

from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.survey import Survey, survey
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.failover_settings import CheckpointSettings, HeartbeatSettings
from tailrace.targets.kafka.probe import CLIENT_ID, COMPACTED, KafkaProbe, fail_for, some
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topic_settings import HEARTBEATS
from tailrace.wire.cluster import Cluster


async def probe(settings: MirrorSettings, worker: WorkerSettings, checks: Checklist) -> None:
    link = MirrorLink(settings, worker)
    with Cluster(link.source, CLIENT_ID) as read, Cluster(link.home, CLIENT_ID) as written:
        source, target = KafkaProbe(read, checks, "source"), KafkaProbe(written, checks, "target")
        has_source, has_target = await asyncio.gather(source.reach(), target.reach())
        if has_target:
            await target.group(link.group)
            await target.transactions(link.transactional_prefix or "", link.transactions_required)
            await target.own_topic("positions topic", POSITIONS_TOPIC, COMPACTED, "Read", "Write")
            await target.own_topic("offset map", offset_map.TOPIC, COMPACTED, "Write")
        if not (has_source and has_target):
            checks.skip("topics", "both clusters must be reached first")
            return
        found = await _choose(settings, link, read, written, checks)
        if found.copies:
            await source.topics("read rights", found.copies, "Read")
            await target.topics("write rights", list(found.copies.values()), "Read", "Write")
        new = {
            name: len(found.sources[name].leaders)
            for name, copy in found.copies.items()
            if written.prefix.full(copy) not in found.targets
        }
        if new:
            await _try_creating(link, new, checks)


async def probe_checkpoints(
    settings: CheckpointSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    link = MirrorLink(settings, worker)
    with (
        Cluster(link.source_admin, CLIENT_ID) as read,
        Cluster(link.home, CLIENT_ID) as written,
        Cluster(link.home_admin, CLIENT_ID) as admin,
    ):
        source, target = KafkaProbe(read, checks, "source"), KafkaProbe(written, checks, "target")
        _, has_target = await asyncio.gather(source.reach(), target.reach())
        if has_target:
            await target.topics("mirror's topics", [POSITIONS_TOPIC, offset_map.TOPIC], "Read")
            topic, needed = settings.checkpoints_topic, ("Read", "Write")
            shape = COMPACTED._replace(replicas=settings.replicas or 0)
            await target.own_topic("checkpoints topic", topic, shape, *needed, admin=admin)
    checks.skip("groups", "a group that the client may not describe is not seen")


async def probe_heartbeats(
    settings: HeartbeatSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    link, shape = MirrorLink(settings, worker), COMPACTED._replace(replicas=settings.replicas or 0)
    with Cluster(link.home, CLIENT_ID) as written, Cluster(link.home_admin, CLIENT_ID) as admin:
        target = KafkaProbe(written, checks, "target")
        if await target.reach():
            await target.own_topic("heartbeats topic", HEARTBEATS, shape, "Write", admin=admin)


async def _choose(
    settings: MirrorSettings, link: MirrorLink, source: Cluster, target: Cluster, checks: Checklist
) -> Survey:
    found = Survey({}, {})
    with checks.trying("source topics", "list the topics to copy") as check:
        found = await survey(settings, link.selects, source, target)
        problems = await link.left_out(found, source, target)
        problems += [
            f"topic {name} would be held back: {reason}"
            for name, reason in found.refused.items()
            if not settings.is_unasked(name)
        ]
        if not found.copies:
            check.end("warning", "no topic would be copied yet", "check topics, and the rights")
        fail_for(check, problems, "check topics and topics.exclude, or create what is missing")
    return found


async def _try_creating(link: MirrorLink, new: Mapping[str, int], checks: Checklist) -> None:
    tried = f"have the target validate the creation of {some(map(link.home_topic, new))}"
    with checks.trying("target create rights", tried) as check, link.open_copies() as copies:
        failures = await copies.create(new, dry_run=True)
        fail_for(check, failures.values(), "check replication.factor, or create the copies")
