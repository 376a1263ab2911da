"""One topic, its mirror and its consumer groups, between real brokers."""

import struct
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, TopicPartition

from tailrace.agents.mirror.checkpoints import Checkpointer
from tailrace.agents.mirror.link import MirrorLink
from tailrace.service import failover, flows
from tailrace.wire.cluster import Cluster
from tests.support import kafka as client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

PACKAGE = "org.apache.kafka.connect.mirror"


class Flow:
    def __init__(self, source, target, name):
        self.source, self.target, self.topic = source.bootstrap, target.bootstrap, name
        self.copy = f"{name}.{name}"
        self.checkpoints = f"{name}.checkpoints.internal"
        client.create_topic(self.source, name)

    def config(self, kind, settings=()):
        return {
            "name": f"{self.topic}-{kind}",
            "connector.class": f"{PACKAGE}.Mirror{kind}Connector",
            "source.cluster.alias": self.topic,
            "source.cluster.bootstrap.servers": self.source,
            "target.cluster.bootstrap.servers": self.target,
            "topics": self.topic,
            "groups": f"{self.topic}.*",
            "replication.factor": "1",
            "sync.topic.configs.enabled": "false",
            "heartbeats.replication.enabled": "false",
            "tailrace.commit.interval.ms": "20",
            "refresh.groups.interval.seconds": "0",
            "emit.checkpoints.interval.seconds": "0.1",
            "sync.group.offsets.interval.seconds": "0.1",
            "sync.group.offsets.enabled": "true",
            **dict(settings),
        }

    def task(self, kind, settings=(), **arguments):
        return RunningTask(self.target, self.config(kind, settings), **arguments)

    def checkpointer(self, stack, settings=()):
        plan = self.task("Checkpoint", settings).plan
        return Checkpointer(plan.settings, plan.worker, stack)

    async def fail_over(self, settings=(), has_checkpoints=True, **request):
        plan = self.task("Checkpoint", settings).plan
        flow = flows.Flow(self.topic, plan.worker, plan.settings, has_checkpoints)
        return await failover.move_groups(flow, failover.Request(**request))

    def cluster(self):
        plan = self.task("Source").plan
        return Cluster(MirrorLink(plan.settings, plan.worker).home, "test", lenient=True)

    @property
    def mirror_group(self):
        return self.task("Source").plan.settings.group

    def produce(self, numbers, keys=None, **arguments):
        records = [{"key": b"%d" % (keys or int)(n), "value": b"%d" % n} for n in numbers]
        client.produce(self.source, self.topic, records, **arguments)

    def await_copy(self, number):
        eventually(lambda: number in self.numbers(self.target, self.copy).values(), interval=0.02)

    def mirror(self, *commits, settings=()):
        """The first records are there before it starts, and so are copied in one commit."""
        self.produce(commits[0])
        with self.task("Source", settings):
            self.await_copy(commits[0][-1])
            for numbers in commits[1:]:
                self.produce(numbers)
                self.await_copy(numbers[-1])

    def numbers(self, bootstrap, topic):
        return {m.offset(): int(m.value()) for m in client.read_to_end(bootstrap, topic)}

    def consumer(self, bootstrap, group=""):
        config = {"group.id": self.topic + group, "enable.auto.commit": False}
        return closing(Consumer(client.client_config(bootstrap) | config))

    def commit(self, offset, group="", metadata="", on_target=False):
        bootstrap, topic = (self.target, self.copy) if on_target else (self.source, self.topic)
        with self.consumer(bootstrap, group) as consumer:
            at = TopicPartition(topic, 0, offset, metadata)
            consumer.commit(offsets=[at], asynchronous=False)

    def synced(self, group=""):
        with self.consumer(self.target, group) as consumer:
            return consumer.committed([TopicPartition(self.copy, 0)], 30)[0].offset

    @contextmanager
    def member(self, group="", on_target=False):
        bootstrap, topic = (self.target, self.copy) if on_target else (self.source, self.topic)
        with self.consumer(bootstrap, group) as member:
            member.subscribe([topic])

            def has_joined():
                member.poll(0.05)
                return bool(member.assignment())

            eventually(has_joined, interval=0)
            yield member

    def offset_of(self, number, on_target=False):
        found = self.numbers(
            *((self.target, self.copy) if on_target else (self.source, self.topic))
        )
        return max(at for at, each in found.items() if each == number)

    def emitted(self):
        messages = client.read_to_end(self.target, self.checkpoints)
        return [struct.unpack_from(">hqq", message.value())[1:] for message in messages]


def rows(reply):
    return [row for group in reply["groups"] for row in group["partitions"]]
