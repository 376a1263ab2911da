"""All three jobs at work on generated events, with each result read back."""

import asyncio
import gzip
import select
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.testing.configs import archive_keys, iceberg_keys, mirror_keys, warehouse
from tailrace.testing.events import EVENT_TYPES, events
from tailrace.testing.sandbox import Kafka, Minio, SandboxError, Worker
from tailrace.testing.sandbox.foreground import sigterm_as_interrupt
from tailrace.testing.sandbox.server import write_properties

EVENT_COUNT = 20_000
TRICKLE_PER_SECOND = 100
TOPIC = "events"
PARTITIONS = 4
BUCKET = "demo"
TIMEOUT_SECONDS = 120
WORKER_SETTINGS = {"offset.flush.interval.ms": 1000}


@dataclass
class Job:
    name: str
    config: dict[str, str]
    #: Gives the events that have arrived, by the place that holds them.
    read: Callable[[], dict[str, list[dict]]]

    @property
    def definition(self) -> dict[str, object]:
        return {"name": self.name, "config": {**self.config, "tasks.max": "2"}}


def run_demo() -> None:
    """Raises `SandboxError` unless every event reaches every target once and unchanged."""
    print("Starting two Kafka clusters, MinIO and a worker...", flush=True)
    with (
        _stage() as (source, _, _, jobs),
        Worker(source.bootstrap, properties=WORKER_SETTINGS) as worker,
    ):
        _run(jobs, source, worker)
        if sys.stdin.isatty() and sys.stdout.isatty():
            _stay_for_console(source, worker)
        else:
            print(
                f"\nRun in a terminal, the demo waits here with its console: {worker.url}/console/"
            )
    print(
        "\nThe servers are stopped and their data is removed."
        f"\nTo run the same jobs by hand and look around: {_command()} sandbox"
    )


def serve() -> None:
    """Keep the demo's servers and events until Ctrl-C, for a worker that the user starts."""
    with suppress(KeyboardInterrupt), _stage() as (source, target, minio, jobs):
        folder = source.folder
        settings = {"bootstrap.servers": source.bootstrap, **WORKER_SETTINGS}
        write_properties(folder / "worker.properties", settings)
        (folder / "connectors").mkdir()
        for job in jobs:
            text = orjson.dumps(job.definition, option=orjson.OPT_INDENT_2)
            (folder / "connectors" / f"{job.name}.json").write_bytes(text)
        print(
            f"Kafka  {source.bootstrap}  (topic {TOPIC} holds {EVENT_COUNT:,} events)\n"
            f"Kafka  {target.bootstrap}  (the mirror's target)\n"
            f"MinIO  {minio.endpoint}  (bucket {BUCKET}; its keys are in s3.json)\n\n"
            "Run all three jobs on them, in another terminal:\n\n"
            f"  {_command()} run {folder}/worker.properties {folder}/connectors\n\n"
            "Ctrl-C stops the servers and removes their data.",
            flush=True,
        )
        while not (ended := [server for server in (source, target, minio) if not server.running]):
            time.sleep(0.5)
        raise ended[0].failure("exited")


@contextmanager
def _stage() -> Iterator[tuple[Kafka, Kafka, Minio, list[Job]]]:
    """A source that holds the events, two empty targets, and the jobs between them."""
    with sigterm_as_interrupt(), Kafka() as source, Kafka() as target, Minio() as minio:
        minio.create_bucket(BUCKET)
        asyncio.run(_produce(source))
        catalog = minio.folder / "catalog.db"
        jobs = [_mirror(source, target), _archive(minio), _iceberg(minio, catalog)]
        yield source, target, minio, jobs


def _command() -> str:
    """After `make demo`, `tailrace` is in a .venv that is not on the PATH."""
    return "tailrace" if shutil.which("tailrace") else shlex.quote(sys.argv[0])


def _run(jobs: list[Job], source: Kafka, worker: Worker) -> None:
    values = list(events(EVENT_COUNT))
    print(f"\nWrote {len(values):,} events to topic {TOPIC} on {source.bootstrap}, such as:")
    print(f"  {values[0].decode()}")
    for job in jobs:
        status, answer = worker.request("POST", "/connectors", job.definition)
        if status != 201:
            raise SandboxError(f"The worker refused {job.name}: {answer}")
    print(f"Created {len(jobs)} connectors at {worker.url}/connectors", flush=True)

    sent = [orjson.loads(value) for value in values]
    for job in jobs:
        places = _await_arrival(job, worker)
        arrived = [event for held in places.values() for event in held]
        if sorted(arrived, key=lambda event: event["id"]) != sent:
            raise SandboxError(f"What {job.name} delivered differs from what was sent.")
        print(f"\n{job.name}: all {len(arrived):,} events arrived, once each and unchanged")
        for place, held in places.items():
            print(f"  {len(held):>6,}  {place}", flush=True)


