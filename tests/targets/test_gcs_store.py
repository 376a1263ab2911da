"""The store on fake-gcs-server. Rights, tokens and faults are the proxy's."""

import asyncio
import base64
import gzip
import json
import random
import threading
import traceback
from dataclasses import replace
from urllib.parse import parse_qs

import google_crc32c
import pytest
from cryptography.hazmat.primitives import serialization
from google.auth import jwt

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.gcs import store as gcs_store
from tailrace.targets.gcs.session import CHUNK_UNIT
from tailrace.targets.objects.store import Listed, Unreadable
from tests.support.gcs import (
    GcsProxy,
    gcs_settings,
    hang_up,
    lose_answer,
    private_key,
    refusal,
    service_account,
)

PART = 2 * CHUNK_UNIT
SMALL = b"small"
LARGE = random.Random(1).randbytes(2 * PART + CHUNK_UNIT + 7)
OURS = {"tailrace-file": "ours"}
both_sizes = pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])


@pytest.fixture
def proxy(gcs):
    with GcsProxy(gcs) as server:
        yield server


@pytest.fixture
def connect(proxy, gcs_bucket):
    return lambda keys=None: gcs_settings(proxy.endpoint, gcs_bucket, keys).open_store()


@pytest.fixture
def signed_in(proxy):
    return {"gcs.credentials.json": service_account(proxy.endpoint)}


@pytest.fixture
def stored(gcs, gcs_bucket):
    return lambda: gcs.objects(gcs_bucket)


async def prepare(store, name, data, metadata=OURS):
    """Send all parts at once. Returns the upload, and the body to complete it with."""
    upload = store.upload(name, metadata)
    if len(data) <= PART:
        return upload, data
    parts = [data[at : at + PART] for at in range(0, len(data), PART)]
    await asyncio.gather(*(upload.send(number, part) for number, part in enumerate(parts, 1)))
    return upload, b""


async def write(store, name, data, overwrite=False, metadata=OURS):
    upload, body = await prepare(store, name, data, metadata)
    return await upload.complete(body, overwrite=overwrite)


@pytest.mark.parametrize("size", [0, 1, PART + 1, 2 * PART, PART + CHUNK_UNIT, len(LARGE)])
async def test_an_object_shows_only_once_it_is_complete(connect, stored, size):
    async with connect() as store:
        upload, body = await prepare(store, "a", LARGE[:size])
        assert stored() == {}
        assert await upload.complete(body, overwrite=False)
        assert (await store.find("a")).metadata == OURS
    assert stored() == {"a": LARGE[:size]}


async def test_chunks_go_in_order_and_the_last_has_the_checksum_of_all(connect, proxy):
    async with connect() as store:
        await write(store, "a", LARGE)
    assert [r.headers["Content-Range"] for r in proxy.requests if r.method == "PUT"] == [
        "bytes 0-524287/*",
        "bytes 524288-1048575/*",
        "bytes 1048576-1310719/*",
        "bytes 1310720-1310726/1310727",
    ]
    checksum = base64.b64encode(google_crc32c.Checksum(LARGE).digest()).decode()
    assert proxy.seen("finish")[0].headers["X-Goog-Hash"] == f"crc32c={checksum}"


@both_sizes
async def test_a_refused_completion_can_be_repeated_with_the_version(connect, stored, data):
    async with connect() as store:
        await write(store, "a", b"first")
        stale = (await store.find("a")).version
        await write(store, "a", b"second", overwrite=True)
        upload, body = await prepare(store, "a", data)
        assert not await upload.complete(body, overwrite=False)
        assert not await upload.complete(body, overwrite=stale)
        assert stored() == {"a": b"second"}
        assert await upload.complete(body, overwrite=(await store.find("a")).version)
    assert stored() == {"a": data}


async def test_an_object_that_appears_during_an_upload_stays(connect, stored):
    async with connect() as store:
        upload, body = await prepare(store, "a", LARGE)
        await write(store, "a", b"theirs")
        assert not await upload.complete(body, overwrite=False)
        version = (await store.find("a")).version
        with pytest.raises(Transient, match="must start again"):
            await upload.complete(body, overwrite=version)
        assert stored() == {"a": b"theirs"}
        assert await write(store, "a", LARGE, overwrite=version)
    assert stored() == {"a": LARGE}


