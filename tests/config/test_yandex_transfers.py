"""Data Transfer's endpoints and transfers as flat keys, and back."""

import orjson
import pytest
from google.protobuf.json_format import ParseDict
from yandex.cloud.datatransfer.v1.endpoint_pb2 import Endpoint
from yandex.cloud.datatransfer.v1.endpoint_service_pb2 import UpdateEndpointRequest
from yandex.cloud.datatransfer.v1.transfer_pb2 import Transfer

from tailrace.agents.plan import make_plan
from tailrace.app.yandex.masks import apply_mask
from tailrace.config.environment import load_worker_settings
from tailrace.config.named_connections import check_connection
from tailrace.config.sasl import jaas_options
from tailrace.config.vault import Connection
from tailrace.config.yandex import jaas_entry
from tailrace.config.yandex_transfers.access import Cloud
from tailrace.config.yandex_transfers.endpoints import (
    translate_endpoint,
    trial_config,
)
from tailrace.config.yandex_transfers.flat import as_transfer
from tailrace.config.yandex_transfers.transfers import translate_transfer
from tailrace.core.errors import InvalidConfig
from tests.support.certificates import issue
from tests.support.plugins import forgetting_plugins_and_secrets
from tests.support.yandex import CLUSTER, NOWHERE, SECRET, as_dict
from tests.support.yandex_transfers import (
    COLUMNS,
    kafka_source,
    on_premise,
    postgres_target,
    registry_parser,
)

PEM = issue("authority").certificate_pem.strip()
TLS = {"tls_mode": {"enabled": {"ca_certificate": PEM}}}
LOGIN = {"user": "ann", "password": {"raw": SECRET}}
AS_ANN = {"target.user": "ann", "target.password": SECRET}
SCRAM = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512"}
CONNECTIONS = {
    "c9qkafka": Connection(
        "kafka",
        {"bootstrap.servers": NOWHERE, **SCRAM, "sasl.jaas.config": jaas_entry("ann", SECRET)},
    ),
    "c9qpg": Connection("postgresql", {"target.hosts": NOWHERE, **AS_ANN}),
    "c9qpg.bob": Connection("postgresql", {"target.hosts": NOWHERE, "target.user": "bob"}),
    "c9qmongo": Connection("mongodb", {"target.hosts": NOWHERE, **AS_ANN}),
    "c9qch": Connection("clickhouse", {"target.url": f"https://{NOWHERE}", **AS_ANN}),
    "etnydb": Connection("ydb", {"target.url": f"grpcs://{NOWHERE}", "target.database": "/a/b"}),
    "etnyds": Connection("data-streams", {"target.hosts": NOWHERE, "target.database": "/a/b"}),
    "d4efn": Connection(
        "function", {"function.url": f"http://{NOWHERE}", "function.token": "t0ken"}
    ),
    "sr1": Connection("registry", {"schema.registry.url": f"http://{NOWHERE}"}),
}
CLOUD = Cloud(CLUSTER, False, CONNECTIONS.get)


class Vault:
    connection = CONNECTIONS.__getitem__

    def secret(self, _name):
        return "stored-token"


WORKER = load_worker_settings({})[0].with_vault(Vault())


@pytest.fixture(autouse=True, scope="module")
def _forgetting():
    with forgetting_plugins_and_secrets():
        yield


def endpoint(settings):
    """Through the real message, so that no test can invent a field."""
    return as_dict(ParseDict({"settings": settings}, Endpoint()))


def translated(settings):
    return translate_endpoint(CLOUD, endpoint(settings))


def clickhouse(hosts=("::1",), **fields):
    own = {"shards": [{"name": "s", "hosts": hosts}], "http_port": 1, "native_port": 2, **TLS}
    options = {"on_premise": own, "database": "shop", **LOGIN}
    return {"clickhouse_target": {"connection": {"connection_options": options}, **fields}}


def by_id(kind, cluster):
    options = {"mdb_cluster_id": cluster, **LOGIN}
    return {kind: {"connection": {"connection_options": options}}}


def kafka_target(**fields):
    own = {"connection": {"cluster_id": CLUSTER}, "topic_settings": {"topic_prefix": "cdc"}}
    return {"kafka_target": own | fields}


