"""A mirror's work on topics, one step at a time, with no task around it."""

import asyncio
from contextlib import ExitStack

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tailrace.agents.mirror import upkeep
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.positions import TopicPartition
from tailrace.wire.cluster import Cluster
from tests.support import kafka
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


class Mirror:
    def __init__(self, name, source, target, keys):
        self.target = target
        self.config = {
            "name": name,
            "connector.class": "mirror",
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": source,
            "topics": f".*{name}.*",
            "replication.factor": "1",
            **keys,
        }
        self._worker = WorkerSettings.parse({"bootstrap.servers": target})[0]
        self._settings = make_plan(self.config, self._worker).settings
        self._link = MirrorLink(self._settings, self._worker)
        self.chores = upkeep.schedule(self._settings, self._worker, ExitStack())

    def discover(self):
        async def look():
            link = self._link
            with Cluster(link.source, "test") as source, Cluster(link.home, "test") as home:
                found = await link.discover(source, home)
                lasts = [TopicPartition(name, count - 1) for name, count in found.topics.items()]
                await home.await_partitions(map(link.at_home, lasts), home.knows)
                return found

        return asyncio.run(look())

    def sync(self):
        """What the syncs that are due would show in status."""
        return [problem for chore in self.chores for problem in asyncio.run(chore())]

    def task(self):
        return RunningTask(self.target, self.config)


def own_configs(bootstrap, topic):
    resource = ConfigResource("topic", topic)
    entries = kafka.admin(bootstrap).describe_configs([resource])[resource].result(kafka.TIMEOUT)
    return {name: entry.value for name, entry in entries.items() if entry.source == 1}


def set_configs(bootstrap, topic, configs):
    """None takes a value away."""
    operations = (AlterConfigOpType.SET, AlterConfigOpType.DELETE)
    entries = [
        ConfigEntry(name, value, incremental_operation=operations[value is None])
        for name, value in configs.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    kafka.admin(bootstrap).incremental_alter_configs([resource])[resource].result(kafka.TIMEOUT)
    eventually(
        lambda: configs == {name: own_configs(bootstrap, topic).get(name) for name in configs}
    )
