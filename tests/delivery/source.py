"""Numbered records in source topics, and the account of what must arrive."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import kafka

ROUTES = ("db.first", "db.second", "db.third")
MARK = "marked"


def encode(topic, partition, sequence):
    route = ROUTES[sequence % len(ROUTES)]
    record = {"topic": topic, "partition": partition, "sequence": sequence, "route": route}
    return json.dumps(record).encode()


class Source:
    """Every topic's name starts with `prefix`. Each partition's records count up from 0."""

    def __init__(self, bootstrap, prefix):
        self.bootstrap = bootstrap
        self.prefix = prefix
        self.topic = f"{prefix}-main"
        #: How many records each (topic, partition) has been sent.
        self.written = {}
        #: Which sequence numbers get the header `MARK`.
        self.marks = lambda sequence: False
        self._errors = []
        self._producer = kafka.producer(bootstrap, {"compression.type": "lz4"})

    def add_topic(self, topic, partitions):
        kafka.create_topic(self.bootstrap, topic, partitions)
        self._track(topic, partitions)

    def grow(self, partitions):
        kafka.grow_topic(self.bootstrap, self.topic, partitions)
        self._track(self.topic, partitions)

    def write(self, count, only=None):
        """Append `count` records to every partition, or to the one (topic, partition) `only`."""
        for topic, partition in [only] if only else list(self.written):
            for value in self.next_values(topic, partition, count):
                headers = [(MARK, b"")] if self.marks(json.loads(value)["sequence"]) else []
                self._producer.produce(
                    topic, value, partition=partition, headers=headers, on_delivery=self._note
                )
        assert self._producer.flush(kafka.TIMEOUT) == 0
        assert not self._errors

    def write_transaction(self, count, outcome):
        """Append to partition 0. Aborted records have numbers that must never arrive."""
        if outcome == "commit":
            values = self.next_values(self.topic, 0, count)
        else:
            values = [encode(self.topic, 0, -1 - number) for number in range(count)]
        kafka.produce(self.bootstrap, self.topic, values, transaction=outcome)

    @contextlib.contextmanager
    def flowing(self):
        """Steady traffic while the block runs, and one more round after it."""
        stop = threading.Event()

        def flow():
            while not stop.wait(0.05):
                self.write(4)
            self.write(4)

        with ThreadPoolExecutor(1) as thread:
            writer = thread.submit(flow)
            try:
                yield
            finally:
                stop.set()
            writer.result()

    def records(self):
        """Every (topic, partition, sequence) sent so far."""
        return {(*where, n) for where, count in list(self.written.items()) for n in range(count)}

    def upcoming(self):
        """The next (topic, partition, sequence) of each partition."""
        return {(*where, count) for where, count in list(self.written.items())}

    def next_values(self, topic, partition, count):
        """Values that the caller must go on to write."""
        first = self.written[topic, partition]
        self.written[topic, partition] += count
        return [encode(topic, partition, number) for number in range(first, first + count)]

    def _track(self, topic, partitions):
        self._producer.list_topics(topic, kafka.TIMEOUT)
        for partition in range(partitions):
            self.written.setdefault((topic, partition), 0)

    def _note(self, error, _message):
        if error:
            self._errors.append(error)