@pytest.mark.parametrize("refused_at", ["start", "finish"])
async def test_rights_to_create_and_delete_suffice(connect, proxy, stored, signed_in, refused_at):
    proxy.always = {"get": refusal(403), "list": refusal(403)}
    async with connect(signed_in) as store:
        assert await write(store, "a", LARGE[1:])
        with pytest.raises(Unreadable):
            await store.find("a")
        proxy.once["start"] = [refusal(412)] * (refused_at == "start")
        upload, body = await prepare(store, "a", LARGE)
        assert not await upload.complete(body, overwrite=False)
        with pytest.raises(Transient, match="must start again"):
            await upload.complete(body, overwrite=True)
    async with connect(signed_in) as store:
        assert not await write(store, "a", LARGE, metadata={"tailrace-file": "another"})
        upload, body = await prepare(store, "a", LARGE)
        assert not await upload.complete(body, overwrite=False)
        assert stored() == {"a": LARGE[1:]}
        assert await upload.complete(body, overwrite=True)
    assert stored() == {"a": LARGE}


async def test_the_right_to_delete_is_needed_only_to_replace(connect, proxy, signed_in):
    async with connect(signed_in) as store:
        await write(store, "a", SMALL)
        proxy.always["start"] = refusal(403)
        upload, body = await prepare(store, "a", LARGE)
        assert not await upload.complete(body, overwrite=False)
        with pytest.raises(Fatal, match=r"storage\.objects\.delete"):
            await upload.complete(body, overwrite=(await store.find("a")).version)


async def test_a_missing_right_is_named(connect, proxy, signed_in):
    proxy.always = dict.fromkeys(("get", "list", "put", "start"), refusal(403))
    async with connect(signed_in) as store:
        for data in (SMALL, LARGE[: PART + 1]):
            with pytest.raises(Fatal, match=r"gs://.*/a .*need storage\.objects\.create"):
                await write(store, "a", data)
        with pytest.raises(Fatal, match=r"storage\.objects\.delete"):
            await write(store, "a", SMALL, overwrite=True)
        for reading in (store.find("a"), store.read("a", 0, 1)):
            with pytest.raises(Unreadable, match=r"need storage\.objects\.get"):
                await reading
        with pytest.raises(Fatal, match=r"need storage\.objects\.list"):
            await anext(store.listing(""))


async def test_a_missing_bucket_is_named_even_with_no_right_to_list(proxy):
    settings = gcs_settings(proxy.endpoint, "no-such-bucket")
    with pytest.raises(Fatal, match="the bucket no-such-bucket does not exist"):
        await settings.open_store().__aenter__()
    proxy.always["list"] = refusal(403)
    async with settings.open_store() as store:
        with pytest.raises(Fatal, match="the bucket no-such-bucket does not exist"):
            await write(store, "a", SMALL)


async def test_throttling_and_broken_connections_are_ridden_out(connect, proxy, stored):
    for kind in ("list", "get", "put", "start", "chunk", "finish"):
        proxy.once[kind] = [refusal(429), hang_up, refusal(503)]
    async with connect() as store:
        assert await write(store, "small", SMALL)
        assert await write(store, "large", LARGE)
        proxy.once["get"] = [hang_up, refusal(429)]
        assert await store.read("small", 1, 3) == SMALL[1:3]
    assert stored() == {"small": SMALL, "large": LARGE}
    assert not any(proxy.once.values())


async def test_an_outage_is_transient_after_the_set_attempts(connect, proxy):
    proxy.always["put"] = refusal(429, "rate exceeded")
    async with connect({"gcs.retry.backoff.max.attempts": "3"}) as store:
        with pytest.raises(Transient, match="429 rate exceeded"):
            await write(store, "a", SMALL)
    assert len(proxy.seen("put")) == 3


