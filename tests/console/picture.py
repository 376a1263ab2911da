"""Takes docs/console.png from a cluster at work: `python -m tests.console.picture`."""

import math
import threading
import time
from itertools import islice
from pathlib import Path

from tailrace.testing.events import events
from tailrace.testing.sandbox import Kafka, Minio
from tests.support.console import TOKENS, Console, GuardedWorker, chromium, warehouse_keys
from tests.support.kafka import create_topic, producer

PICTURE = Path(__file__).parents[2] / "docs" / "console.png"
SECONDS = 240
PARTITIONS = 4
RATES = {"clicks": 1500, "orders": 260, "payments": 90, "audit": 30}
#: By second.
ORDERS = {60: "clicks-archive/pause", 95: "clicks-archive/resume", 200: "audit-archive/pause"}


def connectors(kafka, minio):
    def archive(topic, **more):
        return {
            "connector.class": "s3",
            "topics": topic,
            "aws.s3.bucket.name": "archive",
            "aws.s3.endpoint": minio.endpoint,
            "aws.s3.region": minio.region,
            "aws.access.key.id": minio.access_key,
            "aws.secret.access.key": minio.secret_key,
            **more,
        }

    def lake(topic):
        return {
            "connector.class": "iceberg",
            "topics": topic,
            "value.converter": "json",
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": f"jdbc:sqlite:{minio.folder}/{topic}.db",
            **warehouse_keys(minio, "archive"),
            "iceberg.tables": f"shop.{topic}",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.commit.interval-ms": "10000",
        }

    mirror = {
        "connector.class": "mirror",
        "topics": "orders,payments",
        "source.cluster.alias": "east",
        "source.cluster.bootstrap.servers": kafka.bootstrap,
        "target.cluster.bootstrap.servers": kafka.bootstrap,
        "replication.factor": "1",
        "tasks.max": "2",
    }
    yield "east-to-west", mirror
    yield "clicks-archive", archive("clicks", **{"tasks.max": "2"})
    yield "orders-archive", archive("orders")
    yield "orders-to-iceberg", lake("orders")
    yield "payments-to-iceberg", lake("payments")
    yield "audit-archive", archive("audit")
    yield "audit-to-iceberg", lake("audit")


def send_traffic(kafka, worker):
    client, values = producer(kafka.bootstrap), events(10**9)
    for second in range(SECONDS + 30):
        swell = 1 + 0.3 * math.sin(second / 19) + 0.15 * math.sin(second / 7)
        for topic, rate in RATES.items():
            for number, value in enumerate(islice(values, round(rate * swell))):
                client.produce(topic, value, partition=number % PARTITIONS)
        if second in ORDERS:
            worker.api("PUT", f"/connectors/{ORDERS[second]}")
        if second == SECONDS - 50:
            client.produce("payments", b'{"id": 7, "price": 12,50}', partition=2)
        client.flush()
        time.sleep(1)


def main():
    settings = {"offset.flush.interval.ms": 2000}
    with (
        Kafka() as kafka,
        Minio() as minio,
        GuardedWorker(kafka.bootstrap, properties=settings, env=TOKENS) as worker,
    ):
        minio.create_bucket("archive")
        for topic in RATES:
            create_topic(kafka.bootstrap, topic, PARTITIONS)
        for definition in connectors(kafka, minio):
            worker.create(*definition)
        traffic = threading.Thread(target=send_traffic, args=[kafka, worker], daemon=True)
        traffic.start()
        traffic.join(SECONDS)
        with chromium() as browser:
            console = Console(browser, worker.url)
            console.open()
            console.link("Workers").wait_for()
            for screen, place in (
                ("live-connector", "/connectors/orders-to-iceberg"),
                ("live", "/"),
            ):
                console.open(place, token=None)
                console.page.get_by_role("img", name="Lag in time: now").wait_for()
                console.look(screen)
            console.page.set_viewport_size({"width": 1440, "height": 740})
            console.page.screenshot(path=PICTURE)
            console.close()
        traffic.join()


if __name__ == "__main__":
    main()
