"""Every type of connection on real servers, what the API and the log show, and a real kill."""

import re
from concurrent.futures import ThreadPoolExecutor

import requests

from tailrace.tables.specs import Spec
from tailrace.tables.vault import entry_of
from tailrace.testing.sandbox import Worker
from tests.support import kafka as clients
from tests.support import s3
from tests.support.catalogs import prefixed, store_keys
from tests.support.gcs import GcsProxy, service_account
from tests.support.registry import framed, register, registry  # noqa: F401
from tests.support.vault import OLD_KEY
from tests.support.waiting import eventually

KEYS = {"TAILRACE_SECRET_KEYS": OLD_KEY}
FULL, READ = "HIDDEN-full", "HIDDEN-read"
QUICK = {"offset.flush.interval.ms": 300, "session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
SCHEMA = {"type": "record", "name": "row", "fields": [{"name": "text", "type": "string"}]}
JAAS = 'org.apache.kafka.common.security.plain.PlainLoginModule required username="HIDDEN-user"'
LOGIN = {
    "bootstrap.servers": "127.0.0.1:1",
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.jaas.config": f'{JAAS} password="HIDDEN-password";',
}


def connections(minio, bucket, registry_url, gcs_endpoint, folder):
    """By type, which is also each one's name."""
    catalog = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/db", "warehouse": f"s3://{bucket}/w"}
    return {
        "kafka": LOGIN,
        "registry": {
            "schema.registry.url": registry_url,
            "basic.auth.credentials.source": "USER_INFO",
            "basic.auth.user.info": "reader:HIDDEN-password",
        },
        "s3": {
            "aws.s3.endpoint": minio.endpoint,
            "aws.s3.region": minio.region,
            "aws.access.key.id": minio.access_key,
            "aws.secret.access.key": minio.secret_key,
        },
        "gcs": {"gcs.endpoint": gcs_endpoint, "gcs.credentials.json": "${secret:account}"},
        "catalog": prefixed(catalog | store_keys(minio)),
    }


def sinks(topic, bucket, gcs_bucket):
    own = {
        "gcs": {
            "connector.class": "gcs",
            "gcs.endpoint": "${connection:gcs}",
            "gcs.bucket.name": gcs_bucket,
            "format.output.type": "jsonl",
        },
        "confluent": {
            "connector.class": "io.confluent.connect.s3.S3SinkConnector",
            "store.url": "${connection:s3}",
            "s3.bucket.name": bucket,
            "flush.size": "1",
            "format.class": "io.confluent.connect.s3.format.json.JsonFormat",
        },
        "lake": {
            "connector.class": "iceberg",
            "iceberg.catalog.uri": "${connection:catalog}",
            "iceberg.tables": "db.rows",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.commit.interval-ms": "500",
        },
    }
    common = {
        "topics": topic,
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": "${connection:registry}",
    }
    return {name: common | keys for name, keys in own.items()}


def mirrors(topic):
    common = {"connector.class": "mirror", "topics": topic, "source.cluster.alias": "target"}
    common["target.cluster.alias"] = "source"
    written = {f"source.cluster.{key}": value for key, value in LOGIN.items()}
    written["source.consumer.sasl.jaas.config"] = LOGIN["sasl.jaas.config"]
    named = {"source.cluster.bootstrap.servers": "${connection:kafka}"}
    return {"written": common | written, "named": common | named}


def test_sinks_write_through_connections_and_no_secret_or_record_shows(
    kafka,
    minio,
    gcs,
    registry,  # noqa: F811
    bucket,
    gcs_bucket,
    unique,
    tmp_path,
):
    group, topic, shown = unique("cluster"), unique("topic"), {}
    clients.create_topic(kafka.bootstrap, topic)
    record = framed(register(registry.url, topic, SCHEMA, "AVRO"), b"\x0cHIDDEN")
    clients.produce(kafka.bootstrap, topic, [record, b"HIDDEN and bad"])
    configs = sinks(topic, bucket, gcs_bucket) | mirrors(topic)
    env = KEYS | {"TAILRACE_API_TOKEN": FULL, "TAILRACE_API_READ_TOKEN": READ}

    def call(method, path, body=None, token=FULL):
        headers = {"Authorization": f"Bearer {token}"}
        with requests.Session() as session:
            session.trust_env = False
            reply = session.request(method, worker.url + path, json=body, headers=headers)
        shown[f"{len(shown)} {method} {path}"] = reply.text
        assert reply.ok or token == READ, reply.text
        return reply

    def trace(name):
        return call("GET", f"/connectors/{name}/tasks/0/status").json().get("trace", "")

    with Worker(kafka.bootstrap, group, QUICK, env) as worker, GcsProxy(gcs) as proxy:
        call("PUT", "/admin/loggers/root", {"level": "TRACE"})
        call("PUT", "/secrets/account", {"value": service_account(proxy.endpoint)})
        stored = connections(minio, bucket, registry.url, proxy.endpoint, tmp_path)
        for kind, config in stored.items():
            call("PUT", f"/connections/{kind}", {"type": kind, "config": config})
        for name, config in configs.items():
            checked = call("POST", "/connector-checks", {"name": name, "config": config}).json()
            assert checked["ok"] != (name in mirrors(topic)), checked
        assert not (s3.list_keys(minio, bucket) or gcs.listing(gcs_bucket) or [*tmp_path.iterdir()])

        for name, config in configs.items():
            call("PUT", f"/connectors/{name}/config?dryRun=true", config)
            call("PUT", f"/connectors/{name}/config", config)
        eventually(lambda: all("offset 1" in trace(n) for n in configs.keys() - mirrors(topic)))
        objects = " ".join(s3.list_keys(minio, bucket))
        assert gcs.listing(gcs_bucket) and f"topics/{topic}/" in objects and ".parquet" in objects

        paths = {
            re.sub(r"\{\w+\}", group, re.sub(r"\{\w*name\}", name, path.replace("{task}", "0")))
            for path, operations in call("GET", "/openapi.json").json()["paths"].items()
            if "get" in operations
            for name in (*configs, *stored, "account")
        }
        for path in sorted(paths):
            call("GET", path, token=READ)
        shown["log"] = worker.log_path.read_text()
    hidden = ("HIDDEN", "PRIVATE KEY-", OLD_KEY, minio.access_key, minio.secret_key)
    assert not [(where, text) for where in shown for text in hidden if text in shown[where]]


def test_users_restart_though_the_worker_that_took_the_edit_is_killed(kafka, unique):
    group, names = unique("cluster"), [f"user-{number}" for number in range(30)]
    config = {
        "connector.class": "s3",
        "topics": "none",
        "aws.s3.bucket.name": "bucket",
        "aws.s3.endpoint": "http://127.0.0.1:1",
        "aws.access.key.id": "dummy",
        "aws.secret.access.key": "${secret:key}",
    }

    def rows():
        stored = clients.read_to_end(kafka.bootstrap, f"__tailrace-{group}-specs-changelog")
        return {row.name: row for row in (Spec.decode(m.value()) for m in stored if m.value())}

    def is_edited():
        return heir.request("GET", "/secrets/key")[1]["version"] == 2

    with (
        Worker(kafka.bootstrap, group, QUICK, KEYS) as heir,
        Worker(kafka.bootstrap, group, QUICK, KEYS) as editor,
        ThreadPoolExecutor(1) as pool,
    ):
        heir.request("PUT", "/secrets/key", {"value": "first"})
        for name in names:
            new = {"name": name, "config": config, "initial_state": "STOPPED"}
            assert heir.request("POST", "/connectors", new)[0] == 201
        before = rows()
        editing = pool.submit(editor.request, "PUT", "/secrets/key", {"value": "second"})
        while not (editing.done() or is_edited()):
            pass
        editor.kill()
        eventually(lambda: not entry_of(rows()["secret/key"]).restarting)
        after = rows()
    assert all(after[name].run != before[name].run for name in names)
