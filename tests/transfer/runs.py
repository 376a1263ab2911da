"""A transfer on `FakeKafka`, and the records that the tests give it."""

import json

from tailrace.core.positions import TopicPartition

APPENDS = {"parser": "json", "parser.fields": "id:int64,amount:int64"}
UPSERTS = {
    "parser": "json",
    "parser.fields": "id:int64:key,amount:int64",
    "parser.system.columns": "false",
}
DEBEZIUM = {"parser": "debezium"}
UNAVAILABLE = "__debezium_unavailable_value"


def needs(*abilities):
    def mark(test):
        test.needs = abilities
        return test

    return mark


def numbered(numbers):
    return [{"id": number, "amount": number} for number in numbers]


class Run:
    def __init__(self, target):
        self.target, self.kafka = target, target.fake
        self.topic = target.name
        self.tp = TopicPartition(self.topic, 0)

    def send(self, *values, partition=0, topic=None):
        encoded = [json.dumps(v).encode() if isinstance(v, dict) else v for v in values]
        self.kafka.append(TopicPartition(topic or self.topic, partition), encoded)

    def change(self, op, key, partition=0, **columns):
        """As Debezium sends it, for a table with the topic's name. Columns are text."""
        ident = [{"field": "id", "type": "int64", "optional": False}]
        fields = ident + [{"field": name, "type": "string", "optional": True} for name in columns]
        row = {"type": "struct", "optional": True, "fields": fields}
        source = [{"field": "table", "type": "string"}]
        envelope = [
            row | {"field": "before"},
            row | {"field": "after"},
            {"field": "source", "type": "struct", "fields": source},
            {"field": "op", "type": "string"},
        ]
        payload = {"before": None, "after": None, "source": {"table": self.topic}, "op": op}
        payload["before" if op == "d" else "after"] = {"id": key, **columns}
        value = {"schema": {"type": "struct", "fields": envelope}, "payload": payload}
        keyed = {"schema": {"type": "struct", "fields": ident}, "payload": {"id": key}}
        tp = TopicPartition(self.topic, partition)
        self.kafka.append(tp, [json.dumps(value).encode()], [json.dumps(keyed).encode()])

    def config(self, keys):
        common = {"name": self.topic, "connector.class": "transfer", "topics": self.topic}
        return common | self.target.config | keys

    def task(self, keys):
        return self.kafka.task(self.config(keys))

    async def deliver(self, keys):
        async with self.task(keys) as task:
            await task.consume()
            await self.target.publish(task)

    def rows(self, *columns, suffix="", table=None):
        """Sorted by the first column. One column gives plain values."""
        rows = self.target.read((table or self.topic) + suffix)
        found = sorted((tuple(map(row.get, columns)) for row in rows), key=lambda row: row[0])
        return [row[0] for row in found] if len(columns) == 1 else found
