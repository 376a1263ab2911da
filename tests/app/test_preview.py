"""Previews through a real worker, each of which must leave the world as it was."""

from urllib.request import ProxyHandler, build_opener

import orjson
import pytest
from click.testing import CliRunner
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from tailrace.agents.plan import make_plan
from tailrace.app.cli import main
from tailrace.app.preview_routes import routes
from tailrace.config.worker import WorkerSettings
from tailrace.service.offsets_site import Scope
from tailrace.service.preview import Choice, preview
from tests.support import kafka as client
from tests.support.archive import s3_config
from tests.support.chains import chain, router
from tests.support.gcs import gcs_config
from tests.support.iceberg_sink import Lake
from tests.support.registry import framed, register, registry  # noqa: F401
from tests.support.s3 import list_keys
from tests.support.waiting import eventually

IDENTITY = "org.apache.kafka.connect.mirror.IdentityReplicationPolicy"
TOLERANT = {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": "{}-letters"}


class Bench:
    def __init__(self, worker, kafka, name):
        self.worker, self.bootstrap, self.name = worker, kafka.bootstrap, name
        client.create_topic(self.bootstrap, name, 2)

    def send(self, records, **options):
        client.produce(self.bootstrap, self.name, records, **options)

    def config(self, keys):
        return {k: v.replace("{}", self.name) for k, v in keys.items()} | {
            "name": self.name,
            "topics": self.name,
        }

    def preview(self, keys, code=200, **body):
        status, reply = self.worker.request(
            "POST", "/connector-previews", {"config": self.config(keys), **body}
        )
        assert status == code, reply
        return reply

    def assert_kafka_is_untouched(self):
        admin = client.admin(self.bootstrap)
        assert [t for t in admin.list_topics(timeout=30).topics if self.name in t] == [self.name]
        groups = admin.list_consumer_groups().result(30).valid
        assert not [group for group in groups if self.name in group.group_id]
        if "__tailrace-positions" in admin.list_topics(timeout=30).topics:
            keys = (m.key() for m in client.read_to_end(self.bootstrap, "__tailrace-positions"))
            assert not [key for key in keys if self.name.encode() in key]


@pytest.fixture
def bench(worker, kafka, unique):
    bench = Bench(worker, kafka, unique("preview"))
    yield bench
    bench.assert_kafka_is_untouched()


def outcomes(reply):
    return [record["outcome"] for record in reply["records"]]


def test_objects_have_their_names_and_contents(bench, minio, bucket, tmp_path):
    bench.send([b'{"id":1}', b"{oops", b'{"id":2.50}'])
    keys = s3_config(TOLERANT | {"format.output.type": "jsonl", **chain(router(".*", "all"))})
    keys |= {"aws.s3.bucket.name": bucket, "aws.s3.endpoint": minio.endpoint}
    keys |= {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    keys |= {"file.compression.type": "gzip"}
    reply = bench.preview(keys)
    assert outcomes(reply) == ["written", "bad", "written"]
    first, bad, _ = reply["records"]
    assert (first["objects"], first["results"][0]["topic"]) == (["all-0-0.gz"], "all")
    assert (bad["source"]["value"], bad["error"]["stage"]) == ("{oops", "VALUE_CONVERTER")
    content = '{"value":{"id":1}}\n{"value":{"id":2.50}}'
    assert reply["objects"] == [{"name": "all-0-0.gz", "content": content}]

    file = tmp_path / "sink.json"
    file.write_bytes(orjson.dumps(bench.config(keys)))
    shown = CliRunner().invoke(main, ["preview", str(file)], env={"TAILRACE_URL": bench.worker.url})
    assert shown.exit_code == 3 and '  {"value":{"id":1}}' in shown.stdout.splitlines()
    assert list_keys(minio, bucket) == []


CONFLUENT = {
    "connector.class": "io.confluent.connect.s3.S3SinkConnector",
    "s3.bucket.name": "bucket",
    "s3.region": "us-east-1",
    "store.url": "http://127.0.0.1:1",
    "aws.access.key.id": "dummy",
    "aws.secret.access.key": "dummy",
    "flush.size": "1",
    "format.class": "io.confluent.connect.s3.format.json.JsonFormat",
    "s3.compression.type": "gzip",
    "store.kafka.keys": "true",
    "keys.format.class": "io.confluent.connect.s3.format.json.JsonFormat",
}


@pytest.mark.parametrize(
    ("keys", "contents"),
    [
        (gcs_config(keys={"format.output.type": "jsonl"}), ['{"value":1}\n{"value":2}']),
        (
            s3_config({"format.output.type": "jsonl", "file.name.template": "{{key}}"}),
            ['{"value":2}'],
        ),
        (s3_config({"format.output.type": "avro"}), [None]),
        (CONFLUENT, ["1\n", '"k"\n', "2\n", '"k"\n']),
    ],
)
def test_other_object_sinks(bench, keys, contents):
    bench.send([{"key": b"k", "value": value} for value in (b"1", b"2")])
    reply = bench.preview(keys)
    assert [each["content"] for each in reply["objects"]] == contents
    named = {name for record in reply["records"] for name in record["objects"]}
    assert named == {each["name"] for each in reply["objects"]}


def test_parquet_from_a_registry_registers_nothing(bench, registry):  # noqa: F811
    schema = {"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}
    bench.send([framed(register(registry.url, bench.name, schema, "AVRO"), b"\x0e")])
    keys = {"value.converter": "io.confluent.connect.avro.AvroConverter"}
    keys |= {"value.converter.schema.registry.url": registry.url, "format.output.type": "parquet"}

    def subjects():
        with build_opener(ProxyHandler({})).open(f"{registry.url}/subjects") as response:
            return response.read()

    before = subjects()
    [file] = bench.preview(s3_config(keys))["objects"]
    assert orjson.loads(file["content"]) == {"value": {"id": 7}}
    assert subjects() == before


def test_tables_are_created_and_changed_only_in_the_reply(bench, minio, bucket, tmp_path):
    bench.send([b'{"id":1,"to":"db.t"}', None, b'{"id":"x"}', b'{"id":2,"to":"db.new"}'])
    lake = Lake(minio, bucket, tmp_path)
    keys = lake.config | {"iceberg.tables.evolve-schema-enabled": "true"}
    keys |= {"iceberg.control.topic": "{}"}
    assert [table["action"] for table in bench.preview(keys)["tables"]] == ["create"]
    assert not lake.database.exists() and list_keys(minio, bucket) == []

    lake.create(Schema(NestedField(1, "id", LongType())))
    before = list_keys(minio, bucket), lake.database.read_bytes()
    reply = bench.preview(keys)
    assert outcomes(reply) == ["written", "dropped", "bad", "written"]
    row = {"table": "db.t", "action": "append", "row": '{"id":1,"to":"db.t"}'}
    assert reply["records"][0]["rows"] == [row]
    [table] = reply["tables"]
    assert (table["action"], [c["name"] for c in table["columns"]]) == ("change", ["id", "to"])

    keys |= {"iceberg.tables": "", "iceberg.tables.dynamic-enabled": "true"}
    tables = bench.preview(keys | {"iceberg.tables.route-field": "to"})["tables"]
    assert {t["name"]: t["action"] for t in tables} == {"db.new": "create", "db.t": "change"}
    assert (list_keys(minio, bucket), lake.database.read_bytes()) == before


def test_upserts_show_their_deletes(bench, minio, bucket, tmp_path):
    bench.send([{"key": b'{"id":1}', "value": value} for value in (b'{"id":1}', None)])
    keys = {"iceberg.tables.upsert-mode-enabled": "true", "iceberg.tables.default-id-columns": "id"}
    reply = bench.preview(Lake(minio, bucket, tmp_path).config | keys)
    assert [each["rows"][0]["action"] for each in reply["records"]] == ["upsert", "delete"]


def test_a_mirror_shows_its_targets(bench):
    bench.send([{"key": b"k", "value": b"\xff", "headers": [("h", b"1")], "timestamp": 5}, None])
    keys = {"connector.class": "mirror", "source.cluster.alias": "east"}
    keys |= {"source.cluster.bootstrap.servers": bench.bootstrap}
    record = {"timestamp": 5, "key": "k", "value": "\\xff", "headers": [["h", "1"]]}
    first, _ = bench.preview(keys)["records"]
    assert first["results"] == [{"topic": f"east.{bench.name}", "partition": 0, **record}]

    keys |= {"transforms": "drop", "transforms.drop.type": "Filter"}
    keys |= {"transforms.drop.predicate": "gone", "predicates": "gone"}
    keys |= {"predicates.gone.type": "RecordIsTombstone"}
    assert outcomes(bench.preview(keys)) == ["written", "dropped"]


def test_a_two_way_mirror_drops_what_came_from_its_target(worker, kafka, target_kafka, unique):
    topic, brokers = unique("both"), {"east": kafka.bootstrap, "west": target_kafka.bootstrap}

    def mirror(source, target):
        config = {"connector.class": "mirror", "name": f"{topic}-{source}", "topics": topic}
        config |= {"replication.policy.class": IDENTITY, "replication.factor": "1"}
        for side, alias in (("source", source), ("target", target)):
            config[f"{side}.cluster.alias"] = alias
            config[f"{side}.cluster.bootstrap.servers"] = brokers[alias]
        return config

    def previewed():
        reply = worker.request("POST", "/connector-previews", {"config": mirror("east", "west")})[1]
        return {each["source"]["value"]: each["outcome"] for each in reply.get("records", ())}

    client.create_topic(brokers["west"], topic, 1)
    client.produce(brokers["west"], topic, [b"from west"])
    worker.request("PUT", f"/connectors/{topic}-west/config", mirror("west", "east"))
    eventually(lambda: "from west" in previewed())
    client.produce(brokers["east"], topic, [b"from east"])
    assert previewed() == {"from west": "dropped", "from east": "written"}


def test_a_stored_plugin_sink_is_read_from_where_it_is_asked(bench):
    bench.send([{"value": b"%d" % n, "timestamp": n + 1} for n in range(20)], transaction="commit")
    bench.send([b"aborted"] * 5, transaction="abort")
    bench.send([b"alone"], partition=1)
    eventually(lambda: client.end_offsets(bench.bootstrap, bench.name)[0] == 27)
    body = {"config": bench.config({"connector.class": "probe"}), "initial_state": "STOPPED"}
    assert bench.worker.request("POST", "/connectors", body)[0] == 201

    def read(**body):
        body = {"name": bench.name, "limit": 4, **body}
        code, reply = bench.worker.request("POST", "/connector-previews", body)
        assert code == 200, reply
        return [record["source"]["value"] for record in reply["records"]]

    assert read() == ["18", "19", "alone"]
    assert read(**{"from": "position"}) == ["0", "1", "2", "alone"]
    one = {"topic": bench.name, "partition": 0}
    assert read(**one, **{"from": "1970-01-01T00:00:00.018Z"}) == ["17", "18", "19"]
    assert read(**one, **{"from": 99}) == []


def test_a_preview_is_bounded_and_refuses_bad_input(bench):
    bench.send([b"x" * 900_000] * 7)
    reply = bench.preview(s3_config(), **{"from": "earliest"})
    assert len(reply["records"]) == 5 and len(orjson.dumps(reply)) < 100_000
    assert "reading stopped after 4 MiB of records" in reply["notes"]
    for field, value in {"limit": 101, "from": "now", "topic": "other", "limt": 1}.items():
        assert field in bench.preview(s3_config(), 400, **{field: value})["message"]
    assert "tasks.max" in bench.preview(s3_config({"tasks.max": "x"}), 400)["message"]
    assert bench.worker.request("POST", "/connector-previews", {"name": "absent"})[0] == 404


def test_the_read_only_token_may_not_see_records():
    assert not any(route.only_reads for route in routes(None, None))


async def test_a_provided_value_is_hidden(bench, monkeypatch):
    bench.send([b"{}"])
    monkeypatch.setenv("SINK_PIN", "tangerine-4711")
    worker = {"bootstrap.servers": bench.bootstrap, "config.providers": "env"}
    worker |= {"config.providers.env.class": "EnvVarConfigProvider"}
    worker |= {"config.providers.env.param.allowlist.pattern": "SINK_.*"}
    keys = {"format.output.type": "jsonl", "transforms": "pin"}
    keys |= {"transforms.pin.type": "InsertField$Value", "transforms.pin.static.field": "pin"}
    keys |= {"transforms.pin.static.value": "${env:SINK_PIN}"}
    plan = make_plan(bench.config(s3_config(keys)), WorkerSettings.parse(worker)[0])
    reply = await preview(plan, Choice(Scope(), None, 1))
    assert '"pin"' in reply["objects"][0]["content"] and "tangerine" not in str(reply)
