"""Yandex's spec as a flat config and back, and what its masks change."""

import random
from pathlib import Path

import orjson
import pytest

from tailrace.config.sasl import jaas_options
from tailrace.config.yandex import ICEBERG, MIRROR, S3, STORE, to_config, value_at
from tailrace.config.yandex_specs import notes_on, put, spec_of, without_secrets
from tailrace.config.yandex_tables import PAIRS
from tailrace.config.yandex_updates import merged, require_secrets_again, updated_config
from tailrace.core.errors import InvalidConfig
from tests.support import yandex
from tests.support.yandex import SECRET

OWN = "own:9092"
EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = f"{MIRROR}.source_cluster.external_cluster"


def config_of(spec):
    return to_config(spec, OWN, brokers=3)


def problems(function, *arguments):
    with pytest.raises(InvalidConfig) as caught:
        function(*arguments)
    return caught.value.problems


def update(spec, sent, *mask):
    config = config_of(spec)
    old = spec_of(config, notes_on(spec), OWN)
    return updated_config(config, old, merged(old, sent, mask), OWN, 3)


def test_an_s3_sink_gets_yandexs_defaults():
    spec = yandex.s3_sink()
    put(spec, f"{S3}.{STORE}.endpoint", "storage.example")
    assert config_of(spec) == {
        "name": "archive",
        "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
        "tasks.max": "3",
        "topics": "events",
        "file.compression.type": "none",
        "aws.s3.bucket.name": "bucket",
        "aws.s3.endpoint": "https://storage.example",
        "aws.s3.region": "ru-central1",
        "aws.access.key.id": "KEYID",
        "aws.secret.access.key": SECRET,
    }


def test_no_endpoint_is_made_up_for_yandexs_region():
    spec = yandex.s3_sink()
    put(spec, f"{S3}.{STORE}", {})
    assert [*problems(config_of, spec)] == [f"{S3}.{STORE}.endpoint"]
    put(spec, f"{S3}.{STORE}", {"region": "eu-west-1"})
    assert "aws.s3.endpoint" not in config_of(spec)


def test_a_named_connection_gets_no_default_region_beside_it():
    sink, lake = yandex.s3_sink(), yandex.iceberg_sink(s3_connection={})
    put(sink, f"{S3}.{STORE}", {"endpoint": "${connection:store}"})
    put(lake, f"{ICEBERG}.metastore_connection", {"catalog_uri": "${connection:hive}"})
    assert config_of(sink)["aws.s3.endpoint"] == "${connection:store}"
    assert not [key for key in config_of(sink) | config_of(lake) if "region" in key]


@pytest.mark.parametrize(
    ("external", "servers", "protocol"),
    [
        ({"bootstrap_servers": "a, b:1"}, "a:9092,b:1", None),
        ({"bootstrap_servers": "a", "sasl_password": "p"}, "a:9091", "SASL_SSL"),
        ({"bootstrap_servers": "a", "ssl_truststore_certificates": "PEM"}, "a:9091", "SSL"),
        ({"bootstrap_servers": "[::1]", "security_protocol": "ssl"}, "[::1]:9091", "ssl"),
    ],
)
def test_an_external_clusters_port_and_protocol(external, servers, protocol):
    config = config_of(yandex.mirror(source={"external_cluster": external}))
    assert config["source.cluster.bootstrap.servers"] == servers
    assert config.get("source.cluster.security.protocol") == protocol
    assert "target.cluster.bootstrap.servers" not in config


def test_any_password_stays_text_and_out_of_the_notes():
    chance = random.Random(1)
    for _ in range(300):
        password = "pw" + "".join(chance.choices("\"\\' ;=\n\t7a0/*#é😀", k=chance.randrange(12)))
        spec = yandex.mirror() | {"properties": {}}
        put(spec, f"{SOURCE}.sasl_password", password)
        config, notes = config_of(spec), notes_on(spec)
        options = jaas_options(config["source.cluster.sasl.jaas.config"])
        assert options == {"username": "ann", "password": password}
        assert "pw" not in str(notes)
        assert spec_of(config, notes, OWN) == spec


