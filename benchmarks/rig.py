"""The servers that every run shares."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic

from tailrace.testing.sandbox import Kafka, Minio, SchemaRegistry

PARTITIONS = 8
TASKS = 2
POLL_SECONDS = 0.05

_BROKER_SETTINGS = {
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    # Both tasks then join their group in one round.
    "group.initial.rebalance.delay.ms": 500,
    # A deleted topic leaves the disk before the next run is timed.
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
}


class BenchmarkError(Exception):
    """A run that gives no valid figure."""


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Waited {seconds} s for {what}.")
        time.sleep(POLL_SECONDS)


class Broker(Kafka):
    def __init__(self) -> None:
        super().__init__(_BROKER_SETTINGS, heap_mb=1024, full_jit=True)

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})

    def partition_folder(self, topic: str, partition: int) -> Path:
        return self.folder / "data" / f"{topic}-{partition}"

    def create_topic(self, name: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(name, partitions, 1)])[name].result()

    def has_topic(self, name: str) -> bool:
        return name in self.admin.list_topics(timeout=60).topics

    def delete_topic(self, name: str) -> None:
        if self.has_topic(name):
            self.admin.delete_topics([name])[name].result()


@dataclass(frozen=True)
class Rig:
    source: Broker
    target: Broker
    store: Minio
    registry: SchemaRegistry


@contextlib.contextmanager
def running_rig() -> Iterator[Rig]:
    with Broker() as source, Broker() as target, Minio() as store, SchemaRegistry() as registry:
        yield Rig(source, target, store, registry)
