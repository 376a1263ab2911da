"""A transfer's function: over HTTP on loopback, and as a plugin."""

import asyncio
import base64
import itertools
import json
import logging
import ssl

import pytest
from aiohttp import web

from tailrace.config.secrets import MASK, connector_secret_keys, masked, unmasked
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.core.events import Drain
from tailrace.targets.transfer import function as calling
from tests.support import certificates
from tests.support.plugins import forgetting_plugins_and_secrets, write_package
from tests.transfer.runs import APPENDS, UPSERTS, numbered

TOKEN = "t0ken-of-the-function"
PLUGIN = """
from tailrace.config.keys import REQUIRED, Settings, key
from tailrace.formats.functions import Function

class Keys(Settings):
    word: str = key("word", REQUIRED, "Takes the place of 0.", secret=True)

def apply(settings, value):
    if value == b"raise":
        raise KeyError(value)
    return {b"drop": None, b"text": "text"}.get(value, value.replace(b"0", settings.word.encode()))

SWAP = Function(Keys, apply)
"""


def answer(result, value=b""):
    return {"result": result, "kinesis": {"data": base64.b64encode(value).decode()}}


class Endpoint:
    def __init__(self):
        self.requests, self.bodies = [], []
        self.process = lambda value: answer("Ok", value)
        #: Responses to give before proper ones. A number is a wait in seconds.
        self.script = []

    async def start(self, tls=None):
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self.runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls).start()
        url = f"http{'s' if tls else ''}://127.0.0.1:{self.runner.addresses[0][1]}/call"
        self.keys = APPENDS | {"function.url": url, "function.token": TOKEN}

    def given(self):
        return [json.loads(body)["Records"] for body in self.bodies]

    async def _handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.read())
        if self.script:
            if isinstance(scripted := self.script.pop(0), web.Response):
                return scripted
            await asyncio.sleep(scripted)
        values = (base64.b64decode(record["kinesis"]["data"]) for record in self.given()[-1])
        return web.json_response({"Records": [*map(self.process, values)]})


@pytest.fixture
async def endpoint(monkeypatch):
    monkeypatch.setattr(calling, "FIRST_PAUSE", 0.001)
    endpoint = Endpoint()
    await endpoint.start()
    yield endpoint
    await endpoint.runner.cleanup()