def test_a_property_after_an_alias_is_for_that_side():
    properties = {"east.request.timeout.ms": "9000", "west.producer.linger.ms": "5"}
    config = config_of(yandex.mirror() | {"properties": properties})
    assert config["source.cluster.request.timeout.ms"] == "9000"
    assert config["target.producer.linger.ms"] == "5"


def test_a_property_may_replace_a_default_but_not_a_field():
    spec = yandex.s3_sink() | {"properties": {"aws.s3.region": "kz1"}}
    assert config_of(spec)["aws.s3.region"] == "kz1"
    assert [*problems(config_of, spec | {"properties": {"topics": "b"}})] == ["properties[topics]"]


@pytest.mark.parametrize(
    ("topics", "tables", "keys"),
    [
        ("a,b", "db.t", {"iceberg.tables": "db.t"}),
        ("a,b", "db.x, db.y", {PAIRS: "a:db.x,b:db.y"}),
        ("a,b", "db.b,db.a", {PAIRS: "a:db.a,b:db.b"}),
    ],
)
def test_static_tables_give_each_topic_one_table(topics, tables, keys):
    config = config_of(yandex.iceberg_sink(topics=topics, tables=tables))
    assert {key: config[key] for key in config.keys() & {PAIRS, "iceberg.tables"}} == keys


@pytest.mark.parametrize("topics", ["a", "a,b,c", "a.*,b", "y,b"])
def test_an_unclear_pairing_is_refused(topics):
    spec = yandex.iceberg_sink(topics=topics, tables="db.x,db.y")
    assert [*problems(config_of, spec)] == [f"{ICEBERG}.static_tables.tables"]


def test_an_update_sends_no_topic_to_another_table():
    spec = yandex.iceberg_sink(topics="a,b", tables="db.x,db.y")
    sent = {ICEBERG: {"topics": "b,a"}}
    assert [*problems(update, spec, sent, f"{ICEBERG}.topics")] == [f"{ICEBERG}.topics"]


def test_only_masked_fields_change_and_a_masked_field_that_is_left_out_is_reset():
    spec = yandex.s3_sink(file_max_records="9") | {"tasks_max": "5"}
    sent = {S3: {"topics": "new", "s3_connection": {"bucket_name": "not-masked"}}}
    changed = update(spec, sent, f"{S3}.topics", "tasks_max")
    assert changed == config_of(spec) | {"topics": "new", "tasks.max": "3"}


def test_masked_properties_replace_the_map():
    spec = yandex.s3_sink() | {"properties": {"a": "1", "b": "2"}}
    changed = update(spec, {"properties": {"b": "3"}}, "properties")
    assert changed == config_of(yandex.s3_sink()) | {"b": "3"}


def test_a_mask_may_name_single_properties():
    spec = yandex.s3_sink() | {"properties": {"a.b": "1", "c": "2", "d": "3"}}
    changed = update(spec, {"properties": {"a.b": "4", "d": "5"}}, "properties.a.b", "properties.c")
    assert changed == config_of(yandex.s3_sink()) | {"a.b": "4", "d": "3"}


def test_a_secret_property_does_not_follow_its_alias_to_another_cluster():
    spec = yandex.mirror(source={"alias": "east", "external_cluster": {"bootstrap_servers": "a"}})
    spec["properties"] = {"east.sasl.jaas.config": SECRET}
    sent = yandex.mirror(
        source={"alias": "west", "this_cluster": {}},
        target={"alias": "east", "external_cluster": {"bootstrap_servers": "b"}},
    )
    stored, new = config_of(spec), merged(spec, sent, [MIRROR])
    change = (stored, ["source.cluster.sasl.jaas.config"], update(spec, sent, MIRROR), new)
    assert [*problems(require_secrets_again, *change, sent)] == ["target.cluster.sasl.jaas.config"]
    require_secrets_again(*change, sent | {"properties": spec["properties"]})


