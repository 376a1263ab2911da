"""What only OpenSearch does. A gateway stands in for the security plugin."""

import asyncio
import base64
import contextlib
import ssl
import traceback
from decimal import Decimal

import aiohttp
import pyarrow as pa
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.opensearch import bulk, client
from tests.support.certificates import issue
from tests.transfer.documents.stores import json_column, store, stored
from tests.transfer.runs import UPSERTS, Run

pytestmark = pytest.mark.slow


@contextlib.asynccontextmanager
async def gateway(search, refusal, tls=None):
    """Passes a request on to the server unless `refusal` gives it a status."""

    async def handle(request):
        body = await request.content.read()
        if status := refusal(request):
            return web.json_response({"error": str(request.headers)}, status=status)
        url, headers = search.server.url + request.raw_path, {"Content-Type": "application/json"}
        async with aiohttp.request(request.method, url, data=body, headers=headers) as answer:
            return web.json_response(body=await answer.read(), status=answer.status)

    server = RawTestServer(handle)
    await server.start_server(ssl=tls)
    search.config["target.hosts"] = f"{server.host}:{server.port}"
    try:
        yield
    finally:
        await server.close()


def block_writes(search, is_blocked):
    """As for a full disk. Each item of a bulk request then gets the status 429."""
    settings = {"index.blocks.read_only_allow_delete": is_blocked}
    assert search.server.request("PUT", f"/{search.name}/_settings", settings)["acknowledged"]


async def test_a_mapping_conflict_sets_aside_only_its_record(search):
    run = Run(search)
    search.create_index(run.topic, v={"properties": {"n": {"type": "ip"}}})
    values = [{"n": "10.0.0.1"}, {"n": "hunter2"}, "text", {"n": "10.0.0.2"}]
    run.send(*({"id": key, "v": value} for key, value in enumerate(values)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,v:any"})
    assert run.rows("id") == [0, 3]
    [(first, reason), (second, _)] = run.rows("_offset", "reason", suffix="_unparsed")
    assert (first, second) == (1, 2)
    assert "[v.n] of type [ip]" in reason and "hunter2" not in reason


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("long", pa.array([2**63 - 1, 2**63], pa.uint64())),
        ("double", pa.array([2**53, 2**53 + 1])),
        ("long", pa.array([2.0, 1.5])),
        ("float", pa.array([0.5, 0.1 + 0.2])),
        ("integer", json_column("[1,2]", '[1,"2.5"]')),
    ],
)
async def test_a_value_that_its_field_would_change_is_refused(search, kind, column):
    search.create_index(search.name, v={"type": kind})
    assert list(await store(search, {"id": [0, 1], "v": column})) == [1]
    assert list(stored(search, "v")) == [0]


async def test_large_numbers_are_found_exactly(search):
    exact = [Decimal("1" * 30 + ".5"), Decimal("1" * 30 + ".6")]
    await store(search, {"id": pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), "v": exact})
    assert stored(search, "v") == {2**64 - 2: str(exact[0]), 2**64 - 1: str(exact[1])}
    for term in ({"id": 2**64 - 1}, {"v": str(exact[1])}):
        query = {"query": {"term": term}}
        assert search.server.request("POST", f"/{search.name}/_count", query)["count"] == 1


async def test_bytes_that_are_not_text_are_kept(search):
    await store(search, {"id": [0, 1], "v": [b"text", b"\xff\xfe"]})
    assert stored(search, "v") == {0: "text", 1: None}
    assert stored(search, "v__base64") == {0: None, 1: "//4="}


async def test_a_document_over_the_servers_limit_is_refused_alone(search):
    texts = ["x" * 900_000] * 3 + ["y" * 3_000_000, "z"]
    refused = await store(search, {"id": range(5), "v": texts})
    assert list(refused) == [3] and "http.max_content_length" in refused[3]
    assert sorted(stored(search, "v")) == [0, 1, 2, 4]


async def test_items_that_get_429_are_sent_again(search):
    await store(search, {"id": [0], "v": [0]})
    block_writes(search, True)
    writing = asyncio.create_task(store(search, {"id": [1, 2], "v": [1, 2]}))
    await asyncio.sleep(0.6)
    assert not writing.done()
    block_writes(search, False)
    assert await writing == {}
    assert stored(search, "v") == {0: 0, 1: 1, 2: 2}


async def test_a_lasting_429_sets_nothing_aside(search, monkeypatch):
    monkeypatch.setattr(bulk, "PAUSES", (0,))
    await store(search, {"id": [0]})
    block_writes(search, True)
    with pytest.raises(Transient, match="429"):
        await store(search, {"id": [1]})


async def test_requests_that_get_429_are_sent_again(search, monkeypatch):
    monkeypatch.setattr(client, "PAUSES", (0, 0))
    statuses = iter([429, 429, None] * 100)
    async with gateway(search, lambda _: next(statuses)):
        assert await store(search, {"id": [1], "v": [1]}) == {}
    assert stored(search, "v") == {1: 1}


async def test_a_closed_index_sets_nothing_aside(search):
    await store(search, {"id": [0]})
    search.server.request("POST", f"/{search.name}/_close")
    with pytest.raises(Fatal, match="index_closed"):
        await store(search, {"id": [1]})


async def test_an_alias_of_several_indexes_takes_no_updates(search):
    for number in (1, 2):
        alias = {search.name: {"is_write_index": number == 2}}
        search.server.request("PUT", f"/{search.name}-{number}", {"aliases": alias})
    search.server.request("PUT", f"/{search.name}-1/_doc/1", {"id": 1, "v": "old"})
    with pytest.raises(Fatal, match="cannot take updates"):
        await store(search, {"id": [1], "v": ["new"]})


async def test_versions_of_another_program_are_reported(search):
    path = f"/{search.name}/_doc/1?version_type=external&version={2**62}"
    search.server.request("PUT", path, {"id": 1})
    with pytest.raises(Fatal, match="another program"):
        await store(search, {"id": [1]})


async def test_a_login_goes_over_verified_tls(search, tmp_path, caplog):
    caplog.set_level("DEBUG")
    authority, password = issue("authority"), "hunter2:пароль"
    identity = issue("server", authority)
    (pem := tmp_path / "server.pem").write_text(identity.key_pem() + identity.certificate_pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    token = base64.b64encode(f"me:{password}".encode()).decode()

    def refusal(request):
        if request.headers.get("Authorization") != f"Basic {token}":
            return 401
        return 403 if is_reader and request.method == "PUT" else None

    async def fails(message, keys):
        search.config = good | keys
        with pytest.raises(Fatal, match=message) as raised:
            await store(search, {"id": [2], "v": [2]})
        said = "".join(traceback.format_exception(raised.value)) + caplog.text
        assert "hunter2" not in said and token[:12] not in said

    async with gateway(search, refusal, tls):
        search.config |= {"target.user": "me", "target.password": password, "target.tls": "true"}
        search.config["target.tls.ca"] = authority.certificate_pem
        good, is_reader = search.config, False
        await store(search, {"id": [1], "v": [1]})
        await fails("refused the login", {"target.password": f"{password}!"})
        await fails("not trusted", {"target.tls.ca": issue("other").certificate_pem})
        is_reader = True
        await fails("lacks the right to PUT", {})
    assert stored(search, "v") == {1: 1}
