"""Noticing rotated values, stores and key files."""

import asyncio
import json
import secrets
from types import SimpleNamespace

import pytest
import urllib3

from tailrace.agents import rotation
from tailrace.agents.commands import Refusal
from tailrace.agents.inputs import plan_with_inputs, rotated
from tailrace.app import own_secrets
from tailrace.config import watching
from tailrace.config.environment import load_worker_settings, parse_worker
from tailrace.config.extensions import Provider, WorkerExtensions
from tailrace.config.keys import Settings
from tailrace.config.renewal import RenewingContext
from tailrace.config.tls import TRUST_FILE, server_context
from tailrace.config.watching import Source, Watcher
from tailrace.config.worker import WorkerSettings
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId
from tests.support.certificates import issue
from tests.support.plugins import forgetting_plugins_and_secrets
from tests.support.secured import TokenEndpoint


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=1.0)
    monkeypatch.setattr(watching, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(watching, "ASK_SECONDS", 0)
    return now


async def test_files_that_are_written_in_turn_come_to_rest_together(tmp_path, clock):
    files = [tmp_path / "id", tmp_path / "key"]
    sources, watcher = [Source.of_file(str(file)) for file in files], Watcher(None)

    async def after(seconds):
        clock.seconds += seconds
        await watcher.look(sources)
        return watcher.at_rest_since(sources)

    assert await after(0) is None
    first = await after(3)
    for file, text in [(files[0], "a"), (files[1], "half"), (files[1], "half and whole")]:
        file.write_text(text)
        assert [await after(0), await after(2)] == [None, None]
    assert first < await after(1) == await after(1)


async def test_a_provider_without_files_is_asked(clock):
    values = {"key": "old"}
    provider = Provider(Settings, lambda *_: values)
    worker = SimpleNamespace(provider=lambda _: provider, provider_settings=lambda _: (None, {}))
    sources, watcher = [Source("vault", "path", ("key",))], Watcher(worker)

    async def next_rest(last):
        async with asyncio.timeout(30):
            while watcher.at_rest_since(sources) in (None, last):
                clock.seconds += 1
                await watcher.look(sources)
                await asyncio.sleep(0.01)
        return watcher.at_rest_since(sources)

    first = await next_rest(None)
    values["key"] = "new"
    assert await next_rest(first) > first


def test_a_pool_of_urllib3_follows_its_trust_store(tmp_path):
    authority, store = issue("authority"), tmp_path / "trust.pem"
    store.write_text(issue("another").certificate_pem)
    context = RenewingContext(lambda: {TRUST_FILE: str(store)})
    pool = urllib3.PoolManager(ssl_context=context, retries=False)
    with TokenEndpoint(tls=server_context(issue("catalog", authority).as_keys())) as server:
        with pytest.raises(urllib3.exceptions.SSLError):
            pool.request("GET", server.url)
        store.write_text(authority.certificate_pem)
        assert pool.request("GET", server.url).status == 501
        with pytest.raises(urllib3.exceptions.SSLError, match="mismatch"):
            pool.request("GET", server.url.replace("127.0.0.1", "localhost"))


def test_a_key_file_restarts_any_task_and_a_store_only_a_failed_one(tmp_path):
    key, store = tmp_path / "gcs.json", tmp_path / "trust.pem"
    key.write_text(json.dumps({"private_key": "old"}))
    store.write_text(issue("old").certificate_pem)
    worker = load_worker_settings({"TAILRACE_STORE_PATHS": str(tmp_path)})[0]
    config = {
        "name": "a",
        "connector.class": "gcs",
        "topics": "t",
        "gcs.bucket.name": "bucket",
        "gcs.endpoint": "http://127.0.0.1:1",
        "gcs.credentials.path": str(key),
        "consumer.override.security.protocol": "SSL",
        f"consumer.override.{TRUST_FILE}": str(store),
    }
    spec = Spec(name="a", config=config)
    _, inputs = plan_with_inputs(spec, worker)
    store.write_text(issue("new").certificate_pem)
    key.write_text('{"private_key": "ne')
    assert rotated(spec, worker, inputs, False) == []
    assert rotated(spec, worker, inputs, True) == [str(store)]
    key.write_text(json.dumps({"private_key": "new"}))
    assert rotated(spec, worker, inputs, False) == [str(key)]


@pytest.fixture
def worker_with(monkeypatch):
    """Makes a worker's settings, in which the alias `v` stands for a provider."""

    def make(provider, more=None):
        monkeypatch.setattr(WorkerExtensions, "provider", lambda *_: provider)
        named = {"config.providers": "v", "config.providers.v.class": "env"}
        return parse_worker(named | (more or {}))[0]

    with forgetting_plugins_and_secrets():
        yield make


def test_a_credential_that_is_issued_at_each_reading_is_no_rotation(worker_with, tmp_path):
    (file := tmp_path / "id").write_text("old-id")
    issuer = Provider(
        Settings,
        lambda *_: {"key": secrets.token_hex(8), "id": file.read_text()},
        lambda path, _: [] if path == "lease" else [file],
    )
    worker = worker_with(issuer, {"tailrace.api.token": "${v:lease:key}"})
    assert worker.origin is None
    config = {"name": "a", "connector.class": "s3", "topics": "t", "aws.s3.bucket.name": "bucket"}
    config |= {"aws.s3.endpoint": "http://127.0.0.1:1", "aws.s3.region": "us-east-1"}
    config |= {"aws.access.key.id": "${v:disk:id}", "aws.secret.access.key": "${v:lease:key}"}
    spec = Spec(name="a", config=config)
    _, inputs = plan_with_inputs(spec, worker)
    assert rotated(spec, worker, inputs, False) == []
    file.write_text("new-id")
    assert rotated(spec, worker, inputs, False) == ["${v:disk:id}"]


async def test_a_new_token_is_taken_although_its_first_reading_failed(
    worker_with, tmp_path, monkeypatch
):
    readings = iter([{"token": "old-token"}, None, {"token": "new-token"}])
    provider = Provider(Settings, lambda *_: next(readings), lambda *_: [tmp_path])
    worker = worker_with(provider, {"tailrace.api.token": "${v:token}"})
    for module, name in ((own_secrets, "LOOK"), (own_secrets, "RECHECK"), (watching, "REST")):
        monkeypatch.setattr(module, f"{name}_SECONDS", 0.01)
    adopted = asyncio.Queue()
    monkeypatch.setattr(own_secrets, "_adopt", lambda _, newer, keys: adopted.put_nowait(newer))
    following = asyncio.create_task(
        own_secrets.follow_own_secrets(SimpleNamespace(settings=worker))
    )
    try:
        assert (await asyncio.wait_for(adopted.get(), 30)).api_token == "new-token"
    finally:
        following.cancel()


async def test_a_refused_restart_neither_ends_the_worker_nor_is_repeated_at_once(monkeypatch):
    spec, asked = Spec(name="a", state="RUNNING", tasks=1), []
    ended = asyncio.Future()
    ended.set_result(None)
    report = Report(state="FAILED", run=spec.run_of(0), version="")
    run = SimpleNamespace(report=report, running=ended, inputs=rotation.Inputs(edition=-1))
    cluster = SimpleNamespace(
        settings=WorkerSettings(),
        specs={"a": spec},
        statuses=SimpleNamespace(rows=dict),
        outage=None,
    )
    rounds = asyncio.Queue()

    async def refuse(*order):
        asked.append(order)
        raise Refusal("the writer is of an older release")

    def runs():
        rounds.put_nowait(None)
        return {TaskId("a", 0): run}

    monkeypatch.setattr(rotation, "submit", refuse)
    monkeypatch.setattr(rotation, "LOOK_SECONDS", 0)
    following = asyncio.create_task(rotation.Rotations(cluster, runs).follow())
    try:
        for _ in range(5):
            await asyncio.wait_for(rounds.get(), 30)
        assert len(asked) == 1
    finally:
        following.cancel()
