"""What Confluent's serializers write, through a worker into both sinks, read back by DuckDB."""

import asyncio
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tailrace.testing.sandbox import Worker
from tests.delivery.jobs import S3, Iceberg
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.support import iceberg, s3
from tests.support import kafka as client
from tests.support.registry import registry  # noqa: F401
from tests.support.registry_gateway import answering, gateway_to
from tests.support.waiting import eventually

NOON = datetime(2024, 2, 29, 12, 0, 0, 123000, UTC)
NOON_MS = 1_709_208_000_123
ID = UUID(int=7)
PRICE = Decimal("12345678901234567890.1230")


def avro(registry_client):
    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    def serializer(**types):
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        schema = {"type": "record", "name": "Order", "fields": fields}
        return AvroSerializer(registry_client, json.dumps(schema))

    both = {
        "price": logical("bytes", "decimal", precision=30, scale=4),
        "at": logical("long", "timestamp-millis"),
        "pay": ["null", "string", "long"],
    }
    old = serializer(id="int", day=logical("int", "date"), **both)
    new = serializer(
        id="long", clock=logical("int", "time-millis"), uuid=logical("string", "uuid"), **both
    )
    wide = {"price": PRICE, "at": NOON}
    return [
        (old, {"id": 1, "day": NOON.date(), "pay": "cash"} | wide),
        (new, {"id": 2**40, "clock": time(1, 2, 3), "uuid": ID, "pay": 5} | wide),
        (old, {"id": 3, "day": date(1969, 1, 1), "price": Decimal(-1), "at": NOON, "pay": None}),
    ]


def protobuf(registry_client):
    def version(more):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
        text = f"""name: "order.proto" syntax: "proto3"
        dependency: "google/protobuf/timestamp.proto"
        message_type {{ name: "Other" }}
        message_type {{ name: "Order" oneof_decl {{ name: "pay" }}
          field {{ name: "id" number: 1 type: TYPE_INT64 }}
          field {{ name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }}
          field {{ name: "card" number: 3 type: TYPE_STRING oneof_index: 0 }}
          field {{ name: "coins" number: 4 type: TYPE_INT32 oneof_index: 0 }} {more} }}"""
        pool.Add(text_format.Parse(text, FileDescriptorProto()))
        order = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))
        return ProtobufSerializer(order, registry_client), order

    old, old_order = version("")
    new, new_order = version(
        'field { name: "tags" number: 5 type: TYPE_STRING label: LABEL_REPEATED }'
    )
    return [
        (old, old_order(id=1, at=NOON, card="visa")),
        (new, new_order(id=2**40, coins=0, tags=["a", "b"])),
        (old, old_order(id=3)),
    ]


def json_schema(registry_client):
    def serializer(**more):
        members = {
            "id": {"type": "integer"},
            "at": {"type": "integer", "title": "org.apache.kafka.connect.data.Timestamp"},
            "pay": {"oneOf": [{"type": "null"}, {"type": "string"}, {"type": "integer"}]},
        }
        schema = {"title": "Order", "type": "object", "properties": members | more}
        return JSONSerializer(json.dumps(schema), registry_client)

    old, new = serializer(), serializer(share={"type": "number"})
    return [
        (old, {"id": 1, "at": NOON_MS, "pay": "cash"}),
        (new, {"id": 2**40, "pay": 5, "share": 0.5}),
        (old, {"id": 3, "pay": None}),
    ]


FORMATS = {
    "io.confluent.connect.avro.AvroConverter": avro,
    "io.confluent.connect.protobuf.ProtobufConverter": protobuf,
    "io.confluent.connect.json.JsonSchemaConverter": json_schema,
}
BRANCHES = [f"io.confluent.connect.json.OneOf.field.{index}" for index in range(2)]
PAID_BY_BRANCH = [dict(zip(BRANCHES, pair, strict=True)) for pair in (("cash", None), (None, 5))]
PAID_BY_TYPE = [{"string": "cash", "long": None}, {"string": None, "long": 5}]
PAID_BY_FIELD = [{"card": "visa", "coins": None}, {"card": None, "coins": 0}]
IDS = [1, 2**40, 3]
#: Each format's columns, with a value for each of its records.
COLUMNS = {
    "avro": {
        "id": IDS,
        "day": [NOON.date(), None, date(1969, 1, 1)],
        "price": [PRICE, PRICE, -1],
        "at": [NOON] * 3,
        "pay": [*PAID_BY_TYPE, None],
        "clock": [None, time(1, 2, 3), None],
        "uuid": [None, str(ID), None],
    },
    "protobuf": {
        "id": IDS,
        "at": [NOON, None, None],
        "pay_0": [*PAID_BY_FIELD, None],
        "tags": [None, ["a", "b"], None],
    },
    "json_schema": {
        "id": IDS,
        "at": [NOON, None, None],
        "pay": [*PAID_BY_BRANCH, None],
        "share": [None, 0.5, None],
    },
}
#: Those that lines of JSON hold in another form.
IN_LINES = {
    "avro": {
        "day": [19782, None, -365],
        "price": ["GiSbHxCgbJav7g==", "GiSbHxCgbJav7g==", "2PA="],
        "at": [NOON_MS] * 3,
        "clock": [None, 3_723_000, None],
    },
    "protobuf": {"at": [NOON_MS, None, None]},
    "json_schema": {"at": [NOON_MS, None, None]},
}


