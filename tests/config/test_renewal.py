"""Noticing rotated values, stores and key files."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import urllib3

from tailrace.agents.inputs import plan_with_inputs, rotated
from tailrace.config import watching
from tailrace.config.environment import load_worker_settings
from tailrace.config.extensions import Provider
from tailrace.config.keys import Settings
from tailrace.config.renewal import RenewingContext
from tailrace.config.tls import TRUST_FILE, server_context
from tailrace.config.watching import Source, Watcher
from tailrace.tables.specs import Spec
from tests.support.certificates import issue
from tests.support.secured import TokenEndpoint


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=1.0)
    monkeypatch.setattr(watching, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(watching, "ASK_SECONDS", 0)
    return now


async def test_files_that_are_written_in_turn_come_to_rest_together(tmp_path, clock):
    files = [tmp_path / "id", tmp_path / "key"]
    sources, watcher = [Source("", str(file)) for file in files], Watcher(None)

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
