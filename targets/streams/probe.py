"""Trying a transfer's target cluster, with requests that change nothing."""

from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.targets.kafka.probe import CLIENT_ID, COMPACTED, KafkaProbe
from tailrace.targets.streams.outlet import MARKS_TOPIC
from tailrace.targets.streams.settings import StreamSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape


async def probe_cluster(
    settings: StreamSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    with Cluster(settings.target_client(worker), CLIENT_ID) as cluster:
        target = KafkaProbe(cluster, checks, "target")
        if not await target.reach():
            return
        sources = settings.topics if settings.copies and not settings.transforms else ()
        topics = [settings.topic] if settings.topic else map(settings.copied_table, sources)
        for topic in dict.fromkeys(map(settings.topic_for, topics)):
            await target.own_topic("topic", topic, Shape(settings.partitions, 0, {}), "Write")
        await target.own_topic("marks topic", MARKS_TOPIC, COMPACTED, "Read", "Write")
        required = settings.exactly_once == "required"
        await target.transactions(settings.transactional_prefix, required)
