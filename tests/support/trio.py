"""A cluster of three brokers, any one of which may be killed."""

from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import ElectionType, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tailrace.testing.sandbox import Kafka
from tests.support import kafka as client
from tests.support.waiting import eventually

PATIENCE = 120
GROUPS, TRANSACTIONS = "__consumer_offsets", "__transaction_state"

SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # So each partition's leader coordinates every group, or every transaction.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "auto.leader.rebalance.enable": False,
    "broker.session.timeout.ms": 3000,
    "replica.fetch.backoff.ms": 100,
}


def side_by_side(action, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(action, items))


def patiently(check):
    """`eventually`, for a check that asks brokers which may be changing roles."""

    def attempt():
        try:
            return check()
        except (KafkaException, TimeoutError) as error:
            raise AssertionError(error) from error

    return eventually(attempt, PATIENCE)


class Trio:
    def __init__(self, settings=()):
        settings = SETTINGS | dict(settings)
        self.nodes = {1: Kafka(settings, heap_mb=384)}
        for node in (2, 3):
            own = settings | {"node.id": node}
            self.nodes[node] = Kafka(own, heap_mb=384, joins=self.nodes[1], votes=True)
        self.bootstrap = ",".join(server.bootstrap for server in self.nodes.values())
        self._admin = self._new_admin()

    def _new_admin(self):
        return AdminClient(client.client_config(self.bootstrap) | {"log_level": 0})

    def start(self):
        """Brokers 1 and 2 begin as the coordinators."""
        self.heal()
        for topic, replicas in ((GROUPS, [1, 2, 3]), (TRANSACTIONS, [2, 1, 3])):
            self.create(topic, [replicas], {"cleanup.policy": "compact"})

    def close(self):
        for server in self.nodes.values():
            server.close()

    def revive(self):
        """Start the brokers that are down, without waiting for them."""
        if down := [server for server in self.nodes.values() if not server.running]:
            side_by_side(lambda server: server.start(wait=False), down)

    def heal(self):
        self.revive()
        for server in self.nodes.values():
            server.wait_until_ready()

        def all_in_sync():
            metadata = self._admin.list_topics(timeout=5)
            assert len(metadata.brokers) == len(self.nodes)
            return all(len(each.isrs) == len(each.replicas) for each in _partitions(metadata))

        patiently(all_in_sync)

    def create(self, topic, replicas, config=()):
        """`replicas` has each partition's brokers, its leader first."""
        new = NewTopic(topic, len(replicas), replica_assignment=replicas, config=dict(config))
        self._admin.create_topics([new])[topic].result(PATIENCE)
        patiently(lambda: len(self.ends(topic)) == len(replicas))

    def partition(self, topic, index=0):
        def described():
            partitions = self._admin.list_topics(topic, 5).topics[topic].partitions
            assert index in partitions
            return partitions[index]

        return patiently(described)

    def leader(self, topic, index=0):
        def led():
            node = self.partition(topic, index).leader
            assert node in self.nodes
            return self.nodes[node]

        return patiently(led)

    def ends(self, topic, isolation=IsolationLevel.READ_UNCOMMITTED):
        def listed():
            # One that has lived through an election may go on naming the old leader's epoch.
            admin = self._new_admin()
            indexes = admin.list_topics(topic, 5).topics[topic].partitions
            assert indexes
            wanted = {TopicPartition(topic, index): OffsetSpec.latest() for index in indexes}
            answers = admin.list_offsets(wanted, isolation_level=isolation, request_timeout=5)
            return {(topic, tp.partition): at.result().offset for tp, at in answers.items()}

        return patiently(listed)

    def await_markers(self, topic):
        """A transaction's markers follow the answer to its commit."""
        patiently(lambda: self.ends(topic, IsolationLevel.READ_COMMITTED) == self.ends(topic))

    def displaced(self):
        """How many partitions are not led by their first replica."""
        metadata = patiently(lambda: self._admin.list_topics(timeout=5))
        return sum(each.leader != each.replicas[0] for each in _partitions(metadata))

    def elect_preferred(self):
        def elected():
            self._admin.elect_leaders(ElectionType.PREFERRED).result(PATIENCE)
            return not self.displaced()

        patiently(elected)


def _partitions(metadata):
    return [each for topic in metadata.topics.values() for each in topic.partitions.values()]
