"""Checking a connector's config."""

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig
from tests.support.archive import s3_config

JSON = "org.apache.kafka.connect.json.JsonConverter"


def plan(keys=None, worker=None):
    config = s3_config({"format.output.type": "jsonl", **(keys or {})})
    return make_plan(config, WorkerSettings.parse(worker or {})[0])


@pytest.mark.parametrize(
    "name", ["S3", "AivenKafkaConnectS3SinkConnector", " AivenKafkaConnectS3Sink"]
)
def test_a_class_goes_by_connects_aliases(name):
    assert plan({"connector.class": name}).connector is plan().connector


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"connector.class": "os:system"}, "connector.class: no connector named 'os:system'"),
        ({"connector.class": "iceburg"}, "did you mean iceberg"),
        ({"connector.class": " "}, "connector.class: is required"),
        ({"task.max": "2"}, "task.max: unknown key; did you mean tasks.max"),
        ({"Topics.Regex": "a"}, "did you mean topics.regex"),
        ({"value.convertor.schemas.enable": "x"}, "did you mean value.converter.schemas.enable"),
        ({"consumer.override.group.ids": "g"}, "did you mean consumer.override.group.id"),
        ({"tasks.max": "many"}, "tasks.max: should be a valid integer"),
        ({"topics.regex": "a.*"}, "exactly one of topics and topics.regex"),
        ({"topics": "a b"}, "not a legal topic name"),
        ({"name": "a/b"}, "name: must not hold a slash"),
        ({"value.converter": "AvroConverter"}, "value.converter.schema.registry.url: is required"),
    ],
)
def test_a_wrong_config_names_its_key(keys, message):
    with pytest.raises(InvalidConfig, match=message):
        plan(keys)


def test_keys_without_effect_are_accepted_and_reported():
    keys = {
        "transforms.a.type": "Filter",
        "consumer.override.max.poll.records": "9",
        "team": "data",
    }
    assert plan(keys).notes.keys() == keys.keys()


def test_spaces_around_keys_values_and_topics_do_not_matter():
    assert plan({"topics": " a ,\tb,", " tasks.max ": " 2 "}).settings.topics == ("a", "b")


def test_a_pattern_never_matches_our_own_topics():
    settings = plan({"topics": "", "topics.regex": ".*"}).settings
    assert settings.selects("__mine") and not settings.selects("__tailrace-positions")


def test_converter_settings_count_only_beside_the_converters_own_key():
    worker = {"value.converter": JSON, "value.converter.schemas.enable": "false"}
    inherited = plan({"value.converter.schemas.enable": "true"}, worker)
    assert "the worker's is used" in inherited.notes["value.converter.schemas.enable"]
    assert not inherited.pipeline.converters["value"].settings.schemas
    assert plan({"value.converter": JSON}, worker).pipeline.converters["value"].settings.schemas


@pytest.mark.parametrize("converter", ["avro", "protobuf", "json-schema"])
def test_csv_takes_a_registrys_converter(converter):
    keys = {"key.converter": converter, "key.converter.schema.registry.url": "http://127.0.0.1:1"}
    csv = plan(keys | {"format.output.type": "csv", "format.output.fields": "key"})
    assert csv.pipeline.forms == {"key": "bytes"}


def test_rules_hold_what_shapes_output_and_no_secret():
    old = plan({"file.max.records": "5"}, {"value.converter": "string"})
    new = plan({"aws.s3.bucket.name": "other", "file.compression.type": "zstd"})
    assert old.rules["value.converter"] == "string"
    assert "dummy" not in old.rules.values()
    restored = new.under(old.rules)
    assert restored.rules_id == old.rules_id != new.rules_id
    assert restored.settings.bucket == "other"


def test_old_rules_reach_the_registry_as_it_is_reached_now_and_hold_no_password():
    def avro(url, user_info):
        keys = {"schema.registry.url": url, "basic.auth.user.info": user_info}
        keys["basic.auth.credentials.source"] = "USER_INFO"
        return plan({"value.converter": "avro"} | {f"value.converter.{k}": keys[k] for k in keys})

    old, new = (
        avro("http://127.0.0.1:1", "me:hunter2"),
        avro("http://me:hunter3@127.0.0.1:2", "a:b"),
    )
    assert "hunter" not in str([old.rules, new.rules])
    assert new.under(old.rules).config == new.config


@pytest.mark.parametrize("converter", ["json", "string", "bytes", "LongConverter"])
def test_old_rules_apply_after_a_change_to_a_registrys_converter(converter):
    keys = {"schema.registry.url": "http://127.0.0.1:1", "basic.auth.user.info": "me:hunter2"}
    keys |= {"basic.auth.credentials.source": "USER_INFO", "schema.registry.ssl.key.password": "x"}
    new = plan({"value.converter": "avro"} | {f"value.converter.{k}": keys[k] for k in keys})
    restored = new.under(plan({"value.converter": converter}).rules)
    assert restored.config["value.converter"] == converter


def test_old_rules_that_no_longer_work_are_blamed_and_show_no_provided_value(monkeypatch):
    worker = {"config.providers": "env", "config.providers.env.class": "EnvVarConfigProvider"}
    monkeypatch.setenv("ZONE", "UTC")
    rules = plan({"file.name.timestamp.timezone": "${env:ZONE}"}, worker).rules
    monkeypatch.setenv("ZONE", "hunter2")
    with pytest.raises(Fatal, match=r"unfinished under earlier settings.*timezone") as caught:
        plan({}, worker).under(rules)
    assert "hunter2" not in str(caught.value)


def test_connects_alias_of_the_json_converter_has_schemas_and_ours_has_none():
    steps = [
        plan({"value.converter": name}).pipeline.converters["value"] for name in ("Json", "json")
    ]
    assert [(step.settings.schemas, step.class_name) for step in steps] == [
        (True, JSON),
        (False, "json"),
    ]


def test_registry_keys_that_were_removed_do_not_come_back_with_old_rules():
    keys = {"value.converter": "avro", "value.converter.schema.registry.url": "http://127.0.0.1:1"}
    old = plan(keys | {"value.converter.schema.registry.ssl.truststore.type": "PEM"})
    assert plan(keys).under(old.rules).config == plan(keys).config
