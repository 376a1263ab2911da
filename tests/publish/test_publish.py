"""The Python API and the command, read back by librdkafka."""

import asyncio
import io
import json
import signal
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from tailrace.app import publish_verbs
from tailrace.core.errors import InvalidConfig
from tailrace.formats.publish import inputs
from tailrace.service.publish import PublishError, publish, publish_async
from tailrace.testing.sandbox import Kafka
from tailrace.wire.transaction import Transaction
from tests.publish.conftest import Topic
from tests.support.kafka import partitions_of, produce, read_to_end
from tests.support.registry_gateway import answering, gateway_to
from tests.support.secured import PASSWORD, SecuredKafka
from tests.support.waiting import eventually

ROWS = [{"id": 2**63 - 1, "name": 'a,"b"\nç', "ok": True}, {"id": -1, "name": "x", "ok": None}]
CSV = f'id,name,ok\n{2**63 - 1},"a,""b""\nç",true\n-1,x,\n'
EXAMPLE = Path(__file__).parents[2] / "examples" / "orders.csv"


def settled(topic, count):
    """A commit's markers reach the partitions just after it is acknowledged."""
    messages = eventually(lambda: (found := topic.messages(), len(found) >= count)[1] and found)
    assert len(messages) == count
    return messages


def values(topic, count):
    return [message.value().decode() for message in settled(topic, count)]


def source(kind, folder):
    """`ROWS` as one kind of input, with the keys that it needs."""
    path = folder / f"rows.{kind}"
    if kind == "arrow":
        return pa.Table.from_pylist(ROWS), {}
    if kind == "csv":
        path.write_text(CSV)
        return path, {"input.types": "id:long,ok:boolean"}
    if kind == "jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    else:
        types = {"id": "long", "name": "string", "ok": ["null", "boolean"]}
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        with path.open("wb") as file:
            fastavro.writer(
                file, {"type": "record", "name": "r", "fields": fields}, ROWS, "deflate"
            )
    return path, {}


def command(*arguments, input=None):
    return CliRunner().invoke(publish_verbs.publish, [*map(str, arguments)], input=input)


def flags(topic):
    return "--brokers", topic.bootstrap, "--topic", topic.name


@pytest.mark.parametrize("form", ["json", "csv", "avro"])
def test_every_input_gives_the_same_records(topic, tmp_path, form, request, unique):
    kinds = ["csv", "jsonl", "parquet", "avro", "arrow"]
    keys = {**topic.keys, "format": form}
    if form == "avro":
        keys["schema.registry.url"] = url = request.getfixturevalue("registry").url
    for kind in kinds:
        given, more = source(kind, tmp_path)
        assert publish(given, keys | more).published == 2
    found = [message.value() for message in settled(topic, 2 * len(kinds))]
    if form == "csv":
        expected = [f'{2**63 - 1},"a,""b""\nç",true'.encode(), b"-1,x,"]
        assert found == expected * len(kinds)
    elif form == "json":
        assert [*map(json.loads, found)] == ROWS * len(kinds)
    else:
        read = AvroDeserializer(SchemaRegistryClient({"url": url}))
        context = SerializationContext(topic.name, "value")
        assert [read(value, context) for value in found] == ROWS * len(kinds)


def test_registry_avro_keeps_keys_and_logical_types(topic, registry):
    row = {
        "price": Decimal("-12345678901234567890.12"),
        "day": date(1, 1, 1),
        "at": datetime(2026, 1, 31, 1, 2, 3, 456789, UTC),
        "tags": ["a", None],
        "raw": b"\0\xff",
    }
    table = pa.Table.from_pylist([{"key": "k", "value": row}])
    publish(table, topic.keys | {"schemaRegistryUrl": registry.url, "keyField": "key"})
    client = SchemaRegistryClient({"url": registry.url})
    [message], read = settled(topic, 1), AvroDeserializer(client)
    assert read(message.key(), SerializationContext(topic.name, "key")) == "k"
    assert read(message.value(), SerializationContext(topic.name, "value")) == row
    assert {f"{topic.name}-key", f"{topic.name}-value"} <= set(client.get_subjects())