@pytest.fixture(scope="module")
def swap(memory_target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("function")
    with forgetting_plugins_and_secrets():
        write_package(folder, "swap_function", PLUGIN, {"function": {"swap": "SWAP"}})
        plugins.search_also([str(folder)])
        yield APPENDS | {"function.plugin": "swap", "function.plugin.word": "7"}


async def test_a_request_has_the_format_of_data_transfer(run, endpoint):
    run.send(None, b"\xff\x00", partition=3)
    await run.deliver(endpoint.keys)
    [request] = endpoint.requests
    assert (request.method, request.content_type) == ("POST", "application/json")
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    kinesis = {"partitionKey": f"{run.topic}-3", "data": "/wA=", "sequenceNumber": 1}
    record = {"kinesis": kinesis | {"approximateArrivalTimestamp": 1_700_000_000}}
    record |= {"eventID": "1.0", "eventSource": "YDS", "eventName": "dt:yds:record"}
    assert endpoint.given() == [[record | {"eventVersion": "1.0", "invokeIdentityArn": "tm"}]]


async def test_each_result_has_its_effect(run, endpoint):
    results = [answer("Ok", b'{"id":10}\n{"id":11}'), {"result": "Dropped"}]
    results += [answer("ProcessingFailed", b'{"id":99}'), answer("Ok", b"broken")]
    endpoint.process = lambda value: results[json.loads(value)["id"]]
    run.send(*numbered(range(4)))
    await run.deliver(endpoint.keys)
    assert run.rows("id", "_offset") == [(10, 0), (11, 0)]
    assert run.rows("id", suffix="_ProcessingFailed") == [2]
    assert run.rows("_offset", "unparsed_row", suffix="_unparsed") == [(3, b"broken")]
    assert run.kafka.positions[run.tp].offset == 4


async def test_null_and_empty_values_go_on_unseen(run, endpoint):
    run.send(b"a", b"", None, b"b")
    await run.deliver({"function.url": endpoint.keys["function.url"], "parser": "raw"})
    assert [record["eventID"] for call in endpoint.given() for record in call] == ["0.0", "3.0"]
    assert run.rows("offset", "value") == [(0, b"a"), (1, b""), (2, None), (3, b"b")]


async def test_a_call_waits_for_the_interval_or_a_full_buffer(run, endpoint):
    keys = endpoint.keys | {"function.buffer.size": "2 kB", "function.flush.interval": "1m 30S"}
    run.send(*numbered([0]))
    async with run.task(keys) as task:
        await task.consume()
        await task.tick(89)
        assert not endpoint.requests and not run.kafka.positions and run.kafka.budget.used
        await task.tick(1)
        assert len(endpoint.requests) == 1
        run.send(*numbered(range(1, 40)), b'{"id":40,"pad":"%s"}' % (b"x" * 5000))
        await task.consume()
        assert sum(map(len, endpoint.given())) == 41
        await task.put(Drain())
    *usual, large = map(len, endpoint.bodies)
    assert 1500 < max(usual) <= 2000 < large and len(endpoint.given()[-1]) == 1
    assert run.rows("id") == list(range(41))


def records(*answers):
    return lambda: web.json_response({"Records": answers})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: web.Response(status=500, text=TOKEN), "status 500"),
        (lambda: web.Response(status=307, headers={"Location": "/other"}), "redirects are not"),
        (lambda: web.Response(text=f"<p>{TOKEN}"), "did not answer with JSON"),
        (lambda: web.Response(body=b" " * 5000), "answered with over"),
        (records(), "0 records for 1"),
        (records(answer("Ok"), answer("Ok")), "2 records for 1"),
        (records({"result": "Ok"}), "base64 kinesis.data"),
        (records({"result": "Ok", "kinesis": {"data": "{no base64}"}}), "base64 kinesis.data"),
        (records({"result": TOKEN}), "other than Ok"),
        (lambda: 30, "no answer in 300ms"),
    ],
)
async def test_a_bad_call_is_retried_and_then_commits_nothing(
    run, endpoint, fault, cause, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(calling, "MAX_REPLY_BYTES", 4000)
    keys = endpoint.keys | {"function.retries": "1"}
    run.send(*numbered([0]))
    endpoint.script = [fault(), fault()]
    with pytest.raises(Transient, match=cause) as raised:
        await run.deliver(keys | ({"function.timeout": "300ms"} if "300ms" in cause else {}))
    assert [request.path for request in endpoint.requests] == ["/call"] * 2
    assert (run.rows("id"), run.kafka.positions) == ([], {})
    assert TOKEN not in f"{raised.value} {raised.value.__context__} {caplog.text}"
    endpoint.script = [web.Response(status=503)]
    await run.deliver(keys)
    assert run.rows("id") == [0]


async def test_https_needs_a_trusted_certificate(run, endpoint, tmp_path):
    authority = certificates.issue("authority")
    server = certificates.issue("server", authority)
    (tmp_path / "server.pem").write_text(server.key_pem() + server.certificate_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    await endpoint.runner.cleanup()
    await endpoint.start(tls)
    run.send(*numbered([0]))
    with pytest.raises(Transient, match=r"cannot be reached.*Certificate"):
        await run.deliver(endpoint.keys)
    assert not endpoint.requests
    saved = "\ufeff" + authority.certificate_pem.replace("\n", "\r\n")
    await run.deliver(endpoint.keys | {"function.tls.ca": saved})
    assert run.rows("id") == [0]


@pytest.mark.parametrize(
    "step", ["before the database commits", "after the database commits", "before commit"]
)
async def test_a_function_that_never_answers_alike_doubles_nothing(run, endpoint, step):
    def crash(reached):
        if reached == step:
            raise Transient("crash")

    fresh = itertools.count()
    endpoint.process = lambda value: answer(
        "Ok", json.dumps(json.loads(value) | {"id": next(fresh)}).encode()
    )
    run.send(*numbered(range(3)))
    run.kafka.on_step = run.target.database.on_step = crash
    with pytest.raises(Transient, match="crash"):
        await run.deliver(endpoint.keys | UPSERTS)
    run.kafka.on_step = run.target.database.on_step = lambda reached: None
    run.send(*numbered([3]))
    await run.deliver(endpoint.keys | UPSERTS)
    assert run.rows("amount") == [0, 1, 2, 3]


async def test_a_plugin_changes_drops_and_fails_records(run, swap):
    run.send(b'{"id":0}', b"drop", b"raise")
    await run.deliver(swap)
    assert run.rows("id") == [7]
    assert run.rows("unparsed_row", suffix="_ProcessingFailed_unparsed") == [b"raise"]
    run.send(b"text")
    with pytest.raises(Fatal, match="returned a str"):
        await run.deliver(swap)


def test_secrets_are_masked_and_kept_only_for_their_own_address(run, swap):
    secrets = {"function.token": TOKEN, "function.plugin.word": "7", "target.word": "sesame"}
    config = run.config(swap | secrets | {"function.url": "http://127.0.0.1:1/"})
    keys = connector_secret_keys(config)
    shown = masked(config, keys)
    assert shown == config | dict.fromkeys(secrets, MASK)
    assert unmasked(shown, config, keys) == config
    for changed in ({"function.url": "http://127.0.0.1:2/"}, {"target": "postgresql"}):
        with pytest.raises(InvalidConfig):
            unmasked(shown | changed, config, keys)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("function.url", "127.0.0.1/call"),
        ("function.token", f"{TOKEN}\r\nX-Other: 1"),
        ("function.buffer.size", "4 MB"),
        ("function.flush.interval", "10"),
        ("function.timeout", "0s"),
        ("function.tls.ca", "no certificate"),
        ("function.plugin", "swap"),
        ("table.name", "${topic}"),
        ("target", "postgres-ish"),
    ],
)
async def test_a_bad_key_is_refused_by_name(run, swap, name, value):
    with pytest.raises(InvalidConfig) as raised:
        await run.deliver({"function.url": "http://127.0.0.1:1/", name: value})
    assert [*raised.value.problems] == [name] and TOKEN not in str(raised.value)
