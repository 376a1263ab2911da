"""The keys of catalogs and stores, and the warehouse on a real store."""

import os
import sqlite3
import time

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.secrets import secret_keys
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.targets.iceberg.metadata_files import put
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.storage import Access, Warehouse
from tests.support.catalogs import new_table, opened, prefixed, settings, store_keys

SINK = {"name": "sink", "connector.class": "iceberg", "topics": "events", "iceberg.tables": "db.t"}
JDBC = {"type": "JDBC", "uri": "jdbc:sqlite:catalog.db", "warehouse": "s3a://bucket/warehouse"}
REST = {"catalog-impl": "org.apache.iceberg.rest.RESTCatalog", "uri": "https://catalog/api"}
GLUE = {"type": "glue"}
S3A = "iceberg.hadoop.fs.s3a."
STATIC = "org.apache.iceberg.aws.StaticCredentialsProvider"
ROLE = "arn:aws:iam::123456789012:role/lake"


def plan(keys):
    return make_plan(SINK | prefixed(keys), WorkerSettings.parse({})[0])


@pytest.fixture
def no_aws(monkeypatch):
    """A worker that has only the credentials that its test gives it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


@pytest.mark.parametrize(
    ("base", "key", "value", "error"),
    [
        (JDBC, "type", "", "set it to jdbc or rest"),
        (JDBC, "type", "hadoop", "hadoop catalog is not supported"),
        (JDBC, "type", "Nessie", "nessie catalog is not supported"),
        (JDBC, "type", "bigquery", "bigquery catalog is not supported"),
        (JDBC, "type", "sql", "hive, rest, jdbc, glue"),
        (JDBC, "catalog-impl", "org.apache.iceberg.aws.glue.GlueCatalog", "only one"),
        ({}, "catalog-impl", "org.apache.iceberg.nessie.NessieCatalog", "not supported"),
        ({}, "catalog-impl", "com.example.Catalog", "JdbcCatalog"),
        (JDBC, "warehouse", "", "required"),
        (JDBC, "warehouse", "/var/warehouse", "s3://"),
        (REST, "warehouse", "file:/var/warehouse", "s3://"),
        (GLUE, "warehouse", "gs://bucket", "s3://"),
        (JDBC, "uri", "jdbc:sqlite::memory:", "a file"),
        (JDBC, "uri", "jdbc:mysql://db/x?password=hunter2", "jdbc:postgresql:"),
        (JDBC, "uri", "jdbc:postgresql://me:hunter2@db/x", "jdbc.password"),
        (JDBC, "uri", "jdbc:postgresql://db:hunter2/x", "host:port"),
        (JDBC, "uri", "jdbc:postgresql://db/x?password=a&hunter2=b", "only"),
        (JDBC, "jdbc.sslfactory", "hunter2", "not supported"),
        (REST, "uri", "https://me:hunter2@catalog", "no user name"),
        (REST, "oauth2-server-uri", "file:///hunter2", "http or https"),
        (REST, "header.X-Key", "hunter2\r\nHost: other", "one line"),
        (REST, "header.Host", "other", "not a header"),
        (REST, "token", "Bearer hunter2", "no spaces"),
        (REST, "rest.auth.type", "google", "sigv4"),
        (REST, "rest.secret-access-key", "hunter2", "access-key-id"),
        (REST, "rest.client.proxy.hostname", "proxy", "proxies"),
        (GLUE, "glue.lakeformation-enabled", "true", "REST"),
        (GLUE, "iceberg.tables", "db.my-table", "a name for Glue"),
        (GLUE, "iceberg.tables", "a.b.c", "nested"),
        (JDBC, "s3.endpoint", "http://me:hunter2@store", "host:port"),
        (JDBC, "s3.secret-access-key", "hunter2", "access-key-id"),
        (JDBC, "client.region", "example.com/", "a region"),
        (GLUE, "glue.access-key-id", "hunter2", "credentials-provider"),
        (GLUE, "client.credentials-provider", STATIC, "needs an access key"),
        (JDBC, "s3.sse.type", "kms", "encryption"),
        (JDBC, "client.assume-role.arn", "arn", "an ARN"),
        (JDBC, "client.credentials-provider", "com.example.Vault", "Java providers"),
        (JDBC, f"{S3A}secret.key", "hunter2", "access.key"),
        (JDBC, f"{S3A}encryption.algorithm", "SSE-KMS", "encryption"),
        (JDBC, f"{S3A}bucket.lake.endpoint", "store", "no counterpart"),
        (JDBC, f"{S3A}connection.ssl.enable", "false", "did you mean"),
    ],
)
def test_a_wrong_key_is_refused_by_name_and_no_secret_is_quoted(base, key, value, error):
    with pytest.raises(InvalidConfig) as caught:
        plan(base | {key: value})
    [name] = prefixed({key: value})
    assert error in caught.value.problems[name]
    assert "hunter2" not in str(caught.value)


def test_keys_without_effect_are_reported():
    idle = {
        "token": "t0ken",
        "glue.id": "1",
        "name": "lake",
        "client.assume-role.region": "eu-west-1",
        f"{S3A}impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        f"{S3A}fast.upload.buffer": "bytebuffer",
        f"{S3A}endpoint": "other",
    }
    notes = plan(JDBC | {"s3.endpoint": "http://store"} | idle).notes
    assert notes.keys() == prefixed(idle).keys()


def test_secrets_are_known_as_such():
    names = ("token", "credential", "header.X-Auth", "rest.auth.basic.password", f"{S3A}secret.key")
    names += ("uri", "oauth2-server-uri", "client.credentials-provider.secret-access-key")
    config = prefixed(dict.fromkeys(names, "hunter2"))
    assert secret_keys(IcebergSettings, config) == list(config)


def test_a_route_that_glue_cannot_name_is_a_bad_record():
    dynamic = {"iceberg.tables.dynamic-enabled": "true", "iceberg.tables.route-field": "to"}
    routing = plan(GLUE | dynamic | {"iceberg.tables": ""}).settings
    assert routing.tables_for("events", "Shop.Orders") == ("shop.orders",)
    with pytest.raises(ValueError, match="a name for Glue"):
        routing.tables_for("events", "shop.big-orders")


def test_a_postgres_url_keeps_its_security_and_its_odd_characters():
    keys = {
        "uri": "jdbc:postgresql://[::1]:5433/my%20db?ssl=true&user=a%40b",
        "jdbc.password": "p@ss/:?#",
        "jdbc.currentSchema": "lake -c x=y",
    }
    url = settings(JDBC | keys).database_url()
    assert url[1:6] == ("a@b", "p@ss/:?#", "::1", 5433, "my db")
    assert url.query["sslmode"] == "verify-full"
    assert url.query["options"].strip() == r"-c search_path=lake\ -c\ x=y"


def test_the_environment_fills_in_and_there_is_always_a_region(no_aws, monkeypatch):
    assert Access.of(settings(JDBC))[:2] == ("us-east-1", None)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:7")
    assert Access.of(settings(JDBC))[:2] == ("eu-west-1", "http://127.0.0.1:7")
    hadoop = {f"{S3A}endpoint": "store.example", f"{S3A}endpoint.region": "ru-central1"}
    assert Access.of(settings(JDBC | hadoop))[:2] == ("ru-central1", "https://store.example")
    assert settings(JDBC | {f"{S3A}endpoint": "s3.us-west-2.amazonaws.com"}).region == "us-west-2"


def test_a_static_providers_keys_and_a_store_that_may_not_delete(no_aws, minio, bucket):
    keys = {
        "s3.endpoint": minio.endpoint,
        "s3.delete-enabled": "false",
        "client.credentials-provider": STATIC,
        "client.credentials-provider.access-key-id": minio.access_key,
        "client.credentials-provider.secret-access-key": minio.secret_key,
    }
    store = Warehouse.of(settings(JDBC | keys))
    put(store, f"s3://{bucket}/a", b"1")
    store.delete(f"s3://{bucket}/a")
    assert len(store.list(f"s3://{bucket}")) == 1


def test_hadoops_keys_and_listing_and_deleting(minio, bucket):
    keys = {
        f"{S3A}endpoint": f"127.0.0.1:{minio.port}",
        f"{S3A}connection.ssl.enabled": "false",
        f"{S3A}path.style.access": "true",
        f"{S3A}access.key": minio.access_key,
        f"{S3A}secret.key": minio.secret_key,
        f"{S3A}aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    store, root = Warehouse.of(settings(JDBC | keys)), f"s3n://{bucket}/t"
    names = ["/a", "/a#copy", "/k=1%2F2/b?c"]
    for name in (*names, "2/sibling"):
        put(store, root + name, b"123")
    listed = sorted(store.list(root))
    assert [file[:2] for file in listed] == [(root + name, 3) for name in names]
    assert all(abs(file.modified_ms / 1000 - time.time()) < 600 for file in listed)
    for name in (*names[1:], "/gone"):
        store.delete(root + name)
    assert [file.location for file in store.list(f"{root}/")] == [f"{root}/a"]
    assert store.list(f"{root}/none") == []


@pytest.mark.parametrize("scheme", ["file://", "file:", ""])
def test_a_table_cannot_reach_the_workers_files(minio, tmp_path, scheme):
    store = Warehouse.of(settings(JDBC | store_keys(minio)))
    for call in (store.new_input, store.new_output, store.delete, store.list):
        with pytest.raises(Fatal, match="only S3"):
            call(f"{scheme}{tmp_path}/x")


def test_a_role_is_assumed_with_the_workers_credentials(no_aws, minio, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    store = Warehouse.of(settings(JDBC | {"client.assume-role.arn": ROLE}))
    with pytest.raises(Transient, match="found no AWS credentials"):
        store.list(f"s3://{bucket}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.secret_key)
    put(store, f"s3://{bucket}/a", b"1")
    keys = store.access(f"s3://{bucket}/a").keys
    assert keys.token and keys.access_key != minio.access_key
    assert len(store.list(f"s3://{bucket}")) == 1

    only = {"client.credentials-provider": "com.amazonaws.auth.profile.ProfileCredentialsProvider"}
    with pytest.raises(Transient, match="found no AWS credentials"):
        Warehouse.of(settings(JDBC | only)).list(f"s3://{bucket}")


def test_sql_layout_v0_is_upgraded_when_asked_and_a_view_is_no_table(minio, bucket, tmp_path):
    path = tmp_path / "catalog.db"
    keys = JDBC | store_keys(minio) | {"uri": f"jdbc:sqlite:{path}", "warehouse": f"s3://{bucket}"}
    with pytest.raises(Transient, match="no such table"):
        opened(keys | {"jdbc.init-catalog-tables": "false"})
    name = new_table(opened(keys))
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
    catalog = opened(keys | {"jdbc.schema-version": "V1"})
    assert catalog.find(name)
    database.execute("UPDATE iceberg_tables SET iceberg_type = 'VIEW'")
    database.close()
    assert catalog.find(name) is None
