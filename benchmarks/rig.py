"""The servers that every run shares."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import psutil
from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient, NewTopic

from tailrace.testing.sandbox import Kafka, Minio, SchemaRegistry
from tailrace.testing.sandbox.server import HOST, Server, free_port
from tests.support.certificates import issue

PARTITIONS = 8
TASKS = 2
POLL_SECONDS = 0.05
AUTHORITY = issue("authority")

_ROUND_TRIP_SECONDS = 0.05
_BROKER_SETTINGS = {
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    # Both tasks then join their group in one round.
    "group.initial.rebalance.delay.ms": 500,
    # Some backlogs have timestamps that are weeks old.
    "log.retention.ms": -1,
    # A deleted topic leaves the disk before the next run is timed.
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    # By default, a transaction that closely follows another waits 20 ms in the broker.
    "add.partitions.to.txn.retry.backoff.ms": 1,
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
    "TLS:SSL,FAR:PLAINTEXT",
    **issue("broker", AUTHORITY).as_keys(),
}


class BenchmarkError(Exception):
    """A run that gives no valid figure."""


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Waited {seconds} s for {what}.")
        time.sleep(POLL_SECONDS)


def cpu_seconds(server: Server) -> float:
    times = psutil.Process(server.pid).cpu_times()
    return times.user + times.system


class Listener(StrEnum):
    PLAINTEXT = "PLAINTEXT"
    TLS = "TLS"
    FAR = "FAR"


class Link(Server):
    """Its port leads to `far_port`, with a delay."""

    def __init__(self) -> None:
        super().__init__()
        self.far_port = free_port()

    def _prepare(self) -> list[str]:
        relay = Path(__file__).with_name("relay.py")
        arguments = (relay, HOST, self.port, self.far_port, _ROUND_TRIP_SECONDS / 2)
        return [sys.executable, "-I", *map(str, arguments)]

    def _is_ready(self) -> bool:
        socket.create_connection((HOST, self.port), timeout=5).close()
        return True


class Broker(Kafka):
    def __init__(self) -> None:
        super().__init__(_BROKER_SETTINGS, heap_mb=1024, full_jit=True)
        self.link = Link()
        tls, far = f"{HOST}:{free_port()}", f"{HOST}:{self.link.port}"
        self.addresses = {Listener.PLAINTEXT: self.bootstrap, Listener.TLS: tls, Listener.FAR: far}
        self._settings["listeners"] += f",TLS://{tls},FAR://{HOST}:{self.link.far_port}"
        self._settings["advertised.listeners"] += f",TLS://{tls},FAR://{far}"

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})

    def client_keys(self, listener: Listener, prefix: str) -> dict[str, str]:
        keys = {"bootstrap.servers": self.addresses[listener]}
        if listener is Listener.TLS:
            keys |= {
                "security.protocol": "SSL",
                "ssl.truststore.type": "PEM",
                "ssl.truststore.certificates": AUTHORITY.certificate_pem,
            }
        return {prefix + key: value for key, value in keys.items()}

    def reader(self, settings: dict[str, object]) -> contextlib.closing[Consumer]:
        """Read committed, and to be given its partitions."""
        common = {
            "bootstrap.servers": self.bootstrap,
            "group.id": "benchmark",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "socket.nagle.disable": True,
        }
        return contextlib.closing(Consumer(common | settings))

    def partition_folder(self, topic: str, partition: int) -> Path:
        return self.folder / "data" / f"{topic}-{partition}"

    def create_topics(self, names: Iterable[str], partitions: int) -> None:
        topics = [NewTopic(name, partitions, 1) for name in names]
        for outcome in self.admin.create_topics(topics, request_timeout=300).values():
            outcome.result()

    def topics(self) -> set[str]:
        return set(self.admin.list_topics(timeout=60).topics)

    def delete_topics(self, names: Iterable[str]) -> None:
        if existing := self.topics().intersection(names):
            for outcome in self.admin.delete_topics([*existing], request_timeout=300).values():
                outcome.result()

    def is_deleting(self) -> bool:
        return any((self.folder / "data").glob("*-delete"))


@dataclass(frozen=True)
class Rig:
    source: Broker
    target: Broker
    store: Minio
    registry: SchemaRegistry

    def cpu_seconds(self) -> dict[str, float]:
        """So far, of the servers that share the cores with a worker."""
        return {
            "source broker": cpu_seconds(self.source),
            "target broker": cpu_seconds(self.target),
            "link": cpu_seconds(self.source.link) + cpu_seconds(self.target.link),
            "store": cpu_seconds(self.store),
        }

    def settle(self) -> None:
        """The disk must not write out a backlog, or delete the last one, while the clock runs."""
        brokers = (self.source, self.target)
        wait_until(lambda: not any(map(Broker.is_deleting, brokers)), "deleted topics to go")
        os.sync()


@contextlib.contextmanager
def running_rig() -> Iterator[Rig]:
    with (
        Broker() as source,
        Broker() as target,
        source.link,
        target.link,
        Minio() as store,
        SchemaRegistry() as registry,
    ):
        yield Rig(source, target, store, registry)
