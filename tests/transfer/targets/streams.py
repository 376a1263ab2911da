"""Kafka on a real broker, which also stands in for Yandex Data Streams."""

import json

from tests.support.kafka import partitions_of, read_to_end
from tests.transfer.runs import UNAVAILABLE
from tests.transfer.targets.base import Target


class Kafka(Target):
    """A table is what a consumer has once it has applied its topic."""

    slow = True
    cannot = frozenset({"existing tables"})

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture("target_kafka")
        self.config = {"target.topic.prefix": "out", **self.keys()}

    def keys(self):
        return {"target": "kafka", "target.cluster.bootstrap.servers": self.server.bootstrap}

    def messages(self, topic):
        bootstrap = self.server.bootstrap
        return read_to_end(bootstrap, topic) if partitions_of(bootstrap, topic) else []

    def read(self, table):
        appended, keyed = [], {}
        for message in self.messages(f"out.{table}"):
            row = json.loads(message.value() or "null")
            if row and "payload" in row:
                row = row["payload"]["after"]
            if row is None:
                keyed.pop(message.key(), None)
            elif "_offset" in row:
                appended.append(row)
            else:
                old = keyed.get(message.key(), {})
                keyed[message.key()] = row | {n: old[n] for n in row if row[n] == UNAVAILABLE}
        return [*appended, *keyed.values()]


class DataStreams(Kafka):
    def keys(self):
        return {
            "target": "data-streams",
            "target.hosts": self.server.bootstrap,
            "target.database": "/ru-central1/folder/database",
            "target.tls": "false",
        }
