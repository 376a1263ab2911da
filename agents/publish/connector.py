"""The connectors `publish` and FileStreamSource."""

import asyncio

from tailrace.agents.job import Connector
from tailrace.agents.publish.follow import follow
from tailrace.agents.publish.marks import FILES_TOPIC
from tailrace.agents.publish.sending import TRANSACTIONAL_PREFIX
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.errors import Fatal
from tailrace.targets.kafka.probe import CLIENT_ID, COMPACTED, KafkaProbe
from tailrace.targets.publish.destination import producer_client
from tailrace.targets.publish.file_stream import FileStreamSettings
from tailrace.targets.publish.files import Files
from tailrace.targets.publish.settings import PublishSettings, SourceSettings
from tailrace.wire.cluster import Cluster


async def probe(settings: SourceSettings, worker: WorkerSettings, checks: Checklist) -> None:
    if settings.file:
        with checks.trying("file", f"open {settings.file}") as check:
            if file := await asyncio.to_thread(Files(settings.file, worker).open):
                file.close()
            else:
                check.end("warning", "this worker has no such file yet", "check file")
    with Cluster(producer_client(settings, worker), CLIENT_ID) as cluster:
        kafka = KafkaProbe(cluster, checks)
        if not await kafka.reach():
            return
        await kafka.topics("write rights", [settings.topic], "Write")
        fix = "create it, or set topic.creation.default.partitions"
        with checks.trying("topic", f"look for {settings.topic}", fix):
            if not (settings.creates_topics() or await cluster.refresh([settings.topic])):
                raise Fatal(f"topic {settings.topic} does not exist")
        if settings.file:
            await kafka.own_topic("offsets topic", FILES_TOPIC, COMPACTED, "Read", "Write")
        if settings.file or getattr(settings, "transactions", True):
            await kafka.transactions(TRANSACTIONAL_PREFIX, required=True)


PUBLISH = Connector(PublishSettings, kind="source", feed=follow, probe=probe)
FILE_STREAM = Connector(FileStreamSettings, kind="source", feed=follow, probe=probe)
