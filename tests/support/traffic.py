"""Steady traffic into a plain, a transactional and a compacted topic, through broker faults."""

import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from tests.support import kafka as client
from tests.support.trio import PATIENCE
from tests.support.waiting import eventually

PLAIN, TRANSACTIONAL, COMPACTED = TOPICS = "plain", "transactional", "compacted"
REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
PARTITIONS = [(topic, index) for topic in TOPICS for index in range(len(REPLICAS))]
PAUSE = 0.1
EAGERLY_CLEANED = {
    "cleanup.policy": "compact",
    "segment.ms": "2000",
    "min.cleanable.dirty.ratio": "0.01",
}


def number_of(message):
    """It counts a partition's records, aborted ones too."""
    return int(message.value().split()[0])


class Traffic:
    def __init__(self, cluster, seed):
        self.sent = Counter()
        self._bootstrap = cluster.bootstrap
        self._seed = seed
        self._stop = threading.Event()
        for topic in TOPICS:
            cluster.create(topic, REPLICAS, EAGERLY_CLEANED if topic == COMPACTED else {})

    @contextmanager
    def flowing(self):
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(self._write), pool.submit(self._write_transactions)]
            try:
                yield
            finally:
                self._stop.set()
                for writer in writers:
                    writer.result()

    def _producer(self, config):
        return client.producer(self._bootstrap, {"log_level": 0, **config})

    def _send(self, producer, topic, rng):
        for index in range(len(REPLICAS)):
            for _ in range(rng.randint(1, 4)):
                number = self.sent[topic, index]
                key = b"%d" % number if rng.random() < 0.3 else b"repeated"
                value = b"%d " % number + rng.randbytes(rng.randrange(200))
                producer.produce(topic, value, key, index, headers=[("h", rng.randbytes(4))])
                self.sent[topic, index] += 1

    def _write(self):
        producer, rng = self._producer({"compression.type": "lz4"}), random.Random(self._seed)
        while not self._stop.wait(PAUSE):
            self._send(producer, PLAIN, rng)
            self._send(producer, COMPACTED, rng)
        assert producer.flush(PATIENCE) == 0

    def _write_transactions(self):
        rng = random.Random(self._seed)
        while True:
            producer = self._producer({"transactional.id": "traffic"})
            try:
                producer.init_transactions(PATIENCE)
                while not self._stop.wait(PAUSE):
                    producer.begin_transaction()
                    self._send(producer, TRANSACTIONAL, rng)
                    producer.flush(PATIENCE)
                    ends = producer.abort_transaction, producer.commit_transaction
                    ends[rng.random() > 0.3](PATIENCE)
            except KafkaException as error:
                print(f"the transactional producer starts again: {error}")
            else:
                return


class Follower:
    """A read-committed consumer of the copies, which stays through every fault."""

    def __init__(self, bootstrap, prefix):
        self.seen = defaultdict(list)
        self._prefix = prefix
        config = {"group.id": "follower", "enable.auto.commit": False, "log_level": 0}
        self._consumer = Consumer(client.client_config(bootstrap) | config)
        self._consumer.assign(
            [TopicPartition(prefix + topic, index, OFFSET_BEGINNING) for topic, index in PARTITIONS]
        )

    def close(self):
        self._consumer.close()

    def await_numbers(self, numbers):
        def reached():
            for message in self._consumer.consume(100_000, 0.1):
                if not message.error():
                    topic = message.topic().removeprefix(self._prefix)
                    self.seen[topic, message.partition()].append(message)
            lasts = {tp: number_of(messages[-1]) for tp, messages in self.seen.items()}
            assert not [tp for tp in PARTITIONS if lasts.get(tp, -1) < numbers[tp]]

        eventually(reached, PATIENCE, 0)
