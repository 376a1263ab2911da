import os

import pytest

from tests.support.kafka import create_topic, read_to_end
from tests.support.registry import registry  # noqa: F401


class Topic:
    def __init__(self, bootstrap, name, partitions=1, config=None):
        self.bootstrap, self.name = bootstrap, name
        self.keys = {"brokers": bootstrap, "topic": name}
        create_topic(bootstrap, name, partitions, config)

    def messages(self):
        return read_to_end(self.bootstrap, self.name)

    def values(self):
        return [message.value().decode() for message in self.messages()]


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("TAILRACE_", "KAFKA_")):
            monkeypatch.delenv(name)


@pytest.fixture
def new_topic(kafka, unique):
    return lambda *shape: Topic(kafka.bootstrap, unique("published"), *shape)


@pytest.fixture
def topic(new_topic):
    return new_topic()
