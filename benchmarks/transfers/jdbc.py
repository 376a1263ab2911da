"""Debezium's changes into a SQL database, against Debezium's own JDBC sink."""

from collections.abc import Mapping
from dataclasses import replace

from benchmarks.backlog import Shape
from benchmarks.encodings import Encoding
from benchmarks.jobs import PEER, Job
from benchmarks.peers import Peer
from benchmarks.transfers.records import INSERTS, TABLE, UPDATES
from benchmarks.transfers.target import Target, transfer_job

_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
_BATCH_ROWS = "5000"
_SINK = Peer(
    "Debezium JDBC sink 3.5.0",
    jars=(
        "io.debezium:debezium-connector-jdbc:3.5.0.Final",
        # Hibernate loads every Jackson module that the worker has, so the plugin needs its own.
        "com.fasterxml.jackson.datatype:jackson-datatype-jdk8:2.19.0",
        "com.fasterxml.jackson.module:jackson-module-blackbird:2.19.0",
        "com.fasterxml.jackson.module:jackson-module-jakarta-xmlbind-annotations:2.19.0",
    ),
    worker_keys={
        # Progress is read from the group, and this sink holds nothing back between polls.
        "offset.flush.interval.ms": "200",
        "consumer.max.poll.records": _BATCH_ROWS,
        "consumer.max.partition.fetch.bytes": str(4 << 20),
    },
    connector_keys={
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "key.converter": _JSON_CONVERTER,
        "value.converter": _JSON_CONVERTER,
        "collection.name.format": TABLE,
        "primary.key.mode": "record_key",
        "quote.identifiers": "true",
        "batch.size": _BATCH_ROWS,
    },
)
_UPSERTING = {"insert.mode": "upsert", "use.reduction.buffer": "true"}
_SOURCE_BATCH_BYTES = 256 << 10


def jdbc_jobs(name: str, target: type[Target], records: int) -> list[Job]:
    """Inserts of new keys, and upserts of random ones. Both sides get the same records."""

    def job(kind: str, encoding: Encoding, ids: int, keys: Mapping[str, str]) -> Job:
        shape = Shape("lz4", _SOURCE_BATCH_BYTES, encoding=encoding, ids=ids, rising_ids=not ids)
        peer = replace(_SINK, connector_keys={**_SINK.connector_keys, **keys})
        return replace(transfer_job(f"{name}-{kind}", target, shape, records), peers={PEER: peer})

    return [
        job("inserts", INSERTS, 0, {"insert.mode": "insert"}),
        job("upserts", UPDATES, records // 2, _UPSERTING),
    ]
