"""What the object sinks write, and independent readers that count it."""

import io
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import fastavro
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from aiokafka.codec import snappy_decode
from confluent_kafka import Consumer, KafkaException, TopicPartition
from isal import igzip

from benchmarks.buckets import READERS, Bucket, S3Bucket
from benchmarks.outputs import BYTES, JSON, Contents, Output
from benchmarks.rig import PARTITIONS, BenchmarkError, Rig

KEYS_PER_PARTITION = 10_000 // PARTITIONS
HOURS_PER_PARTITION = 1000 // PARTITIONS

_OPEN = {
    "none": io.BytesIO,
    "gzip": lambda body: igzip.open(io.BytesIO(body)),
    "snappy": lambda body: io.BytesIO(snappy_decode(body)),
    "zstd": lambda body: zstandard.open(io.BytesIO(body)),
}


def _chunks(body: bytes, codec: str) -> Iterator[bytes]:
    with _OPEN[codec](body) as text:
        yield from iter(lambda: text.read(1 << 20), b"")


def _count_lines(body: bytes, codec: str) -> int:
    # The last line has no newline.
    return 1 + sum(chunk.count(b"\n") for chunk in _chunks(body, codec))


def _count_elements(body: bytes, codec: str) -> int:
    """Each is on a line of its own, and so is each bracket."""
    return _count_lines(body, codec) - 2


def _count_rows(body: bytes, _: str) -> int:
    return pq.ParquetFile(pa.BufferReader(body)).scan_contents()


def _count_avro(body: bytes, codec: str) -> int:
    return sum(block.num_records for block in fastavro.block_reader(_OPEN[codec](body)))


@dataclass(frozen=True)
class Layout:
    """`count` takes an object's body and the codec."""

    keys: Mapping[str, str]
    codec: str
    count: Callable[[bytes, str], int] = _count_lines

    def plus(self, keys: Mapping[str, str]) -> "Layout":
        return replace(self, keys={**self.keys, **keys})


def _format(name: str, fields: str = "key,value,offset,timestamp") -> dict[str, str]:
    return {"format.output.type": name, "format.output.fields": fields}


_PLACE = "{{topic}}-{{partition}}-{{start_offset}}.gz"
_HOUR = "-".join(f"{{{{timestamp:unit={unit}}}}}" for unit in ("yyyy", "MM", "dd", "HH"))

JSONL = Layout(JSON | _format("jsonl"), "gzip")
RAW = Layout(
    BYTES | _format("csv", "value") | {"format.output.fields.value.encoding": "none"}, "zstd"
)
CSV = Layout(BYTES | _format("csv"), "snappy")
JSON_ARRAY = Layout(JSON | _format("json"), "none", _count_elements)
PARQUET = Layout(JSON | _format("parquet"), "zstd", _count_rows)
AVRO = Layout(JSON | _format("avro") | {"avro.codec": "snappy"}, "none", _count_avro)
BACKUP = Layout({"format.output.type": "backup"}, "zstd", _count_rows)
BY_KEY = JSONL.plus({"file.name.template": "{{key}}-" + _PLACE})
LATEST = JSONL.plus({"file.name.template": "{{key}}.gz"})
BY_HOUR = JSONL.plus(
    {"file.name.template": f"{_HOUR}/{_PLACE}", "file.name.timestamp.source": "event"}
)


class Files(Output):
    """Both sinks commit their group's offsets once the files are complete."""

    def __init__(self, rig: Rig, name: str, layout: Layout, store: type[Bucket] = S3Bucket) -> None:
        super().__init__(rig, name)
        self._layout = layout
        self._bucket = store(rig, name)
        self._group = Consumer(
            {"bootstrap.servers": rig.source.bootstrap, "group.id": f"connect-{name}"}
        )

    def connector(self, interval_ms: int) -> dict[str, str]:
        layout = self._layout
        return {**self._bucket.sink_keys, **layout.keys, "file.compression.type": layout.codec}

    def has_reached(self, counts: list[int]) -> bool:
        partitions = [TopicPartition(self.name, number) for number in range(PARTITIONS)]
        try:
            committed = self._group.committed(partitions, timeout=60)
        except KafkaException:  # A new broker has no coordinator yet.
            return False
        return all(position.offset >= counts[position.partition] for position in committed)

    def read_back(self) -> Contents:
        sizes = self._bucket.sizes()
        with ThreadPoolExecutor(READERS) as threads:
            return Contents(sum(threads.map(self._count, sizes)), sum(sizes.values()))

    def remove(self) -> None:
        self._group.close()
        self._bucket.remove()

    def _count(self, name: str) -> int:
        return self._layout.count(self._bucket.read(name), self._layout.codec)


class LatestFiles(Files):
    """An object counts for all the records of its key up to the one that it holds.

    So the sum is right only if each holds its key's last.
    """

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name, LATEST)

    def _count(self, name: str) -> int:
        record = orjson.loads(igzip.decompress(self._bucket.read(name)))
        if name != f"{record['key']}.gz":
            raise BenchmarkError(f"{name} holds a record of the key {record['key']}.")
        return 1 + record["offset"] // KEYS_PER_PARTITION