def test_an_update_gives_a_source_of_this_cluster_the_workers_brokers_of_today():
    there = {"external_cluster": {"bootstrap_servers": "a"}}
    spec = yandex.mirror(source={"this_cluster": {}}, target=there) | {"properties": {}}
    changed = updated_config(config_of(spec), spec, spec, "moved:9092", 3)
    assert changed == config_of(spec) | {"source.cluster.bootstrap.servers": "moved:9092"}


def test_with_no_mask_all_that_is_left_out_is_reset_but_what_cannot_change():
    fields = {"file_max_records": "9", "file_compression_type": "zstd"}
    spec = yandex.s3_sink(**fields) | {"tasks_max": "5", "properties": {"a": "1"}}
    changed = update(spec, {S3: yandex.s3_sink()[S3]})
    assert changed == config_of(yandex.s3_sink(file_compression_type="zstd"))


def test_the_same_password_again_changes_no_key():
    spec = yandex.mirror()
    assert update(spec, spec, f"{SOURCE}.sasl_password") == config_of(spec)


def test_a_new_user_name_keeps_the_stored_password():
    sent = {}
    put(sent, f"{SOURCE}.sasl_username", "bob")
    changed = update(yandex.mirror(), sent, f"{SOURCE}.sasl_username")
    options = jaas_options(changed["source.cluster.sasl.jaas.config"])
    assert options == {"username": "bob", "password": SECRET}


def test_the_kind_and_the_compression_cannot_change():
    assert [*problems(update, yandex.s3_sink(), {MIRROR: {}}, "tasks_max")] == [MIRROR]
    sent = {"properties": {"file.compression.type": "gzip"}}
    found = problems(update, yandex.s3_sink(), sent, "properties")
    assert [*found] == ["properties[file.compression.type]"]


@pytest.mark.parametrize("example", ["mirror", "s3", "iceberg", "gcs"])
def test_a_flat_config_gains_no_default_of_yandexs_from_an_update(example):
    document = orjson.loads((EXAMPLES / f"{example}.json").read_bytes())
    config = document["config"] | {"name": document["name"]}
    spec = spec_of(config, {}, OWN)
    for _ in range(2):
        new = merged(spec, {"tasks_max": "7"}, ["tasks_max"])
        changed = updated_config(config, spec, new, OWN, 3)
        assert changed == config | {"tasks.max": "7"}
        config, spec = changed, spec_of(changed, notes_on(new), OWN)


def test_a_flat_mirror_shows_its_user_and_no_password():
    config = config_of(yandex.mirror()) | {"target.cluster.ssl.key.password": SECRET}
    shown = without_secrets(spec_of(config, {}, OWN), ["target.cluster.ssl.key.password"])
    assert value_at(shown, f"{SOURCE}.sasl_username") == "ann"
    assert value_at(shown, f"{MIRROR}.target_cluster.this_cluster") == {}
    assert SECRET not in str(shown)


@pytest.mark.parametrize("alias", ["target", "east"])
def test_a_flat_mirrors_secret_that_starts_with_an_alias_is_masked(alias):
    key = f"{alias}.producer.ssl.key.password"
    config = config_of(yandex.mirror()) | {"source.cluster.alias": alias, key: SECRET}
    assert without_secrets(spec_of(config, {}, OWN), [key])["properties"][key] == "********"


def test_a_new_alias_cannot_move_a_secret_to_a_key_that_is_shown():
    key = "consumer.ssl.key.password"
    config = config_of(yandex.mirror()) | {key: SECRET}
    old, sent, path = spec_of(config, {}, OWN), {}, f"{MIRROR}.source_cluster.alias"
    put(sent, path, "consumer.ssl.key")
    new = merged(old, sent, [path])
    changed = updated_config(config, old, new, OWN, 1)
    found = problems(require_secrets_again, config, [key], changed, new, sent)
    assert found == {"source.cluster.password": "must be sent again, as an alias has changed"}


def test_a_password_inside_a_field_that_is_echoed_is_refused():
    spec = yandex.s3_sink()
    put(spec, f"{S3}.{STORE}.endpoint", f"https://ann:{SECRET}@store.example")
    assert problems(notes_on, spec) == {f"{S3}.{STORE}.endpoint": "must not hold a password"}