async def test_the_registry_gets_its_key_and_secret_and_no_message_shows_them(topic, registry):
    async with gateway_to(registry.url) as gateway:
        gateway.intercept = answering(401, "hunter2 is wrong")
        keys = {"schemaRegistryApiKey": "me", "schemaRegistryApiSecret": "hunter2"}
        with pytest.raises(PublishError) as caught:
            keys |= topic.keys | {"schemaRegistryUrl": gateway.url}
            await publish_async(pa.Table.from_pylist(ROWS), keys)
    assert gateway.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "401" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_key_time_and_partition_fields_leave_the_value(new_topic):
    topic = new_topic(3)
    text = (
        "k,at,p,n\na,1700000000123,2,1\n,2026-01-31T12:00:00+01:00,0,2\nc,,1,3\nd,1,3,4\ne,x,0,5\n"
    )
    keys = {"keyField": "k", "timeField": "at", "partitionField": "p", "input.format": "csv"}
    with pytest.raises(PublishError) as caught:
        publish(io.BytesIO(text.encode()), topic.keys | keys)
    assert [line for line, _ in caught.value.outcome.failures] == [5, 6]
    found = settled(topic, 3)
    assert [(m.partition(), m.key(), m.value()) for m in found] == [
        (0, None, b'{"n":"2"}'),
        (1, b"c", b'{"n":"3"}'),
        (2, b"a", b'{"n":"1"}'),
    ]
    given, now, counted = (message.timestamp()[1] for message in found)
    assert (given, counted) == (1769857200000, 1700000000123)
    assert abs(now / 1000 - time.time()) < 600


def test_a_key_goes_where_javas_producer_puts_it(new_topic):
    ours, theirs = new_topic(7), new_topic(7)
    keys = [("é" * (n % 9) + str(n)).encode() for n in range(200)]
    publish(pa.table({"k": keys, "v": keys}), ours.keys | {"key.field": "k"})
    records = [{"key": key, "value": key} for key in keys]
    produce(theirs.bootstrap, theirs.name, records, -1, {"partitioner": "murmur2_random"})
    found, expected = (
        [(m.partition(), m.key(), m.value()) for m in settled(t, 200)] for t in (ours, theirs)
    )
    assert found == expected


@pytest.mark.parametrize(
    ("keys", "codec"),
    [
        ({"async": "false"}, 0),
        ({"async": "true", "compressionType": "gzip"}, 1),
        ({"compression": "snappy", "transactions": "false", "async": "true"}, 2),
        ({"compression": "gzip", "kafkaProperties": "acks:2,compression.type:lz4"}, 3),
        ({"compression": "ZSTD", "clusterApiKey": "", "clusterApiSecret": " "}, 4),
    ],
)
def test_blocks_arrive_in_order_and_compressed_as_asked(kafka, topic, keys, codec, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 8192)
    lines, progress = [f'{{"n":{number}}}' for number in range(3000)], []
    stream = io.BytesIO("\n".join(lines).encode())
    keys = topic.keys | keys | {"input.format": "jsonl"}
    publish(stream, keys, on_progress=lambda outcome: progress.append(outcome.published))
    assert values(topic, 3000) == lines
    assert (progress[-1], sorted(progress)) == (3000, progress)
    assert len(progress) > 3 or keys.get("async") == "true"
    [segment] = (kafka.folder / "data" / f"{topic.name}-0").glob("*.log")
    assert segment.read_bytes()[22] & 7 == codec


@pytest.mark.parametrize("mode", [[], ["--async"], ["--async", "--set", "transactions=false"]])
def test_every_failed_send_is_reported_with_its_line(new_topic, tmp_path, mode):
    topic = new_topic(1, {"cleanup.policy": "compact", "max.message.bytes": "2000"})
    (file := tmp_path / "rows.csv").write_text(f"k,v\na,1\n,no key\nb,{'x' * 3000}\nc\nd,2\n")
    result = command(file, *flags(topic), "--key-field", "k", "--format", "csv", *mode)
    assert result.exit_code == 3
    told = ["Line 3: Kafka refuses", "Line 4: it takes", "Line 5: it has 1 fields"]
    assert [words in result.stderr for words in told] == [True] * 3, result.stderr
    assert result.stdout == "Published 2 records; 3 failed.\n"
    assert values(topic, 2) == ["1", "2"]


def test_a_cdap_stage_runs_with_its_macros(topic, tmp_path, monkeypatch):
    properties = {
        **{"referenceName": "Kafka", "brokers": "${brokers}", "topic": "${topic}", "async": "true"},
        **{"format": "CSV", "kafkaProperties": "acks:2", "keyField": "id", "timeField": "placed"},
        **{"clusterApiKey": "${key}", "clusterApiSecret": "${secure(secret)}"},
    }
    stage = {"name": "sink", "plugin": {"name": "Confluent", "properties": properties}}
    (config := tmp_path / "stage.json").write_text(json.dumps(stage))
    monkeypatch.setenv("secret", "")
    arguments = [f"--arg={each}" for each in (f"brokers={topic.bootstrap}", "key=", "secret")]
    missing = command(EXAMPLE, "--config", config, *arguments)
    assert "needs the argument topic" in str(missing.exception)
    result = command(EXAMPLE, "--config", config, *arguments, "--arg", f"topic={topic.name}")
    assert result.exit_code == 0, result.output
    assert values(topic, 3) == ["Ada,12.50", '"Müller, Jo",7.00', "Lin,1234.56"]


