"""One mirrored topic between real brokers."""

import random
import time

from tests.support import kafka as client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


class Flow:
    def __init__(self, source, target, topic):
        self.source, self.target, self.topic = source.bootstrap, target.bootstrap, topic
        self.copy = f"east.{topic}"

    def task(self, settings=(), **arguments):
        config = {
            "name": self.topic,
            "connector.class": "mirror",
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": self.source,
            "topics": self.topic,
            "replication.factor": "1",
            "refresh.topics.interval.seconds": "0.3",
            "tailrace.commit.interval.ms": "50",
            **dict(settings),
        }
        return RunningTask(self.target, config, **arguments)

    def create(self, partitions=1, config=None):
        client.create_topic(self.source, self.topic, partitions, config)

    def produce(self, records, **arguments):
        client.produce(self.source, self.topic, records, **arguments)

    def copied(self, isolation="read_committed"):
        return contents(client.read_to_end(self.target, self.copy, isolation))

    def values(self, isolation="read_committed"):
        return [record[2] for record in self.copied(isolation)]

    def await_copy(self, task):
        wanted = contents(client.read_to_end(self.source, self.topic))
        assert wanted
        eventually(lambda: task.error or len(self.copied()) >= len(wanted))
        assert task.error is None, repr(task.error)
        assert self.copied() == wanted


def contents(messages):
    return [(m.partition(), m.key(), m.value(), m.headers(), m.timestamp()[1]) for m in messages]


def varied(count, seed=0):
    rng, now = random.Random(seed), int(time.time() * 1000)
    return [
        {
            "key": rng.choice([None, b"", b"key-%d" % number]),
            "value": rng.choice([None, b"", rng.randbytes(rng.randrange(400)), b"text " * 40]),
            "headers": rng.choice([[], [("h", b"\x00\xff"), ("h", None), ("é", b"")]]),
            "timestamp": now - rng.randrange(10**6),
        }
        for number in range(count)
    ]
