"""A bucket on MinIO as a `Store`: conditions, reading, faults, and the options of a write."""

import base64
import random
from dataclasses import replace
from urllib.parse import quote

import pytest
from aiohttp import web

from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.targets.objects import patience
from tailrace.targets.objects.stamps import Stamp
from tailrace.targets.objects.store import Unreadable
from tailrace.targets.objects.uploads import Draft, Uploader
from tailrace.targets.s3.confluent import ROLE_PROVIDER
from tests.support.s3 import confluent_store, proxied, read_objects, s3_client

CUSTOMER_KEY = base64.b64encode(bytes(range(32))).decode()
either_way = pytest.mark.parametrize("in_parts", [False, True], ids=["one put", "multipart"])


@pytest.fixture
async def proxy(minio):
    async with proxied(minio) as proxy:
        yield proxy


@pytest.fixture
def connection(minio, bucket, proxy):
    place = {"s3.bucket.name": bucket, "store.url": proxy.endpoint, "s3.retry.backoff.ms": "1"}
    pair = {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    return lambda keys=None: confluent_store(place | pair | (keys or {})).connection()


@pytest.fixture
async def store(connection):
    async with connection().open() as store:
        await put(store, "first", b"")
        yield store


async def put(store, name, body, overwrite=False, in_parts=False, metadata=None):
    upload = store.upload(name, metadata or {})
    if in_parts:
        await upload.send(1, body)
    return await upload.complete(b"" if in_parts else body, overwrite=overwrite)


@either_way
async def test_only_the_version_that_was_found_is_replaced(store, in_parts):
    assert await store.find("k") is None
    assert await put(store, "k", b"one", False, in_parts, {"tailrace-file": "1"})
    assert not await put(store, "k", b"two", False, in_parts)
    found = await store.find("k")
    assert found.metadata == {"tailrace-file": "1"}
    assert await put(store, "k", b"three", found.version, in_parts)
    assert not await put(store, "k", b"four", found.version, in_parts)
    assert await store.read("k", 0, 99) == b"three" and await store.find("other") is None


@pytest.mark.parametrize("writers", ["b", "bb", "bbb", "bc"])
async def test_a_late_write_is_refused_although_the_bytes_that_it_saw_return(store, writers):
    uploaders = {name: Uploader(store, topics_may_merge=False) for name in "abc"}

    async def write(writer, offset, body):
        stamp = Stamp(0, "log", offset)
        draft = Draft(store, "k", stamp.metadata, None, stamp, None)
        draft.body = body
        await uploaders[writer].complete([draft])

    await write("a", 0, b"on")
    seen = await store.find("k")
    for offset, writer in enumerate(writers, 2):
        await write(writer, offset, body := b"on" if offset % 2 else b"off")
        assert not await put(store, "k", b"late", seen.version)
        assert await store.read("k", 0, 9) == body
    await write(writers[-1], 9, b"on")
    assert not await put(store, "k", b"late", seen.version)


async def test_a_deleted_version_is_no_fault(store, proxy):
    # MinIO creates the object, and S3 refuses.
    assert await put(store, "gone", b"", '"0123"')
    proxy.answer = lambda request: (404, "NoSuchKey")
    assert not await put(store, "gone too", b"", '"0123"')


async def test_any_name_is_signed_listed_and_read_as_it_is(store, proxy, minio, bucket):
    draw = random.Random(3)
    names = {"n/" + "".join(draw.choices("a é+%2F?=#&~*'😀\t:;", k=9)) + "z" for _ in range(25)}
    for name in names:
        assert await put(store, name, name.encode(), metadata={"note": "two  spaces"})
        assert (await store.find(name)).metadata == {"note": "two  spaces"}
    assert not any("amz-sdk-request" in sent for sent in proxy.headers[4:]), "not the shortcut"
    assert read_objects(minio, bucket, "n/") == {name: name.encode() for name in names}
    listed = [entry async for page in store.listing("n/") for entry in page]
    assert sorted(listed) == sorted((name, len(name.encode())) for name in names)
    name = min(names)
    ranges = [(1, 4), (4, 4), (3, 99), (98, 99)]
    assert [await store.read(name, *at) for at in ranges] == [name.encode()[a:b] for a, b in ranges]


async def test_a_listing_goes_on_over_pages(store):
    def one_a_page(params, **_):
        params["MaxKeys"] = 1

    store._client.meta.events.register("provide-client-params.s3.ListObjectsV2", one_a_page)
    await put(store, "second", b"..")
    assert [page async for page in store.listing("")] == [[("first", 0)], [("second", 2)]]


async def test_a_missing_right_is_named(store, proxy):
    proxy.answer = lambda request: (403, "AccessDenied")
    with pytest.raises(Unreadable, match="s3:GetObject"):
        await store.find("k")
    with pytest.raises(Fatal, match="need s3:GetObject"):
        await store.read("k", 0, 1)
    with pytest.raises(Fatal, match="need s3:ListBucket"):
        await anext(store.listing(""))
    with pytest.raises(Fatal, match="need s3:PutObject and s3:GetObject"):
        await put(store, "k", b"", '"0123"')


async def test_a_token_that_expires_before_a_look_restarts_the_task(store, proxy):
    proxy.answer = lambda request: (400, "ExpiredToken")
    with pytest.raises(Transient, match="ExpiredToken"):
        await store.find("k")
    proxy.answer = lambda request: request.method == "HEAD" and (400, None)
    with pytest.raises(Fatal, match="400"):
        await store.find("k")


async def test_a_missing_bucket_is_named_by_confluents_key(connection):
    with pytest.raises(Fatal, match=r"check s3\.bucket\.name"):
        async with connection({"s3.bucket.name": "mistyped"}).open():
            pass


@either_way
@pytest.mark.parametrize("fault", [(503, "SlowDown"), (502, None), "hang up"], ids=str)
async def test_an_outage_is_waited_out_in_sight(store, proxy, in_parts, fault):
    shown = []

    def recover(problem):
        shown.append(problem)
        proxy.answer = lambda request: None

    store.patience.watch(recover)
    proxy.answer = lambda request: fault
    assert await put(store, "k", b"kept", in_parts=in_parts)
    assert "waiting for the store" in shown[0] and shown[1:] == [None]
    assert await store.read("k", 0, 9) == b"kept"


async def test_a_download_that_breaks_off_is_repeated(store, proxy):
    await put(store, "k", b"the whole")
    faults = ["break off"]
    proxy.answer = lambda request: faults and faults.pop()
    assert await store.read("k", 0, 9) == b"the whole" and not faults


async def test_patience_ends(store, proxy, monkeypatch):
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0.05)
    shown = []
    store.patience.watch(shown.append)
    proxy.answer = lambda request: (503, "SlowDown")
    with pytest.raises(Transient, match="SlowDown"):
        await put(store, "a", b"")
    assert not any(shown[-1:])


