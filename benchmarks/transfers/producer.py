"""The peer of `tailrace publish`: a confluent-kafka script, tuned to give the same records.

Arguments: brokers, topic, codec, a file of CSV or JSON lines, and perhaps the key's field.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson
from confluent_kafka import Producer

_POLL_EVERY = 10_000


def _records(path: Path, key_field: str) -> Iterator[tuple[str | None, bytes]]:
    if path.suffix == ".csv":
        with path.open(newline="", buffering=1 << 20) as text:
            rows = csv.reader(text)
            names = next(rows)
            for row in rows:
                fields = dict(zip(names, row))  # noqa: B905 - a keyword slows the call.
                yield fields.pop(key_field, None), orjson.dumps(fields)
        return
    with path.open("rb", buffering=1 << 20) as lines:
        for line in lines:
            yield str(orjson.loads(line)[key_field]) if key_field else None, line[:-1]


def main(brokers: str, topic: str, codec: str, file: str, key_field: str = "") -> None:
    failures: list[object] = []
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "enable.idempotence": True,
            "compression.type": codec,
            "partitioner": "murmur2_random",
            "linger.ms": 50,
            "batch.size": 1_000_000,
            "batch.num.messages": 100_000,
            "queue.buffering.max.messages": 500_000,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
    )
    # Otherwise the client looks the topic up only at its next one-second scan.
    producer.list_topics(topic, 60)
    produce = producer.produce
    for count, (key, value) in enumerate(_records(Path(file), key_field)):
        while True:
            try:
                produce(topic, value, key)
                break
            except BufferError:
                producer.poll(0.005)
        if not count % _POLL_EVERY:
            producer.poll(0)
    if producer.flush(300) or failures:
        sys.exit(f"Sends failed: {failures[:3]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
