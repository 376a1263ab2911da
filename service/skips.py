"""Seeing to it that a record which is about to be skipped can be kept."""

import asyncio

from tailrace.agents.plan import Plan
from tailrace.core.checklist import Checklist
from tailrace.service.connectors import Conflict
from tailrace.service.probes import CLIENT_ID, probe_side_topic
from tailrace.targets.kafka.probe import KafkaProbe
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape


async def require_letter_rights(plan: Plan) -> None:
    """An approval that the tasks cannot follow would fail them, even once the record is mended."""
    settings, checks = plan.settings, Checklist()
    topic = settings.letter_topic
    if not plan.pipeline:
        instead = "`tailrace resolve` goes on without it"
        link = await asyncio.to_thread(plan.connector.link, settings, plan.worker)
        with Cluster(link.home, CLIENT_ID) as target:
            shape = Shape(topic.partitions, 0, {})
            await KafkaProbe(target, checks).own_topic("topic", topic.name, shape, "Read", "Write")
    elif not settings.dead_letter_topic:
        instead = f"Or set {topic.key} to a topic that the connector may use"
        await probe_side_topic(settings, plan.worker, "letters", topic, checks)
    for check in checks:
        if check.result == "failed":
            raise Conflict(
                f"Nothing was skipped, since the record could not be kept: {check.cause}."
                f" To fix:\n{check.fix}\n{instead}"
            )
