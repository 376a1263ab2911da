"""Whom requests are signed as, against MinIO and its token service."""

import os
from datetime import timedelta

import pytest

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.s3.confluent import ROLE_PROVIDER
from tailrace.targets.s3.credentials import sign_in
from tests.support.archive import s3_settings
from tests.support.s3 import confluent_store, list_keys, proxied

ARN = "arn:minio:iam:::role/archive"
NO_PAIR = {"aws.access.key.id": "", "aws.secret.access.key": ""}


@pytest.fixture(autouse=True)
def bare_worker(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def worker_identity(bare_worker, monkeypatch, minio):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.secret_key)


@pytest.fixture
async def sts(minio):
    async with proxied(minio) as proxy:
        yield proxy


@pytest.fixture
def role(minio, bucket, sts, worker_identity):
    return s3_settings(
        {
            "aws.s3.bucket.name": bucket,
            "aws.s3.endpoint": minio.endpoint,
            "aws.sts.role.arn": ARN,
            "aws.sts.role.external.id": "ours",
            "aws.sts.role.session.duration": "900",
            "aws.sts.config.endpoint": sts.endpoint,
        }
    )


async def put(store, name):
    assert await store.upload(name, {}).complete(b"", overwrite=False)


async def test_a_role_is_assumed_as_the_worker_and_renewed_before_it_ends(role, sts, minio, bucket):
    async with role.open_store() as store:
        await put(store, "a")
        await put(store, "b")
        assert len(sts.bodies) == 1 and minio.access_key in sts.headers[0]["Authorization"]
        assert b"ExternalId=ours" in sts.bodies[0] and b"DurationSeconds=900" in sts.bodies[0]
        credentials = store._client._request_signer._credentials
        first = await credentials.get_frozen_credentials()
        credentials._expiry_time -= timedelta(seconds=700)
        sts.answer = lambda request: (503, "ServiceUnavailable")
        await put(store, "c")
        sts.answer = lambda request: None
        await put(store, "d")
        assert (await credentials.get_frozen_credentials()).token != first.token
    assert len(sts.bodies) == 3 and list_keys(minio, bucket) == list("abcd")


@pytest.mark.parametrize(
    ("refusal", "kind", "message"),
    [((403, "AccessDenied"), Fatal, "sts:AssumeRole"), ((400, "Throttling"), Transient, ARN)],
)
async def test_a_refused_role_is_named(role, sts, refusal, kind, message):
    sts.answer = lambda request: refusal
    with pytest.raises(kind, match=message):
        await sign_in(role.connection())


async def test_confluents_role_is_assumed_with_the_key_pair(minio, bucket, sts, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.endpoint)
    keys = {
        "s3.bucket.name": bucket,
        "store.url": minio.endpoint,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
        "s3.credentials.provider.class": ROLE_PROVIDER,
        "s3.credentials.provider.sts.role.arn": ARN,
        "s3.credentials.provider.sts.role.session.name": "nightly",
    }
    async with confluent_store(keys).open_store() as store:
        await put(store, "a")
    assert b"RoleSessionName=nightly" in sts.bodies[0] and list_keys(minio, bucket) == ["a"]


@pytest.mark.parametrize(
    ("provider", "found"),
    [
        ("", "from-env"),
        ("com.amazonaws.auth.DefaultAWSCredentialsProviderChain", "from-env"),
        ("com.amazonaws.auth.profile.ProfileCredentialsProvider", "from-file"),
        ("software.amazon.awssdk.auth.credentials.ContainerCredentialsProvider", None),
    ],
)
async def test_a_java_provider_picks_its_source(monkeypatch, tmp_path, provider, found):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-env")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    profile = "[default]\naws_access_key_id=from-file\naws_secret_access_key=dummy"
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(profile)
    connection = s3_settings(NO_PAIR | {"aws.credentials.provider": provider}).connection()
    if found:
        assert (await (await sign_in(connection)).get_credentials()).access_key == found
    else:
        with pytest.raises(Transient, match="found no AWS credentials"):
            await sign_in(connection)
