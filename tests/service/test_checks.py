"""Validation on real stores, catalogs and registries."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from tailrace.targets.iceberg import aws
from tailrace.targets.iceberg.storage_settings import Keys
from tests.support.archive import s3_config
from tests.support.catalogs import Line, Site, new_table, prefixed, store_keys
from tests.support.checks import Tried
from tests.support.gcs import NOWHERE, GcsProxy, gcs_config, refusal, service_account
from tests.support.kafka import create_topic
from tests.support.registry import registry  # noqa: F401
from tests.support.s3 import list_keys, proxied, s3_client

BY_KEY = {"file.name.template": "{{key}}", "file.max.records": "1", "key.converter": "string"}
SERVERS = {"jdbc": "postgres", "rest": "iceberg_rest", "glue": "glue", "hive": "hive"}


@pytest.fixture(scope="module")
def attempt(kafka, unique):
    topic = unique("checked")
    create_topic(kafka.bootstrap, topic)
    return lambda config, **more: Tried(kafka.bootstrap, config | {"topics": topic}, **more)


@pytest.fixture
def archive(minio, bucket):
    keys = {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    return s3_config({"aws.s3.bucket.name": bucket, "aws.s3.endpoint": minio.endpoint, **keys})


@pytest.fixture
def silent():
    """The address of a server that accepts connections and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def limited_keys(minio, bucket, *actions):
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    grant = {"Effect": "Allow", "Action": actions, "Resource": resources}
    sts = aws.client("sts", minio.region, minio.endpoint, Keys(minio.access_key, minio.secret_key))
    granted = sts.assume_role(
        RoleArn="arn:aws:iam::000000000000:role/any",
        RoleSessionName="limited",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [grant]}),
    )["Credentials"]
    return [granted[part] for part in ("AccessKeyId", "SecretAccessKey", "SessionToken")]


@pytest.fixture
def leftovers(minio, bucket, open_uploads):
    def listed():
        versions = s3_client(minio).list_object_versions(Bucket=bucket)
        return [*open_uploads(), *versions.get("Versions", ()), *versions.get("DeleteMarkers", ())]

    return listed


def test_a_good_bucket_passes_and_is_left_empty(attempt, archive, minio, bucket, leftovers):
    versioning = {"Status": "Enabled"}
    s3_client(minio).put_bucket_versioning(Bucket=bucket, VersioningConfiguration=versioning)
    tried = attempt(archive | BY_KEY)
    assert not (tried.failed or tried.warned or tried.untried), tried.text
    assert {"bucket write right", "bucket read right", "unfinished uploads"} <= set(tried.passed)
    assert not leftovers()


@pytest.mark.parametrize("may_delete", [True, False])
async def test_what_a_store_that_ignores_digests_has_kept_is_deleted_or_named(
    attempt, archive, minio, may_delete
):
    changes = []

    def accept(request):
        if request.method == "GET" or "uploadId" in request.query:
            return None
        changes.append((request.method, request.path, request.query.get("versionId")))
        status = 403 if request.method == "DELETE" and not may_delete else 200
        return web.Response(status=status, headers={"x-amz-version-id": "7"})

    async with proxied(minio) as proxy:
        proxy.answer = accept
        tried = await asyncio.to_thread(attempt, archive | {"aws.s3.endpoint": proxy.endpoint})
    assert bool(tried.failed) != may_delete
    assert (f"has kept s3:/{changes[0][1]}: delete it" in tried.text) != may_delete
    assert changes == [("PUT", changes[0][1], None), ("DELETE", changes[0][1], "7")]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("aws.secret.access.key", "not-the-secret", "check aws.secret.access.key"),
        ("aws.s3.bucket.name", "no-such-bucket", "check aws.s3.bucket.name"),
        ("aws.s3.endpoint", NOWHERE, "Could not connect"),
    ],
)
def test_a_bucket_out_of_reach(attempt, archive, minio, key, value, cause):
    tried = attempt(archive | {key: value, "aws.s3.backoff.max.retries": "30"})
    assert list(tried.failed) == ["bucket"] and cause in tried.failed["bucket"], tried.text
    assert "not-the-secret" not in tried.text and minio.secret_key not in tried.text


def test_each_missing_right_to_a_bucket_is_named(
    attempt, archive, minio, bucket, leftovers, monkeypatch
):
    del archive["aws.access.key.id"], archive["aws.secret.access.key"]

    def allow(*actions):
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        for name, value in zip(names, limited_keys(minio, bucket, *actions), strict=True):
            monkeypatch.setenv(name, value)

    allow("s3:PutObject")
    tried = attempt(archive)
    assert (
        not tried.failed and "s3:ListBucketMultipartUploads" in tried.warned["unfinished uploads"]
    )
    assert "s3:GetObject" in attempt(archive | BY_KEY).failed["bucket read right"]
    allow("s3:GetObject", "s3:ListBucket", "s3:ListBucketMultipartUploads")
    tried = attempt(archive | BY_KEY)
    assert list(tried.failed) == ["bucket write right"]
    assert "s3:PutObject" in tried.failed["bucket write right"]
    assert "s3:AbortMultipartUpload" in tried.warned["unfinished uploads"]
    assert not leftovers()