async def test_a_race_repeats_a_put_but_ends_an_upload_in_parts(store, proxy):
    races = []
    proxy.answer = lambda request: "If-None-Match" in request.headers and races and races.pop()
    races.append((409, "ConditionalRequestConflict"))
    assert await put(store, "a", b"")
    races.append((409, "ConditionalRequestConflict"))
    with pytest.raises(Transient, match="ConditionalRequestConflict"):
        await put(store, "b", b"part", in_parts=True)
    assert await store.find("b") is None


async def test_a_completion_that_fails_after_its_status_line_is_no_success(store, proxy):
    proxy.answer = lambda request: "If-None-Match" in request.headers and (200, "InternalError")
    with pytest.raises(Transient, match="InternalError"):
        await put(store, "k", b"part", in_parts=True)


async def test_the_shortcut_sends_what_the_client_sends(connection, proxy, minio, bucket):
    keys = {
        "s3.acl.canned": "Bucket-Owner-Full-Control",
        "s3.object.tagging": "true",
        "s3.object.tagging.key.value.pairs": "team: data lake, at:a:b+c",
    }
    async with connection(keys).open() as store:
        for name in "abc":
            await put(store, name, b"same", in_parts=name == "c", metadata={"m": "1"})
    by_client, by_shortcut = (
        {name.lower(): text for name, text in sent.items()} for sent in proxy.headers[1:3]
    )
    differing = {name for name, _ in by_client.items() ^ by_shortcut.items()} - {"x-amz-date"}
    assert differing == {"authorization", "expect", "amz-sdk-invocation-id", "amz-sdk-request"}
    assert by_client["x-amz-acl"] == "bucket-owner-full-control"
    for name in "abc":
        tags = s3_client(minio).get_object_tagging(Bucket=bucket, Key=name)["TagSet"]
        assert {tag["Key"]: tag["Value"] for tag in tags} == {"team": "data lake", "at": "a:b+c"}