def _stay_for_console(source: Kafka, worker: Worker) -> None:
    with suppress(KeyboardInterrupt):
        print(
            f"\nOpen the console: {worker.url}/console/"
            "\nEvents keep coming, so that its charts move. Press Enter to stop.",
            flush=True,
        )
        asyncio.run(_trickle(source))


async def _trickle(kafka: Kafka) -> None:
    """Until a line is typed."""
    more = islice(events(sys.maxsize), EVENT_COUNT, None)
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, linger_ms=20) as producer:
        while not select.select([sys.stdin], [], [], 0)[0]:
            for value in islice(more, TRICKLE_PER_SECOND // 4):
                await producer.send(TOPIC, value)
            await asyncio.sleep(0.25)
    sys.stdin.readline()


def _await_arrival(job: Job, worker: Worker) -> dict[str, list[dict]]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        places = job.read()
        count = sum(map(len, places.values()))
        if count >= EVENT_COUNT:
            return places
        _, status = worker.request("GET", f"/connectors/{job.name}/status")
        if time.monotonic() > deadline or any(t["state"] == "FAILED" for t in status["tasks"]):
            raise SandboxError(
                f"{job.name} delivered {count:,} of {EVENT_COUNT:,} events. Its status: {status}\n"
                f"The worker's log ends:\n{worker.log_tail()}"
            )
        time.sleep(0.5)


def _mirror(source: Kafka, target: Kafka) -> Job:
    config = {**mirror_keys(source.bootstrap, target.bootstrap), "topics": TOPIC}
    return Job("mirror", config, lambda: asyncio.run(_consume(target, f"primary.{TOPIC}")))


def _archive(minio: Minio) -> Job:
    config = {
        **archive_keys(minio, minio.endpoint, BUCKET),
        "topics": TOPIC,
        "file.name.template": "archive/{{topic}}-{{partition}}-{{start_offset}}.jsonl.gz",
    }
    client = minio.client()

    def read_file(key: str) -> list[dict]:
        text = gzip.decompress(client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        return [orjson.loads(line)["value"] for line in text.splitlines()]

    def read() -> dict[str, list[dict]]:
        files = client.list_objects_v2(Bucket=BUCKET, Prefix="archive/").get("Contents", [])
        return {f"s3://{BUCKET}/{file['Key']}": read_file(file["Key"]) for file in files}

    return Job("s3", config, read)


def _iceberg(minio: Minio, catalog_path: Path) -> Job:
    store = warehouse(minio, minio.endpoint, BUCKET)
    tables = {f"shop.{event_type}": event_type for event_type in EVENT_TYPES}
    config = {
        **iceberg_keys(catalog_path, store),
        "topics": TOPIC,
        "iceberg.tables": ",".join(tables),
        "iceberg.tables.route-field": "type",
        **{f"iceberg.table.{table}.route-regex": route for table, route in tables.items()},
    }
    catalog = SqlCatalog("iceberg", uri=f"sqlite:///{catalog_path}", **store)

    def read() -> dict[str, list[dict]]:
        found = {name: catalog.load_table(name) for name in tables if catalog.table_exists(name)}
        return {
            f"table {name} at {table.location()}": table.scan().to_arrow().to_pylist()
            for name, table in found.items()
        }

    return Job("iceberg", config, read)


async def _produce(kafka: Kafka) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    try:
        await admin.start()
        await admin.create_topics([NewTopic(TOPIC, PARTITIONS, replication_factor=1)])
    finally:
        await admin.close()
    async with AIOKafkaProducer(
        bootstrap_servers=kafka.bootstrap, enable_idempotence=True, linger_ms=20
    ) as producer:
        receipts = [
            await producer.send(TOPIC, value, partition=number % PARTITIONS)
            for number, value in enumerate(events(EVENT_COUNT))
        ]
        await asyncio.gather(*receipts)


async def _consume(kafka: Kafka, topic: str) -> dict[str, list[dict]]:
    async with AIOKafkaConsumer(
        bootstrap_servers=kafka.bootstrap,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    ) as consumer:
        if topic not in await consumer.topics():
            return {}
        partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
        consumer.assign(partitions)
        places = {}
        for partition, end in (await consumer.end_offsets(partitions)).items():
            held = []
            while await consumer.position(partition) < end:
                fetched = await consumer.getmany(partition, timeout_ms=200)
                held += [orjson.loads(record.value) for record in fetched.get(partition, [])]
            places[f"topic {topic} partition {partition.partition} on {kafka.bootstrap}"] = held
        return dict(sorted(places.items()))
