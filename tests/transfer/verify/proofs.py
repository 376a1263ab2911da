"""A transfer that runs on `FakeKafka`, and is verified from a real broker with the same records."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tailrace.testing import FakeKafka
from tests.support import kafka as client
from tests.support.verify import verified
from tests.support.waiting import eventually
from tests.transfer.runs import Run

PARTITIONS = 2


class Proof(Run):
    def __init__(self, target, broker):
        super().__init__(target)
        self.bootstrap = broker.bootstrap
        self._copied = {}
        client.create_topic(self.bootstrap, self.topic, PARTITIONS)

    def intruder(self):
        """Another transfer into the same tables."""
        other = Run(self.target)
        other.kafka, config = FakeKafka(), other.config
        other.config = lambda keys: config(keys) | {"name": f"other_{self.topic}"}
        return other

    async def verify(self, keys, claims=None, **options):
        """`claims` are the group's offsets by partition, if not those that the transfer reached."""
        self.copy()
        claims = claims or {tp.partition: at.offset for tp, at in self.kafka.positions.items()}
        offsets = [TopicPartition(self.topic, *claim) for claim in claims.items()]
        group = ConsumerGroupTopicPartitions(f"connect-{self.topic}", offsets)
        admin = client.admin(self.bootstrap)

        def committed():
            [answer] = admin.alter_consumer_group_offsets([group]).values()
            assert not any(each.error for each in answer.result(client.TIMEOUT).topic_partitions)

        eventually(committed)
        return await verified(self.config(keys), self.bootstrap, **options)

    def copy(self):
        for tp, log in self.kafka.logs.items():
            if new := log[self._copied.get(tp, 0) :]:
                records = [
                    {"key": r.key, "value": r.value, "timestamp": r.timestamp, "headers": r.headers}
                    for r in new
                ]
                client.produce(self.bootstrap, self.topic, records, tp.partition)
            self._copied[tp] = len(log)


def assert_clean(report, **accounted):
    assert (report["findings"], report["unchecked"], report["verdict"]) == ([], [], "ok"), report
    assert report["accounted"] == accounted, report
    assert report["totals"]["matched"] == report["totals"]["records"] - sum(accounted.values()) > 0
