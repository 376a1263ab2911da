"""Trying a mirror's two clusters."""

import re

from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.survey import Survey, survey
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.concurrency import together
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.probe import CLIENT_ID, KafkaProbe, fail_for, some
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape, missing_rights

COMPACTED = Shape(1, 0, log.COMPACTED)


async def probe(settings: MirrorSettings, worker: WorkerSettings, checks: Checklist) -> None:
    link = MirrorLink(settings, worker)
    with Cluster(link.source, CLIENT_ID) as read, Cluster(link.home, CLIENT_ID) as written:
        source, target = KafkaProbe(read, checks, "source"), KafkaProbe(written, checks, "target")
        reached = []

        async def reach(side: KafkaProbe) -> None:
            reached.append(await side.reach())

        await together(reach(source), reach(target))
        if not all(reached):
            checks.skip("topics", "both clusters must be reached first")
            return
        await target.group(link.group)
        first_id = f"{link.transactional_prefix}0"
        await target.transactions(first_id, required=link.transactions_required)
        await target.own_topic("positions topic", POSITIONS_TOPIC, COMPACTED, "Read", "Write")
        await target.own_topic("offset map", offset_map.TOPIC, COMPACTED, "Write")
        found = await _choose(settings, link, read, written, checks)
        if not found.copies:
            return
        await source.topics("read rights", found.copies, "Read")
        await target.topics("write rights", list(found.copies.values()), "Read", "Write")
        new = {
            name: len(found.sources[name].leaders)
            for name, copy in found.copies.items()
            if written.prefix.full(copy) not in found.targets
        }
        if new:
            tried = f"have the target validate the creation of {some(map(link.home_topic, new))}"
            with checks.trying("target create rights", tried) as check, link.open_copies() as own:
                failures = await own.create(new, dry_run=True)
                fail_for(check, failures.values(), "check replication.factor, or create the copies")


async def _choose(
    settings: MirrorSettings, link: MirrorLink, source: Cluster, target: Cluster, checks: Checklist
) -> Survey:
    found = Survey({}, {})
    with checks.trying("source topics", "list the topics to copy") as check:
        found = await survey(settings, link.selects, source, target)
        # A dot in a name matches any character, so it may have meant another topic.
        absent = [n for n in settings.listed if not any(map(re.compile(n).fullmatch, found.sources))]
        hidden = await missing_rights(source, absent)
        failures = [hidden.get(n) or LookupError(f"topic {n} does not exist") for n in absent]
        failures += [
            LookupError(f"topic {name} would be held back: {reason}")
            for name, reason in found.refused.items()
            if not settings.is_unasked(name)
        ]
        if not found.copies:
            check.end("warning", "no topic would be copied yet", "check topics and topics.exclude")
        fail_for(check, failures, "check topics, or create what is missing")
    return found
