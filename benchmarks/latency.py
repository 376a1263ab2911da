"""One run under a steady load: how long each record takes from its producer to its reader."""

import contextlib
import time
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.backlog import pool_events
from benchmarks.jobs import Job, Options
from benchmarks.measure import Meter, Usage, run_name, say
from benchmarks.mirrored import MirroredTopics
from benchmarks.peers import Peer
from benchmarks.rig import PARTITIONS, BenchmarkError, Rig, wait_until
from benchmarks.workers import has_settled, running_worker, task_states

_BATCH_RECORDS = 50
_WARM_UP_SECONDS = 10
_JVM_WARM_UP_SECONDS = 25
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class LatencyRun(Usage):
    records: int
    p50_ms: float
    p99_ms: float
    max_ms: float

    @property
    def cpu_percent(self) -> float:
        return 100 * self.cpu_seconds / self.seconds


class Traffic:
    """A producer and a reader in one thread, so that neither waits for the other's lock."""

    def __init__(self, output: MirroredTopics, reader: Consumer, rate: int) -> None:
        self._topic = output.name
        self._reader = reader
        self._rate = rate
        self._values = pool_events(0)
        self._sent_at: list[float] = []
        self._delays: dict[int, float] = {}
        self._producer = Producer(
            {
                "bootstrap.servers": output.rig.source.bootstrap,
                "compression.type": output.shape.codec,
                # A full batch goes at once.
                "batch.num.messages": _BATCH_RECORDS,
                "socket.nagle.disable": True,
                "enable.idempotence": True,
            }
        )
        copy = output.prefix + self._topic
        reader.assign([TopicPartition(copy, number, 0) for number in range(PARTITIONS)])

    @property
    def sent(self) -> int:
        return len(self._sent_at)

    def feed(self, records: int) -> list[float]:
        """Send at the steady rate, and return each record's delay once all have arrived."""
        first, started = self.sent, time.monotonic()
        while self.sent - first < records:
            due = started + (self.sent - first) / self._rate
            if due <= time.monotonic():
                self._send_batch()
            self._receive(max(0, due - time.monotonic()))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while missing := self.sent - len(self._delays):
            if time.monotonic() > deadline:
                raise BenchmarkError(f"{missing:,} of {self.sent:,} records did not arrive.")
            self._receive(0.1)
        self._producer.flush(_PATIENCE_SECONDS)
        return [self._delays[number] for number in range(first, self.sent)]

    def _send_batch(self) -> None:
        first = self.sent
        partition = first // _BATCH_RECORDS % PARTITIONS
        self._sent_at += [time.monotonic()] * _BATCH_RECORDS
        for number in range(first, self.sent):
            self._producer.produce(self._topic, self._value(number), b"%d" % number, partition)
        self._producer.poll(0)

    def _receive(self, seconds: float) -> None:
        # `consume` would wait for its whole count, and the client counts whole milliseconds.
        if (first := self._reader.poll(seconds and max(seconds, 0.001))) is None:
            return
        messages = [first, *self._reader.consume(1000, 0)]
        now = time.monotonic()
        for message in messages:
            if message.error():
                raise BenchmarkError(f"Could not read the target: {message.error()}")
            number = int(message.key())
            if number in self._delays or message.value() != self._value(number):
                raise BenchmarkError(f"Record {number} arrived twice, or changed.")
            self._delays[number] = now - self._sent_at[number]

    def _value(self, number: int) -> bytes:
        return self._values[number % len(self._values)]


def measure_latency(rig: Rig, job: Job, side: str, options: Options) -> LatencyRun:
    name = run_name(job)
    timed = max(1, round((options.records or job.records) * options.scale))
    is_java = isinstance(job.peers.get(side), Peer)
    warm_up = (_JVM_WARM_UP_SECONDS if is_java else _WARM_UP_SECONDS) * job.steady_rate
    with contextlib.ExitStack() as cleanup:
        rig.source.create_topics([name], PARTITIONS)
        cleanup.callback(rig.source.delete_topics, [name])
        output = job.output(rig, name)
        cleanup.callback(output.remove)
        worker = cleanup.enter_context(running_worker(job, side, output, options))
        wait_until(lambda: has_settled(worker, output), "both tasks to run")
        rig.settle()
        reader = cleanup.enter_context(rig.target.reader({}))
        traffic = Traffic(output, reader, job.steady_rate)
        try:
            traffic.feed(round(warm_up * min(1, timed / job.records)))
            say(job, side, f"timing starts, worker pid {worker.pid}")
            meter = Meter(rig, worker)
            delays = traffic.feed(timed)
            usage = meter.read(time.time())
        finally:
            task_states(worker, output)

        p50, p99, worst = (1000 * np.percentile(delays, (50, 99, 100))).tolist()
        say(job, side, f"took {usage}; p50 {p50:.1f} ms, p99 {p99:.1f} ms")
        if (found := output.read_back().records) != traffic.sent:
            raise BenchmarkError(f"The target holds {found:,} records, not {traffic.sent:,}.")
        return LatencyRun(**vars(usage), records=len(delays), p50_ms=p50, p99_ms=p99, max_ms=worst)
