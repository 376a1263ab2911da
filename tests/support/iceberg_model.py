"""Seeded traffic for an appending and an upserting sink, and the rows that each must end with."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support import kafka

PARTITIONS = 4
REGIONS = ("east", "west")


def plain(value):
    """Without nulls, as Spark's JSON is."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items() if member is not None}
    return value


def canonical(rows):
    return sorted(json.dumps(plain(row), sort_keys=True) for row in rows)


class Model:
    """With each `era`, records gain members."""

    def __init__(self, bootstrap, prefix, seed):
        self.topics = {"events": f"{prefix}-events", "accounts": f"{prefix}-accounts"}
        self.era = 0
        self._events, self._accounts = [], {}
        self._rng = random.Random(seed)
        self._changes = 0
        self._errors = []
        self._producer = kafka.producer(bootstrap)
        for topic in self.topics.values():
            kafka.create_topic(bootstrap, topic, PARTITIONS)
            self._producer.list_topics(topic, kafka.TIMEOUT)

    def rows(self, table):
        return canonical(self._events if table == "events" else self._accounts.values())

    @contextmanager
    def flowing(self):
        stop = threading.Event()

        def flow():
            while True:
                for _ in range(8):
                    self._append()
                    self._change()
                assert self._producer.flush(kafka.TIMEOUT) == 0
                assert not any(self._errors)
                if stop.wait(0.1):
                    return

        with ThreadPoolExecutor(1) as thread:
            writer = thread.submit(flow)
            try:
                yield
            finally:
                stop.set()
            writer.result()

    def _row(self, number):
        rng = self._rng
        row = {"id": number, "region": rng.choice(REGIONS), "amount": rng.randrange(1 << 40)}
        if self.era >= 1 and rng.random() < 0.7:
            row |= {"tags": rng.sample("abcdé", rng.randint(1, 3)), "device": {"os": "linux"}}
            if self.era >= 2:
                row["device"]["version"] = rng.randrange(9)
        if self.era >= 3 and rng.random() < 0.5:
            row["score"] = rng.randrange(100) + 0.5
        return row

    def _append(self):
        self._events.append(row := self._row(len(self._events)))
        self._send("events", row["id"], row)

    def _change(self):
        """A few keys change all the time. Most are left alone for long, and so get compacted."""
        rng = self._rng
        self._changes += 1
        number, kind = rng.randrange(rng.choice((12, 60 + self._changes // 3))), rng.random()
        if kind < 0.75:
            row = self._row(number) | {"op": "U" if number in self._accounts else "I"}
            self._accounts[number] = row
        else:
            # Neither says in which partition of the table the row is.
            row = {"id": number, "op": "D"} if kind < 0.88 else None
            self._accounts.pop(number, None)
        self._send("accounts", number, row)

    def _send(self, table, number, row):
        self._producer.produce(
            self.topics[table],
            row and json.dumps(row),
            json.dumps({"id": number}),
            number % PARTITIONS,
            on_delivery=lambda error, _: self._errors.append(error),
        )