def columns_of(rows):
    rows = sorted(filter(None, rows), key=lambda row: IDS.index(row["id"]))
    return {name: [row.get(name) for row in rows] for row in rows for name in row}


class Format:
    """One topic, with a connector for each sink."""

    def __init__(self, converter, worker, fixture, url):
        self.name = FORMATS[converter].__name__
        self.sinks = [Pipeline(job, worker, fixture, partitions=1) for job in (S3, Iceberg)]
        self.source = self.sinks[0].source
        context = SerializationContext(self.source.topic, MessageField.VALUE)
        records = FORMATS[converter](SchemaRegistryClient({"url": fixture("registry").url}))
        self.values = [serialize(record, context) for serialize, record in records]
        table = {
            "iceberg.tables": f"shop.{self.name}",
            "iceberg.tables.dynamic-enabled": "false",
            "iceberg.tables.route-field": "",
            "iceberg.tables.evolve-schema-enabled": "true",
        }
        for sink, own in zip(self.sinks, ({}, table), strict=True):
            del sink.config["value.converter.schemas.enable"]
            sink.create(
                own
                | {
                    "topics": self.source.topic,
                    "value.converter": converter,
                    "value.converter.schema.registry.url": url,
                    "errors.tolerance": "all",
                    "errors.deadletterqueue.topic.name": f"dead-{self.source.topic}",
                }
            )

    def produce(self, values):
        client.produce(self.source.bootstrap, self.source.topic, values)

    def rows(self):
        job = self.sinks[1].job
        return iceberg.read_table(job.catalog, f"shop.{self.name}", job.server)

    def lines(self):
        job = self.sinks[0].job
        if not s3.list_keys(job.server, job.bucket):
            return []
        sql = "SELECT value FROM read_ndjson(?, columns = {value: 'JSON'})"
        found = iceberg.query(job.server, sql, f"s3://{job.bucket}/**/*.gz")
        return [line["value"] and json.loads(line["value"]) for line in found]

    def lettered(self):
        pages = (sink.call("GET", "/dead-letters")["letters"] for sink in self.sinks)
        return [[letter["offset"] for letter in letters] for letters in pages]

    def await_counts(self, rows, lines):
        def arrived():
            found = len(self.rows()), len(self.lines())
            assert found == (rows, lines), [sink.tasks() for sink in self.sinks]

        eventually(arrived, timeout=120, interval=0.5)


def deliver_through_an_outage(worker, fixture, gateway):
    formats = [Format(converter, worker, fixture, gateway.url) for converter in FORMATS]
    for each in formats:
        each.produce(each.values[:1])
    for each in formats:
        each.await_counts(1, 1)

    gateway.intercept = answering(503)
    for each in formats:
        unknown_schema, cut_short = b"\0\0\0\x7f\xff\0", each.values[0][:-1]
        each.produce([each.values[1], unknown_schema, None, cut_short, each.values[2]])
    for sink in (sink for each in formats for sink in each.sinks):
        eventually(lambda sink=sink: "503" in sink.tasks()[0].get("trace", ""))
        sink.await_tasks("RUNNING")
    assert [each.lettered() for each in formats] == [[[], []]] * 3

    gateway.intercept = None
    for each in formats:
        each.await_counts(3, 4)
        assert columns_of(each.rows()) == COLUMNS[each.name]
        assert columns_of(each.lines()) == COLUMNS[each.name] | IN_LINES[each.name]
        assert each.lettered() == [[2, 4], [2, 4]]


async def test_mixed_versions_reach_both_sinks_exactly_through_a_registry_outage(
    request,
    kafka,
    unique,
    registry,  # noqa: F811
):
    with Worker(kafka.bootstrap, unique("formats"), WORKER_PROPERTIES) as worker:
        async with gateway_to(registry.url) as gateway:
            fixture = request.getfixturevalue
            await asyncio.to_thread(deliver_through_an_outage, worker, fixture, gateway)