async def test_the_shortcut_follows_the_client_to_the_buckets_region(connection, proxy):
    def redirect(request):
        if "/us-east-1/" not in request.headers["Authorization"]:
            return web.Response(status=301, headers={"x-amz-bucket-region": "us-east-1"})
        return None

    proxy.answer = redirect
    async with connection({"s3.region": "eu-west-1"}).open() as store:
        assert await put(store, "a", b"") and await put(store, "b", b"")
    assert "amz-sdk-request" not in proxy.headers[-1]


async def test_a_kms_key_is_asked_for(connection, proxy):
    proxy.answer = lambda request: request.method == "PUT" and (403, "AccessDenied")
    keys = {"s3.ssea.name": "aws:kms", "s3.sse.kms.key.id": "alias/a"}
    async with connection(keys).open() as store:
        with pytest.raises(Fatal, match="kms:GenerateDataKey"):
            await put(store, "k", b"")
    assert proxy.headers[-1]["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/a"


async def test_a_customers_key_goes_with_every_request_for_contents(connection, proxy):
    keys = {"s3.ssea.name": "aes256", "s3.sse.customer.key": CUSTOMER_KEY}
    # MinIO takes such a key only over TLS, so the proxy answers.
    secure = connection(keys | {"store.url": "https://127.0.0.1:1"})
    proxy.answer = lambda request: (200, None) if request.method == "PUT" else (403, "AccessDenied")
    async with replace(secure, endpoint=proxy.endpoint).open() as store:
        assert await put(store, "a", b"") and await put(store, "b", b"")
        for call in (store.find("a"), store.read("a", 0, 1), put(store, "c", b"", in_parts=True)):
            with pytest.raises(Fatal):
                await call
    assert len(proxy.headers) == 6 and CUSTOMER_KEY not in repr(secure)
    for sent in proxy.headers[1:]:
        assert sent["x-amz-server-side-encryption-customer-key"] == CUSTOMER_KEY
        assert "x-amz-server-side-encryption" not in sent


async def test_requests_go_through_the_proxy_that_is_named(connection, proxy, minio):
    login = {"s3.proxy.user": "me", "s3.proxy.password": "p@ss:/"}
    keys = {"store.url": minio.endpoint, "s3.proxy.url": proxy.endpoint, **login}
    async with connection(keys).open() as store:
        assert await put(store, "a", b"") and await put(store, "b", b"")
    expected = "Basic " + base64.b64encode(b"me:p@ss:/").decode()
    assert [sent["Proxy-Authorization"] for sent in proxy.headers] == [expected] * 3
    with pytest.raises(Transient, match="proxy") as raised:
        async with connection(keys | {"s3.proxy.url": "http://127.0.0.1:1"}).open():
            pass
    assert quote("p@ss") not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "at_fault"),
    [
        ({"s3.credentials.provider.class": "com.example.DefaultCredentialsProvider"}, None),
        ({"s3.credentials.provider.class": ROLE_PROVIDER}, "s3.credentials.provider.sts.role.arn"),
        (
            {"s3.credentials.provider.sts.role.arn": "arn:aws:iam::123456789012:role/r"},
            "s3.credentials.provider.class",
        ),
        ({"s3.credentials.provider.token.file": "/token"}, None),
        ({"s3.sse.kms.key.id": "alias/a"}, None),
        ({"s3.sse.customer.key": "hunter2", "s3.ssea.name": "AES256"}, None),
        ({"s3.sse.customer.key": CUSTOMER_KEY, "s3.ssea.name": "AES256"}, None),
        ({"s3.object.tagging.key.value.pairs": "team=data"}, None),
        ({"s3.proxy.url": "http://me:hunter2@127.0.0.1:port"}, None),
        ({"s3.wan.mode": "true"}, None),
        ({"storage.class": "com.example.Storage"}, None),
        ({"aws.s3.endpoint": "http://127.0.0.1:1"}, None),
    ],
)
def test_confluents_keys_are_refused_by_name(keys, at_fault):
    with pytest.raises(InvalidConfig) as raised:
        confluent_store(keys)
    assert list(raised.value.problems) == [at_fault or next(iter(keys))]
    assert "hunter2" not in str(raised.value)