@pytest.mark.parametrize("seed", range(6))
async def test_an_upload_resumes_after_unclear_answers(connect, proxy, stored, seed):
    """As GCS is documented to, the proxy keeps part of a chunk and skips bytes that it has."""
    chance, kept = random.Random(seed), 0

    def keep_some(request, forward):
        nonlocal kept
        start = int(request.headers["Content-Range"].split()[1].partition("-")[0])
        assert start <= kept and not len(request.body) % CHUNK_UNIT
        if new := request.body[kept - start :][: chance.choice([CHUNK_UNIT, PART])]:
            forward(replace(request, body=new))
            kept += len(new)
        return None if chance.random() < 0.5 else (308, {"Range": f"bytes=0-{kept - 1}"}, b"")

    proxy.always["chunk"] = keep_some
    async with connect({"gcs.retry.backoff.max.attempts": "30"}) as store:
        assert await write(store, "a", LARGE)
    assert stored() == {"a": LARGE}


@pytest.mark.parametrize(
    "fault",
    [lose_answer, lambda r, forward: forward(replace(r, body=r.body[::-1])), refusal(410)],
    ids=["doubled", "garbled", "expired"],
)
async def test_a_spoilt_upload_is_never_published(connect, proxy, stored, fault):
    proxy.once["chunk"] = [fault]
    async with connect() as store:
        upload = store.upload("a", OURS)
        with pytest.raises(Transient, match="must start again"):
            await upload.send(1, LARGE[:PART])
        await upload.abort()
    assert stored() == {}
    assert len(proxy.seen("cancel")) == 1


async def test_a_small_object_that_is_garbled_is_sent_again(connect, proxy, stored):
    proxy.once["put"] = [
        lambda r, forward: forward(replace(r, body=r.body.replace(SMALL, b"smell")))
    ]
    async with connect() as store:
        assert await write(store, "a", SMALL)
    assert stored() == {"a": SMALL}


async def test_a_lost_answer_leaves_an_object_that_is_known_as_ours(connect, proxy):
    proxy.once["put"] = [lose_answer]
    async with connect() as store:
        assert not await write(store, "a", SMALL)
        assert (await store.find("a")).metadata == OURS


async def test_only_an_unfinished_upload_is_cancelled(connect, proxy, stored):
    async with connect() as store:
        done, body = await prepare(store, "done", LARGE)
        await done.complete(body, overwrite=False)
        dropped, _ = await prepare(store, "dropped", LARGE)
        await asyncio.gather(done.abort(), dropped.abort(), store.upload("new", OURS).abort())
    assert [request.path for request in proxy.seen("cancel")] == [proxy.seen("chunk")[-1].path]
    assert list(stored()) == ["done"]


@pytest.mark.parametrize("fault", ["quoted", "unreachable"])
async def test_no_error_shows_an_uploads_id(connect, proxy, fault):
    def to_closed_port(request, forward):
        return 200, {"Location": "http://127.0.0.1:1/o?upload_id=" + "s3cr3t"}, b""

    if fault == "unreachable":
        proxy.always["start"] = to_closed_port
    proxy.always["chunk"] = lambda request, _: refusal(400, request.path)()
    async with connect() as store:
        with pytest.raises((Fatal, Transient), match=r"upload_id=\.\.\.") as caught:
            await store.upload("a", OURS).send(1, LARGE[:PART])
    secret = proxy.requests[-1].path.partition("upload_id=")[2] or "s3cr3t"
    assert secret not in "".join(traceback.format_exception(caught.value))


async def test_names_stay_text_under_their_prefix(connect, stored, monkeypatch):
    monkeypatch.setattr(gcs_store, "PAGE_SIZE", 2)
    names = sorted(["a b+c", "a%2Fb", "a/b/c", "a?alt=media&x#y", "añ☃"])
    async with connect() as store:
        await write(store, "raw", SMALL)
    async with connect({"file.name.prefix": "raw-"}) as store:
        for name in [*names, "other"]:
            await write(store, name, name.encode())
        for name in names:
            assert (await store.find(name)).metadata == OURS
            assert await store.read(name, 1, 100) == name.encode()[1:]
        pages = [page async for page in store.listing("a")]
        assert [item for page in pages for item in page] == [
            Listed(name, len(name.encode())) for name in names
        ]
        assert len(pages) == 3
        assert await store.find("raw") is None
        with pytest.raises(Fatal, match="/raw-raw does not exist"):
            await store.read("raw", 0, 1)
    assert set(stored()) == {"raw", "raw-other", *(f"raw-{name}" for name in names)}