def test_a_missing_topic_is_made_only_on_request(kafka, unique):
    arguments = EXAMPLE, "--brokers", kafka.bootstrap, "--topic", (name := unique("new"))
    result = command(*arguments)
    assert (result.exit_code, "does not exist" in result.stderr) == (1, True)
    assert command(*arguments, "--create", "2", "--from-line", "3").exit_code == 0
    assert partitions_of(kafka.bootstrap, name) == [0, 1]
    eventually(lambda: len(read_to_end(kafka.bootstrap, name)) == 2)


@pytest.mark.slow
def test_a_pipe_is_published_while_it_is_open(topic):
    program = [Path(sys.executable).with_name("tailrace"), "publish", "--input-format", "jsonl"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*program, *flags(topic), "--async"], bufsize=0, **pipes) as process:
        process.stdin.write(b'{"n": 1}\n{"n"')
        assert values(topic, 1) == ['{"n":1}']
        assert process.communicate(b": 2}")[0] == b"Published 2 records; 0 failed.\n"
    assert (process.returncode, values(topic, 2)[1]) == (0, '{"n":2}')


@pytest.mark.parametrize(
    ("keys", "blamed"),
    [
        ({"clusterApiKey": "only"}, "cluster.api.key"),
        ({"schemaRegistryApiSecret": "only"}, "schema.registry.api.key"),
        ({"format": "csv", "schemaRegistryUrl": "http://127.0.0.1:1"}, "format"),
        ({"format": "avro"}, "schema.registry.url"),
        ({"kafkaProperties": "acks:3"}, "kafka.properties"),
        ({"kafkaProperties": "acks=all"}, "kafka.properties"),
        ({"key.feild": "id"}, "key.feild"),
        ({"clusterApiKey": "k", "clusterApiSecret": "${env:SECRET}"}, "clusterApiSecret"),
        ({"topic": "__tailrace-files"}, "topic"),
    ],
)
def test_settings_are_refused_before_anything_is_sent(keys, blamed):
    with pytest.raises(InvalidConfig) as caught:
        publish(EXAMPLE, {"brokers": "127.0.0.1:1", "topic": "t"} | keys)
    assert [*caught.value.problems] == [blamed]


@pytest.mark.parametrize("given", [b"{}", [{"a": 1}], io.StringIO("{}")])
def test_a_source_of_another_type_is_refused(given):
    with pytest.raises(TypeError, match="a binary stream"):
        publish(given, {"brokers": "127.0.0.1:1", "topic": "t", "input.format": "jsonl"})


def test_an_interrupt_during_a_commit_names_the_line_after_it(topic, monkeypatch):
    commit = Transaction.commit

    async def interrupted(transaction):
        await commit(transaction)
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(0.01)

    monkeypatch.setattr(Transaction, "commit", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = command(EXAMPLE, *flags(topic))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert (result.exit_code, "--from-line 5" in result.stderr) == (1, True), result.stderr
    assert len(values(topic, 3)) == 3


@pytest.mark.slow
def test_an_api_key_logs_in_over_tls(tmp_path):
    with SecuredKafka() as broker:
        topic = Topic(broker.bootstrap, "t")
        (trust := tmp_path / "ca.pem").write_text(broker.authority.certificate_pem)
        keys = {"brokers": broker.addresses["SASLTLS"], "topic": "t", "clusterApiKey": "root"}
        keys["kafkaProperties"] = f"ssl.truststore.location:{trust},ssl.truststore.type:PEM"
        with pytest.raises(PublishError) as caught:
            publish(EXAMPLE, keys | {"clusterApiSecret": 'wr"ong\\-secret'})
        assert "-secret" not in str(caught.value)
        publish(EXAMPLE, keys | {"clusterApiSecret": PASSWORD})
        assert len(values(topic, 3)) == 3


@pytest.mark.slow
def test_a_brokers_crash_neither_loses_nor_doubles_a_row():
    with Kafka() as kafka:
        topic, schema = Topic(kafka.bootstrap, "t"), pa.schema({"n": pa.int64()})

        def batches():
            for start in range(0, 20_000, 1000):
                if start == 10_000:
                    kafka.kill()
                    kafka.start(wait=False)
                yield pa.record_batch([range(start, start + 1000)], schema=schema)

        keys = {"format": "csv", "kafkaProperties": "delivery.timeout.ms:120000"}
        publish(pa.RecordBatchReader.from_batches(schema, batches()), topic.keys | keys)
        assert values(topic, 20_000) == [*map(str, range(20_000))]
