"""Workers that lag behind one log change endpoints and transfers in seeded orders."""

import asyncio
import random

import pytest

from tailrace.core.errors import InvalidConfig
from tailrace.service import following, transfers
from tailrace.service.connectors import Conflict, NotFound
from tailrace.service.transfers import Transfers
from tailrace.service.validation import Checked
from tailrace.tables.specs import Spec
from tailrace.tables.vault import is_stored
from tests.service.test_vault_races import View, _no_kafka  # noqa: F401
from tests.support.yandex_transfers import kafka_source, postgres_target

TRANSFER = {"type": "INCREMENT_ONLY", "source_id": "in", "target_id": "out"}
SEEDS = range(40)


@pytest.fixture(autouse=True)
def _no_plugins(monkeypatch):
    async def check(*_):
        return Checked("sink", 1, [], {}, [])

    monkeypatch.setattr(transfers, "check", check)
    monkeypatch.setattr(following, "CHECK_SECONDS", 0)


def source(topic):
    return {"settings": kafka_source(topic, connection={"cluster_id": "tailrace"})}


async def workers_of(seed):
    log, rng = [], random.Random(seed)
    await Transfers(View(log, rng)).create_endpoint("in", source("old"))
    await Transfers(View(log, rng)).create_endpoint("out", {"settings": postgres_target()})
    return log, lambda: View(log, rng)


async def test_no_transfer_ever_has_a_deleted_endpoint():
    outcomes = set()
    for seed in SEEDS:
        _, worker = await workers_of(seed)
        results = await asyncio.gather(
            Transfers(worker()).create_transfer("t", TRANSFER),
            Transfers(worker()).delete_endpoint("in"),
            return_exceptions=True,
        )
        assert all(isinstance(each, Conflict | NotFound | InvalidConfig | None) for each in results)
        await (view := worker()).catch_up()
        assert all(is_stored(view.vault.row(name)) for name in view.vault.users()), seed
        outcomes.add(view["t"].exists)
    assert outcomes == {True, False}


async def test_an_update_reaches_a_transfer_though_its_worker_died_before_that():
    were_behind = set()
    for seed in SEEDS:
        _, worker = await workers_of(seed)
        await asyncio.gather(
            Transfers(worker()).create_transfer("t", TRANSFER),
            Transfers(worker()).update_endpoint("in", lambda _: source("new"), {}),
        )
        await (view := worker()).catch_up()
        were_behind |= view.vault.behind_endpoints()
        heir = asyncio.create_task(following.follow_endpoints(view))
        for _ in range(200):
            await asyncio.sleep(0)
        heir.cancel()
        assert view["t"].config["topics"] == "new", seed
    assert were_behind == {"t"}


async def test_a_later_format_is_refused_and_an_earlier_spec_opens():
    log, worker = await workers_of(0)
    await Transfers(worker()).create_transfer("t", TRANSFER)
    log[-1].transfer["format"] = 2
    log[0].entry["endpoint"]["format"] = 2
    await (view := View([log[0], log[-1]], random.Random(0))).catch_up()
    for read, name in ((Transfers(view).transfer, "t"), (Transfers(view).endpoint, "in")):
        with pytest.raises(Conflict, match="format version 2"):
            read(name)
    assert Spec.decode(b'{"format": 1, "name": "old", "state": "RUNNING"}').transfer is None