@both_sizes
async def test_an_object_with_a_content_encoding_is_read_raw(connect, gcs, gcs_bucket, data):
    packed = gzip.compress(data, 1)
    async with connect({"gcs.object.content.encoding": "gzip"}) as store:
        await write(store, "a", packed)
        assert await store.read("a", 0, len(packed)) == packed
        assert await store.read("a", 3, 12) == packed[3:12]
        assert await store.read("a", 3, 3) == b""
        assert await store.read("a", len(packed), len(packed) + 1) == b""
    assert gcs.listing(gcs_bucket)[0]["contentEncoding"] == "gzip"


async def test_small_objects_go_at_once_with_one_request_each(connect, proxy, stored):
    all_arrived = threading.Barrier(32, timeout=60)

    def wait_for_all(request, forward):
        all_arrived.wait()
        return forward(request)

    proxy.always["put"] = wait_for_all
    async with connect({"gcs.user.agent": "acme/1"}) as store:
        assert all(await asyncio.gather(*(write(store, f"n{n}", SMALL) for n in range(32))))
    assert len(stored()) == 32
    assert [request.kind for request in proxy.requests] == ["list"] + ["put"] * 32
    assert all(request.headers["User-Agent"].startswith("acme/1") for request in proxy.requests)


@pytest.mark.parametrize("way", ["json", "path", "default"])
async def test_a_service_account_signs_in(connect, proxy, tmp_path, monkeypatch, way):
    text, path = service_account(proxy.endpoint), tmp_path / "key.json"
    path.write_text(text)
    keys = {f"gcs.credentials.{way}": {"json": text, "path": str(path), "default": "true"}[way]}
    if way == "default":
        keys["gcs.endpoint"] = ""
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.endpoint)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "none")
    proxy.once = {"put": [refusal(401)]}
    async with connect(keys) as store:
        assert await write(store, "a", SMALL)
    tokens = [request.headers["Authorization"] for request in proxy.seen("put")]
    assert tokens == ["Bearer token-1", "Bearer token-2"]
    public = private_key().public_key()
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.PKCS1)
    assertion = parse_qs(proxy.seen("token")[0].body)[b"assertion"][0]
    claims = jwt.decode(assertion, pem, clock_skew_in_seconds=60)
    assert claims["iss"] == "sink@example.invalid"
    assert claims["scope"].endswith("/devstorage.read_write")


async def test_no_credentials_means_anonymous(connect, proxy, tmp_path, monkeypatch):
    (tmp_path / "key.json").write_text(service_account(proxy.endpoint))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    proxy.always = {"list": refusal(401), "put": refusal(401)}
    async with connect() as store:
        with pytest.raises(Fatal, match="no credentials are set"):
            await write(store, "a", SMALL)
    assert [request.headers["Authorization"] for request in proxy.requests] == [None, None]


async def test_a_revoked_key_is_fatal_and_a_silent_token_server_is_not(connect, proxy, signed_in):
    proxy.always["token"] = lambda *_: (400, {}, json.dumps({"error": "invalid_grant"}).encode())
    with pytest.raises(Fatal, match=r"invalid_grant.*check the credentials"):
        await connect(signed_in).__aenter__()
    proxy.always["token"] = hang_up
    with pytest.raises(Transient, match="no token was given"):
        await connect(signed_in).__aenter__()


async def test_unusable_credentials_are_named_and_not_quoted(connect, proxy, tmp_path):
    (tmp_path / "other").write_text("hunter2")
    for name, value, problem in [
        ("path", str(tmp_path / "missing"), "missing: No such file"),
        ("path", str(tmp_path), "not a regular file"),
        ("path", str(tmp_path / "other"), "other should be a JSON object"),
        ("json", service_account(proxy.endpoint, private_key="hunter2"), "not a key in PEM"),
        ("default", "true", "default credentials were not found"),
    ]:
        keys = {f"gcs.credentials.{name}": value} | (
            {"gcs.endpoint": ""} if value == "true" else {}
        )
        with pytest.raises(Fatal, match=problem) as caught:
            await connect(keys).__aenter__()
        assert "hunter2" not in str(caught.value)
    assert proxy.requests == []
