"""Transfers into Kafka, a bucket and Iceberg, and each driver's load of the same rows."""

import io
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, cast

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer

from benchmarks.backlog import Shape, pool_events
from benchmarks.files import PARQUET, Files
from benchmarks.jobs import DRIVER, Job, Options
from benchmarks.measure import Run, run_name, say, sizes, timed_here
from benchmarks.outputs import Contents, Output
from benchmarks.peers import Script
from benchmarks.rig import PARTITIONS, TASKS, BenchmarkError, Rig, wait_until
from benchmarks.segments import LogReader
from benchmarks.tables import TABLE, IcebergTable
from benchmarks.transfers.records import JSON_LINES, as_records
from tailrace.core.schemas import JSON
from tailrace.formats.files.parquet import LEVELS
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.formats.plain_rows import json_rows

_SHAPE = Shape("lz4", 64 << 10, encoding=JSON_LINES)
_TRANSFER = {"connector.class": "transfer"}
#: The rows in each call of a driver. None repeats, or a dictionary would shrink them.
_BATCH_ROWS = 250_000


class _Loaded(Protocol):
    def loader(self, rows: pa.RecordBatch) -> Callable[[int], None]:
        """What stores these rows durably, under any number. Making it is not timed."""


class _Topic(Output):
    """JSON messages with their source's keys, in lz4."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        folders = [rig.target.partition_folder(name, number) for number in range(PARTITIONS)]
        self._logs = list(map(LogReader, folders))
        rig.target.create_topics([name], PARTITIONS)
        wait_until(lambda: all(folder.exists() for folder in folders), "the target's topic")

    def connector(self, interval_ms: int) -> dict[str, str]:
        cluster = {"target.cluster.bootstrap.servers": self.rig.target.bootstrap}
        return _TRANSFER | cluster | {"target": "kafka", "target.topic": self.name}

    def has_reached(self, counts: list[int]) -> bool:
        return self.read_back().records >= sum(counts)

    def read_back(self) -> Contents:
        for log in self._logs:
            log.catch_up()
        return Contents(sum(log.records for log in self._logs), sum(log.size for log in self._logs))

    def remove(self) -> None:
        self.rig.target.delete_topics([self.name])

    def loader(self, rows: pa.RecordBatch) -> Callable[[int], None]:
        values = json_rows(rows).view(pa.binary()).to_pylist()
        messages = [(value, b"%d" % number) for number, value in enumerate(values)]
        producer = Producer(
            {
                "bootstrap.servers": self.rig.target.bootstrap,
                "enable.idempotence": True,
                "compression.type": "lz4",
                "partitioner": "murmur2",
                "linger.ms": 50,
                "queue.buffering.max.messages": 0,
            }
        )
        producer.list_topics(self.name, 60)

        def load(_: int) -> None:
            produce, topic = producer.produce, self.name
            for value, key in messages:
                produce(topic, value, key)
            producer.flush()

        return load


class _Bucket(Files):
    """Parquet, compressed inside with gzip."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name, PARQUET)

    def connector(self, interval_ms: int) -> dict[str, str]:
        keys = {"target": "object-storage", "target.format": "parquet"}
        return {**self._bucket.sink_keys, **_TRANSFER, **keys, "target.compression": "gzip"}

    def loader(self, rows: pa.RecordBatch) -> Callable[[int], None]:
        client = self.rig.store.client()

        def load(number: int) -> None:
            body = io.BytesIO()
            pq.write_table(
                pa.table(rows), body, compression="gzip", compression_level=LEVELS["gzip"]
            )
            client.put_object(Bucket=self.name, Key=f"{number}.parquet", Body=body.getvalue())

        return load


class _Table(IcebergTable):
    def connector(self, interval_ms: int) -> dict[str, str]:
        sink = super().connector(interval_ms).items()
        own = {key: text for key, text in sink if key.startswith(("iceberg.cat", "iceberg.con"))}
        namespace, name = TABLE.split(".")
        keys = {"target": "iceberg", "target.database": namespace, "table.name": name}
        return own | _TRANSFER | keys

    def loader(self, rows: pa.RecordBatch) -> Callable[[int], None]:
        def stored(kind: pa.DataType) -> pa.DataType:
            is_unsigned = pa.types.is_unsigned_integer(kind)
            return pa.int64() if is_unsigned else pa.string() if kind == JSON else kind

        table = pa.table(rows).cast(pa.schema((at.name, stored(at.type)) for at in rows.schema))
        self.create(TABLE, table.schema)
        return lambda _: self._catalog.load_table(TABLE).append(table)


def _measure_driver(rig: Rig, job: Job, side: str, options: Options) -> Run:
    timed = sizes(job, side, options)[1]
    calls = range(TASKS, TASKS + max(TASKS, round(timed / _BATCH_ROWS)))
    pools = itertools.chain.from_iterable(map(pool_events, itertools.count()))
    events = list(itertools.islice(pools, -(-timed // len(calls))))
    parser = ParserSettings.parse(JSON_LINES.keys)[0].make_parser()
    [changes] = parser(as_records(events, JSON_LINES.encoder(""), None))
    output = job.output(rig, run_name(job))
    try:
        load = cast(_Loaded, output).loader(changes.rows)
        load(0)
        with ThreadPoolExecutor(TASKS) as pool:
            run = timed_here(rig, len(calls) * len(changes), lambda: list(pool.map(load, calls)))
        if (found := output.read_back().records) != run.records + len(changes):
            raise BenchmarkError(f"The driver stored {found:,} rows.")
    finally:
        output.remove()
    say(job, side, f"took {run}")
    return run


def _job(name: str, output: Callable[[Rig, str], Any], driver: str, records: int) -> Job:
    peers, runs = {DRIVER: Script(driver)}, {DRIVER: _measure_driver}
    return Job(f"transfer-{name}", _SHAPE, output, peers, records, runs=runs)


JOBS: Sequence[Job] = (
    _job("kafka", _Topic, "confluent-kafka Producer", 1_500_000),
    _job("object-storage", _Bucket, "pyarrow and botocore", 2_000_000),
    _job("iceberg", _Table, "pyiceberg append", 3_000_000),
)
