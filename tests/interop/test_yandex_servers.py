"""Connectors made through Yandex's API, with the kinds of server that its users have."""

import base64
import secrets

import orjson
import pytest

from tests.support import yandex
from tests.support.catalogs import opened, store_keys
from tests.support.iceberg import query
from tests.support.kafka import create_topic, partitions_of, produce, read_to_end
from tests.support.s3 import read_objects
from tests.support.secured import PASSWORD, SecuredKafka
from tests.support.waiting import eventually
from tests.support.yandex import JSON_VALUES, YandexWorker


@pytest.fixture(scope="module")
def secured():
    with SecuredKafka() as server:
        server.add_scram_user("root")
        yield server


@pytest.fixture(scope="module")
def worker(kafka, unique):
    keys = {"tailrace.secret.keys": base64.b64encode(secrets.token_bytes(32)).decode()}
    with YandexWorker(kafka.bootstrap, unique("cluster"), tls=True, settings=keys) as started:
        yield started


@pytest.fixture
def topic(kafka, secured, unique):
    name = unique("topic")
    for server in (kafka, secured):
        create_topic(server.bootstrap, name)
        produce(server.bootstrap, name, [b'{"id": 1}', b'{"id": 2}'])
    return name


def await_copy(server, topic):
    eventually(lambda: bool(partitions_of(server.bootstrap, topic)))
    eventually(lambda: len(read_to_end(server.bootstrap, topic)) == 2)


def test_a_login_alone_means_scram_over_tls(worker, kafka, secured, topic):
    external = {
        "bootstrap_servers": secured.addresses["SASLTLS"],
        "sasl_username": "root",
        "sasl_password": PASSWORD,
        "ssl_truststore_certificates": secured.authority.certificate_pem,
    }
    spec = yandex.mirror("inward", topic, source={"external_cluster": external})
    worker.perform("Create", connector_spec=spec)
    await_copy(kafka, f"source.{topic}")
    assert PASSWORD not in worker.log_path.read_text()


def test_this_cluster_is_read_with_the_workers_login(kafka, secured, topic, unique):
    keys = secured.keys("SCRAM-SHA-512")
    there = {"external_cluster": {"bootstrap_servers": kafka.bootstrap}}
    spec = yandex.mirror("outward", topic, {"alias": "here", "this_cluster": {}}, there)
    with YandexWorker(keys["bootstrap.servers"], unique("c"), tls=True, settings=keys) as worker:
        worker.perform("Create", connector_spec=spec)
        await_copy(kafka, f"here.{topic}")


def test_a_paused_sink_leaves_the_hive_metastore_alone(worker, kafka, hive, minio, bucket, topic):
    table = f"db_{secrets.token_hex(4)}.events"
    spec = yandex.iceberg_sink(
        *("lake", topic, table, minio),
        metastore_connection={"catalog_uri": hive.uri, "warehouse": f"s3a://{bucket}/warehouse"},
        control_config={"commit_interval_ms": "300"},
    )
    spec["properties"] = JSON_VALUES | {"iceberg.tables.auto-create-enabled": "true"}
    worker.perform("Create", connector_spec=spec)
    catalog = opened({"uri": hive.uri, **store_keys(minio)})

    def holds(ids):
        location = catalog.pointer(table)
        assert location
        rows = query(minio, "SELECT id FROM iceberg_scan(?) ORDER BY id", location)
        assert [row["id"] for row in rows] == ids

    eventually(lambda: holds([1, 2]))
    assert worker.connections_to(hive.port)
    worker.perform("Pause", connector_name="lake")
    eventually(lambda: worker.task_states("lake") == ["PAUSED"])
    assert not worker.connections_to(hive.port) + worker.connections_to(minio.port)
    produce(kafka.bootstrap, topic, [orjson.dumps({"id": 3})])
    worker.perform("Resume", connector_name="lake")
    eventually(lambda: holds([1, 2, 3]))


def test_named_connections_stand_in_for_addresses(worker, kafka, secured, minio, bucket, topic):
    store = {
        "aws.s3.endpoint": minio.endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
    }
    for name, config in (("s3", store), ("kafka", secured.keys("SCRAM-SHA-256"))):
        reply = worker.http("PUT", f"/connections/{name}", {"type": name, "config": config})
        assert reply[0] == 201, reply
    connection = {"bucket_name": bucket, "external_s3": {"endpoint": "${connection:s3}"}}
    source = {"alias": "named", "external_cluster": {"bootstrap_servers": "${connection:kafka}"}}
    for spec in (
        yandex.s3_sink("named-sink", topic, s3_connection=connection),
        yandex.mirror("named-mirror", topic, source),
    ):
        assert yandex.spec_in(worker.perform("Create", connector_spec=spec).response) == spec
    await_copy(kafka, f"named.{topic}")
    eventually(lambda: len(b"\n".join(read_objects(minio, bucket).values()).split()) == 2)
