"""A mirror's target topics: how a job reaches them, their progress, and a check of the copy."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, TopicPartition

from benchmarks.backlog import Shape
from benchmarks.outputs import BYTES, Contents, Output
from benchmarks.rig import PARTITIONS, BenchmarkError, Broker, Listener, Rig, wait_until
from benchmarks.segments import LogReader

_SOURCE_PREFIX = "source."
_ROUTED_PREFIX = "copy."
_ADDED_HEADER = ("origin", "east")
_TRANSFORMS = {
    "transforms": "mark,route",
    "transforms.mark.type": "org.apache.kafka.connect.transforms.InsertHeader",
    "transforms.mark.header": _ADDED_HEADER[0],
    "transforms.mark.value.literal": _ADDED_HEADER[1],
    "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.route.regex": r"source\.(.*)",
    "transforms.route.replacement": _ROUTED_PREFIX + "$1",
}
# Long enough to cross an aborted transaction.
_SAMPLE_RECORDS = 3000
_SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True)
class Route:
    """The way from the source to the target."""

    source: Listener = Listener.PLAINTEXT
    target: Listener = Listener.PLAINTEXT
    transformed: bool = False


class _Record(NamedTuple):
    key: bytes
    value: bytes
    timestamp: tuple[int, int]
    headers: list[tuple[str, bytes]]


class MirroredTopics(Output):
    """The topics are made here, so that every side starts from the same ones."""

    def __init__(self, rig: Rig, name: str, shape: Shape, route: Route) -> None:
        super().__init__(rig, name)
        self.shape = shape
        self.route = route
        self.sources = shape.topic_names(name)
        self.prefix = _ROUTED_PREFIX if route.transformed else _SOURCE_PREFIX
        self.added_headers = [_ADDED_HEADER] if route.transformed else []
        self._partitions = shape.partitions_of(name)
        folders = [
            rig.target.partition_folder(self.prefix + topic, number)
            for topic, number in self._partitions
        ]
        self._logs = list(map(LogReader, folders))
        rig.target.create_topics((self.prefix + topic for topic in self.sources), shape.partitions)
        wait_until(lambda: all(folder.exists() for folder in folders), "the target's topics")

    @property
    def worker_broker(self) -> Broker:
        return self.rig.target

    def connector(self, interval_ms: int) -> dict[str, str]:
        return {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "topics": ",".join(self.sources),
            "source.cluster.alias": "source",
            "target.cluster.alias": "target",
            **self.rig.source.client_keys(self.route.source, "source.cluster."),
            **self.rig.target.client_keys(self.route.target, "target.cluster."),
            "replication.factor": "1",
            **BYTES,
            **(_TRANSFORMS if self.route.transformed else {}),
        }

    def java_keys(self) -> dict[str, str]:
        # MirrorMaker's records go through its worker's producer.
        return self.rig.target.client_keys(self.route.target, "producer.override.")

    def has_reached(self, counts: list[int]) -> bool:
        # Stopping at the first that falls short keeps a poll cheap with thousands of partitions.
        for log, count in zip(self._logs, counts, strict=True):
            if log.records < count:
                log.catch_up()
            if log.records < count:
                return False
        return True

    def reached_at(self) -> float:
        return max(log.written_at for log in self._logs)

    def read_back(self) -> Contents:
        for log in self._logs:
            log.catch_up()
        codecs = {codec for log in self._logs for codec in log.codecs}
        # Some producers leave a batch uncompressed if that is smaller.
        if codecs - {"none"} != {self.shape.codec} - {"none"}:
            raise BenchmarkError(f"The target holds {sorted(codecs)}, not {self.shape.codec}.")
        self._compare_samples()
        return Contents(sum(log.records for log in self._logs), sum(log.size for log in self._logs))

    def remove(self) -> None:
        prefixes = (_SOURCE_PREFIX, _ROUTED_PREFIX)
        self.rig.target.delete_topics(each + topic for each in prefixes for topic in self.sources)

    def _compare_samples(self) -> None:
        sampled = self._partitions[:: len(self._partitions) // PARTITIONS]
        length = min(_SAMPLE_RECORDS, _SAMPLE_BYTES // self.shape.value_bytes)
        added = [(name, value.encode()) for name, value in self.added_headers]
        originals = _last_records(self.rig.source, sampled, length)
        copied = [(self.prefix + topic, number) for topic, number in sampled]
        copies = _last_records(self.rig.target, copied, length)
        for partition, original, copy in zip(sampled, originals, copies, strict=True):
            expected = [record._replace(headers=record.headers + added) for record in original]
            # Markers and aborted records take offsets, so the two differ in length.
            shared = min(len(expected), len(copy))
            if not shared or expected[-shared:] != copy[-shared:]:
                raise BenchmarkError(f"The last records of {partition} differ from their copies.")


def _last_records(
    broker: Broker, partitions: list[tuple[str, int]], offsets: int
) -> list[list[_Record]]:
    found: dict[Any, list[_Record]] = defaultdict(list)
    with broker.reader({"enable.partition.eof": True, "fetch.wait.max.ms": 10}) as reader:
        starts = [TopicPartition(*partition) for partition in partitions]
        for start in starts:
            start.offset = max(0, reader.get_watermark_offsets(start, timeout=60)[1] - offsets)
        reader.assign(starts)
        unfinished = set(partitions)
        while unfinished:
            message = reader.poll(60)
            if message is None:
                raise BenchmarkError(f"Could not read {sorted(unfinished)} to the end.")
            partition = message.topic(), message.partition()
            if not message.error():
                found[partition].append(
                    _Record(
                        message.key(), message.value(), message.timestamp(), message.headers() or []
                    )
                )
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(partition)
            else:
                raise BenchmarkError(f"Could not read {partition}: {message.error()}")
    return [found[partition] for partition in partitions]
