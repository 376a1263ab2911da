"""Watching from outside how long each partition of a connector goes without progress."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from tests.delivery.jobs import Mirror
from tests.delivery.pipeline import Pipeline
from tests.support.kafka import client_config

POLL_SECONDS = 0.1


class Stall(NamedTuple):
    seconds: float
    began: float


class Progress:
    """When a mirror's copies reach a read-committed consumer, or a sink's positions move."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._partitions = [partition for _, partition in pipeline.source.written]
        self._times: dict[int, list[float]] = defaultdict(list)
        self._stop = threading.Event()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with ThreadPoolExecutor(1) as thread:
            watcher = thread.submit(self._watch)
            try:
                yield
            finally:
                self._stop.set()
            watcher.result()

    def has_moved_since(self, moment: float) -> bool:
        return all(self._times[p] and self._times[p][-1] > moment for p in self._partitions)

    def longest_stall(self, since: float) -> Stall:
        gaps = (pair for times in self._times.values() for pair in pairwise(times))
        return max(Stall(end - start, start) for start, end in gaps if end > since)

    def _watch(self) -> None:
        is_mirror = isinstance(self._pipeline.job, Mirror)
        for moved in self._arrivals() if is_mirror else self._commits():
            for partition in moved:
                self._times[partition].append(time.time())

    def _arrivals(self) -> Iterator[Iterable[int]]:
        config = client_config(self._pipeline.job.server.bootstrap) | {
            "group.id": "stalls",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
        }
        copy = f"east.{self._pipeline.source.topic}"
        with contextlib.closing(Consumer(config)) as reader:
            reader.assign([TopicPartition(copy, p, OFFSET_END) for p in self._partitions])
            while not self._stop.is_set():
                messages = reader.consume(100_000, POLL_SECONDS)
                yield {message.partition() for message in messages if not message.error()}

    def _commits(self) -> Iterator[Iterable[int]]:
        before = self._pipeline.positions()
        while not self._stop.wait(POLL_SECONDS):
            now = self._pipeline.positions()
            yield [tp[1] for tp, offset in now.items() if offset > before.get(tp, 0)]
            before = now