def test_a_bucket_on_gcs(attempt, gcs, gcs_bucket):
    with GcsProxy(gcs) as proxy:
        account = {"gcs.credentials.json": service_account(proxy.endpoint)}
        config = gcs_config(proxy.endpoint, gcs_bucket, account)
        tried = attempt(config | BY_KEY)
        assert not tried.failed and len(proxy.seen("cancel")) == 1, tried.text
        assert "storage.objects.delete" in tried.untried["bucket replace right"]
        assert "does not exist" in attempt(config | {"gcs.bucket.name": "none"}).failed["bucket"]

        proxy.always |= {"get": refusal(403), "list": refusal(403)}
        assert not attempt(config).failed
        assert "storage.objects.get" in attempt(config | BY_KEY).failed["bucket read right"]
        proxy.always["start"] = refusal(403)
        assert "storage.objects.create" in attempt(config).failed["bucket write right"]
    assert gcs.listing(gcs_bucket) == []
    assert "refused" in attempt(gcs_config()).failed["bucket"]


def test_a_schema_registry(attempt, archive, registry, minio):  # noqa: F811
    def with_registry(url):
        keys = {"schema.registry.url": url, "basic.auth.credentials.source": "USER_INFO"}
        keys |= {"basic.auth.user.info": "reader:registry-password", "max.retries": "0"}
        converter = {f"value.converter.{name}": value for name, value in keys.items()}
        converter["value.converter"] = "io.confluent.connect.avro.AvroConverter"
        return attempt(archive | converter | {"format.output.type": "jsonl"})

    assert "value schema registry" in with_registry(registry.url).passed
    for url in (NOWHERE, minio.endpoint):
        tried = with_registry(url)
        assert list(tried.failed) == ["value schema registry"] and url in tried.text
        assert "registry-password" not in tried.text


def lake(keys):
    return {"name": "lake", "connector.class": "iceberg", "iceberg.tables": "db.t", **keys}


@pytest.mark.parametrize("kind", SERVERS)
def test_each_kind_of_catalog(attempt, request, minio, bucket, kind):
    server = request.getfixturevalue(SERVERS[kind])
    with Line(server.port) as line:
        site = Site(kind, server, line, minio, bucket)
        config, catalog = lake(site.config | {"iceberg.tables": site.name}), site.open()
        assert "auto-create-enabled" in attempt(config).failed["table"]
        tried = attempt(config | {"iceberg.tables.auto-create-enabled": "true"})
        assert not tried.failed and catalog.find(site.name) is None, tried.text

        new_table(catalog, site.namespace)
        before = list_keys(minio, bucket)
        tried = attempt(config)
        assert not (tried.failed or tried.warned), tried.text
        assert {"table", "control topic", "warehouse write right"} <= set(tried.passed)
        assert list_keys(minio, bucket) == before
        with line.down():
            assert list(attempt(config).failed) == ["table" if kind == "glue" else "catalog"]


def test_a_new_catalog_is_not_laid_out_and_its_warehouse_is_tried(
    attempt, minio, bucket, leftovers, tmp_path
):
    keys = {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/catalog.db", **store_keys(minio)}
    keys |= {"warehouse": f"s3://{bucket}/lake", "iceberg.tables.auto-create-enabled": "true"}

    def changed(**changes):
        return attempt(lake(prefixed(keys | changes)))

    tried = changed()
    assert not tried.failed and "catalog" in tried.warned, tried.text
    assert "iceberg.catalog.warehouse" in changed(warehouse="s3://none/lake").failed["warehouse"]
    wrong = changed(**{"s3.secret-access-key": "not-the-secret"}).failed["warehouse"]
    assert "check iceberg.catalog.s3.secret-access-key" in wrong
    names = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
    reader = dict(zip(names, limited_keys(minio, bucket, "s3:GetObject"), strict=True))
    assert "s3:PutObject" in changed(**reader).failed["warehouse write right"]
    assert not list(tmp_path.iterdir())
    assert not leftovers()


def test_a_wrong_password_for_the_catalogs_database(attempt, postgres, minio):
    uri = f"jdbc:postgresql://{postgres.host}:{postgres.port}/{postgres.database}"
    keys = {"type": "jdbc", "uri": uri, "warehouse": "s3://none/lake", **store_keys(minio)}
    keys |= {"jdbc.user": postgres.user, "jdbc.password": "not-the-password"}
    tried = attempt(lake(prefixed(keys)))
    assert "password authentication failed" in tried.failed["catalog"]
    assert "not-the-password" not in tried.text


def test_servers_that_say_nothing_end_at_the_deadline(silent, minio):
    url = f"http://{silent}"
    catalog = lake(prefixed({"type": "rest", "uri": url, **store_keys(minio)})) | {"topics": "t"}
    for config, name in ((s3_config({"aws.s3.endpoint": url}), "bucket"), (catalog, "catalog")):
        failed = Tried(silent, config, seconds=0.5).failed
        assert set(failed) == {"brokers", name, "remaining checks"}
        assert "no answer in time" in failed[name]