def mysql(**fields):
    return {"mysql_target": postgres_target(**fields)["postgres_target"]}


BROKERS = {"on_premise": {"broker_urls": ["127.0.0.1", NOWHERE], "subnet_id": "e9b", **TLS}}
TSKV = {
    "data_schema": {"json_fields": '[{"name": "id", "type": "int32"}]'},
    **dict.fromkeys(("null_keys_allowed", "add_rest_column", "unescape_string_values"), True),
}
FUNCTION = {
    "cloud_function": "d4efn",
    "number_of_retries": 5,
    "buffer_size": "20 kB",
    "buffer_flush_interval": "10s",
    "invocation_timeout": "1m",
}
YDB = {"database": "/a/b", "instance": NOWHERE}
CASES = {
    "brokers": (
        kafka_source(connection=BROKERS, auth={"sasl": LOGIN}, topic_name="old"),
        {
            "topics": "old,events",
            "consumer.override.bootstrap.servers": f"127.0.0.1:9091,{NOWHERE}",
            "consumer.override.ssl.truststore.certificates": PEM,
            **{f"consumer.override.{key}": text for key, text in SCRAM.items()},
            "parser": "json",
        },
    ),
    "no login": (
        kafka_source(connection={"on_premise": {"broker_urls": [NOWHERE]}}, auth={"no_auth": {}}),
        {"consumer.override.security.protocol": "PLAINTEXT"},
    ),
    "managed kafka": (
        kafka_source(connection={"cluster_id": "c9qkafka"}, auth={"sasl": LOGIN}),
        {"consumer.override.bootstrap.servers": "${connection:c9qkafka}"},
    ),
    "tskv": (
        kafka_source(parser={"tskv_parser": TSKV}),
        {"parser": "tskv", "parser.rest": "true", "parser.null.keys": "true"}
        | {"parser.unescape": "true", "parser.fields": TSKV["data_schema"]["json_fields"]},
    ),
    "audit": (kafka_source(parser={"audit_trails_v1_parser": {}}), {"parser": "audit-trails"}),
    "logging": (kafka_source(parser={"cloud_logging_parser": {}}), {"parser": "cloud-logging"}),
    "registry": (
        kafka_source(parser=registry_parser(f"https://{NOWHERE}", auth={"basic": LOGIN}, **TLS)),
        {"parser.basic.auth.user.info": f"ann:{SECRET}", "table.name": "a$$b"},
    ),
    "named registry": (
        kafka_source(parser=registry_parser("sr1")),
        {"parser.schema.registry.url": "${connection:sr1}", "parser.flattened": "true"},
    ),
    "function": (
        kafka_source(transformer=FUNCTION),
        {"function.url": "${connection:d4efn}", "function.retries": "5", "function.timeout": "1m"}
        | {"function.buffer.size": "20 kB", "function.flush.interval": "10s"},
    ),
    "postgres": (
        postgres_target(connection=on_premise(**TLS)),
        {"target.hosts": NOWHERE, "target.tls": "true", "target.tls.ca": PEM, **AS_ANN},
    ),
    "second user": (
        postgres_target(connection={"mdb_cluster_id": "c9qpg"}, user="bob"),
        {"target.hosts": "${connection:c9qpg.bob}"},
    ),
    "connection manager": (
        postgres_target(connection={"connection_manager_connection": {"connection_id": "c9qpg"}}),
        {"target.hosts": "${connection:c9qpg}", "target.database": "shop"},
    ),
    "mysql": (mysql(timezone="UTC"), {"target": "mysql", "target.tls": "false"}),
    "mongodb": (
        {"mongo_target": {"connection": {"connection_options": on_premise(replica_set="rs")}}},
        {"target": "mongodb", "target.replica.set": "rs"},
    ),
    "managed mongodb": (by_id("mongo_target", "c9qmongo"), {"target": "mongodb"}),
    "clickhouse": (
        clickhouse(alt_names=[{"from_name": "a", "to_name": "b"}], sharding={"transfer_id": {}}),
        {"target.url": "https://[::1]:1", "table.renames": "a:b", **AS_ANN},
    ),
    "managed clickhouse": (by_id("clickhouse_target", "c9qch"), {"target": "clickhouse"}),
    "ydb": (
        {"ydb_target": {"ydb_connection": {"on_premise": YDB}, "service_account_id": "aje1"}},
        {"target.url": f"grpc://{NOWHERE}", "target.token": "${secret:aje1}"},
    ),
    "managed ydb": (
        {"ydb_target": {"database": "/ru-central1/b1g/etnydb", "path": "in"}},
        {"target.url": "${connection:etnydb}", "target.path": "in"},
    ),
    "kafka": (
        kafka_target(connection=BROKERS, serializer={"serializer_debezium": {}}),
        {"target.topic.prefix": "cdc", "target.serializer": "debezium"}
        | {"target.cluster.security.protocol": "SSL"},
    ),
    "stream": (
        {"yds_target": {"database": "/a/b", "endpoint": NOWHERE, "stream": "s"}},
        {"target.hosts": NOWHERE, "target.tls": "true", "target.topic": "s"},
    ),
    "managed stream": (
        {
            "yds_target": {
                "ydb_connection": {"managed_yds": {"database_id": "etnyds", "stream": "s"}}
            }
        },
        {"target.hosts": "${connection:etnyds}", "target.topic": "s"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_endpoint_becomes_keys_that_its_connector_takes(case):
    settings, keys = CASES[case]
    made = translated(settings)
    assert made.keys.items() >= keys.items()
    assert make_plan(trial_config("t", made), WORKER).notes == {}


@pytest.mark.parametrize("case", CASES)
def test_flat_keys_are_shown_as_fields_that_give_them_back_or_else_are_named(case):
    config = trial_config("t", translated(CASES[case][0]))
    shown, unshown = as_transfer(config, CLUSTER, 1)
    shown = as_dict(ParseDict(shown, Transfer()))
    if sasl := shown["source"]["settings"]["kafka_source"].get("auth", {}).get("sasl"):
        sasl |= LOGIN
    again = {}
    for end in ("source", "target"):
        again |= translate_endpoint(CLOUD, shown[end]).keys
    lost = {key for key, text in config.items() if again.get(key) != text}
    assert lost <= {"name", "connector.class", "target.password", *unshown}
    assert not {"topics", "target", "target.hosts", "target.url", "parser.fields"} & set(unshown)


def test_each_type_of_connection_can_be_stored():
    assert [*map(check_connection, CONNECTIONS.values())] == [None] * len(CONNECTIONS)


def test_columns_and_passwords_stay_as_they_were_sent():
    login = {"user": "ann", "password": {"raw": ' a"; b\\ '}}
    keys = translated(kafka_source(connection=BROKERS, auth={"sasl": login})).keys
    assert orjson.loads(keys["parser.fields"]) == COLUMNS
    assert jaas_options(keys["consumer.override.sasl.jaas.config"])["password"] == ' a"; b\\ '


def test_what_has_no_effect_is_named():
    own = on_premise(subnet_id="e9b")
    made = translated(postgres_target(connection=own, security_groups=["g"], cleanup_policy="DROP"))
    fields = {"connection.on_premise.subnet_id", "security_groups", "cleanup_policy"}
    assert made.notes.keys() == {f"settings.postgres_target.{field}" for field in fields}
    assert translated(postgres_target(cleanup_policy="DISABLED")).notes == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "settings: an endpoint here is one of kafka_source"),
        ({"postgres_source": {}}, "settings.postgres_source: an endpoint here"),
        (kafka_source("a.*"), "topic_names: 'a.*' is not a legal topic"),
        (kafka_source(topic_names=[]), "topic_names: is required"),
        (kafka_source(connection={}), "connection: set one of on_premise, cluster_id"),
        (kafka_source(connection={"cluster_id": "c9qx"}), "connection set c9qx --type kafka"),
        (kafka_source(connection={"cluster_id": "c9qpg"}), "has the type postgresql, not kafka"),
        (kafka_source(parser=registry_parser("sr1", manual=False)), "table_name: is required"),
        (kafka_source(parser=registry_parser("http://a", **TLS)), "must start with https://"),
        (postgres_target(connection={"mdb_cluster_id": "c9qpg"}, user="eve"), "named c9qpg.eve"),
        (postgres_target(is_schema_migration_disabled=True), "is_schema_migration_disabled: is"),
        (postgres_target(password={"raw": "********"}), "password.raw: holds a mask"),
        (postgres_target(connection=on_premise("db:5432")), "on_premise: a host must be one bare"),
        (postgres_target(connection=on_premise("[::1]:1")), "on_premise: a host must be one bare"),
        (
            kafka_source(connection={"on_premise": {"broker_urls": [f"ssl://a:b@{NOWHERE}"]}}),
            "broker_urls: must hold no login",
        ),
        (mysql(timezone="Europe/Moscow"), "timezone: is not supported"),
        (mysql(skip_constraint_checks=True), "skip_constraint_checks: is not supported"),
        (clickhouse(hosts=["a", "b"]), "shards: must list one host"),
        (clickhouse(sharding={"column_value_hash": {}}), "column_value_hash: is not supported"),
        (clickhouse(alt_names=[{"from_name": "a", "to_name": "b,c:d"}]), "cannot hold a comma"),
        ({"ydb_target": YDB | {"sa_key_content": "{}"}}, "sa_key_content: is not supported"),
        ({"ydb_target": YDB | {"ydb_connection": {"on_premise": YDB}}}, "instance: is not supp"),
        ({"yds_target": {"stream": "s", "endpoint": "host:2135"}}, "database's Kafka API"),
        (
            kafka_target(serializer={"serializer_debezium": {"serializer_parameters": [{}]}}),
            "serializer_parameters: is not supported",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(settings, message):
    with pytest.raises(InvalidConfig) as caught:
        translated(settings)
    assert message in str(caught.value)


def transfer_keys(**fields):
    ends = map(endpoint, (kafka_source(), postgres_target()))
    transfer = as_dict(ParseDict({"type": "INCREMENT_ONLY", **fields}, Transfer()))
    return translate_transfer(CLOUD, "dtt1", transfer, *ends).keys


def renaming(name):
    rule = {"original_name": {"name": "events"}, "new_name": {"name_space": "in", "name": name}}
    return {"rename_tables": {"rename_tables": [rule]}}


def test_a_transfer_gives_the_group_the_tasks_and_the_names_of_tables():
    keys = transfer_keys(
        runtime={"yc_runtime": {"job_count": 3, "flavor": "SMALL"}},
        transformation={"transformers": [renaming("log")]},
        regular_snapshot={"disabled": {}},
    )
    settings = make_plan({"name": "dtt1", **keys}, WORKER).settings
    assert (settings.group, settings.tasks_max) == ("dtt1", 3)
    assert settings.table_for("", "events") == ("in", "log")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "SNAPSHOT_ONLY"}, "type: must be INCREMENT_ONLY"),
        ({"transformation": {"transformers": [{"mask_field": {}}]}}, r"\[0\].mask_field: is not"),
        ({"transformation": {"transformers": [renaming("a")] * 2}}, "renamed only once"),
        ({"transformation": {"transformers": [renaming("a.b")]}}, "no dot"),
        ({"data_objects": {"include_objects": ["a"]}}, "include_objects: is not"),
        ({"labels": {"tailrace-transfer-id": "dtt2"}}, "cannot change"),
    ],
)
def test_a_transfer_that_would_do_something_else_is_refused(fields, message):
    with pytest.raises(InvalidConfig, match=message):
        transfer_keys(**fields)


@pytest.mark.parametrize("step", [1, -1])
def test_a_mask_may_name_both_the_old_and_the_new_choice(step):
    stored = ParseDict({"name": "n", "settings": kafka_source()}, Endpoint())
    sent = {"kafka_source": {"connection": {"on_premise": {"broker_urls": ["b"]}}}}
    request = ParseDict({"settings": sent}, UpdateEndpointRequest())
    paths = ["connection.onPremise.brokerUrls", "connection.cluster_id", "parser.json_parser"]
    request.update_mask.paths.extend(f"settings.kafka_source.{path}" for path in paths[::step])
    apply_mask(stored, request, ("name", "settings"))
    expected = kafka_source(parser={}, **sent["kafka_source"])
    assert as_dict(stored) == {"name": "n", "settings": expected}
