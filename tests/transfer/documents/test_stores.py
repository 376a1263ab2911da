"""What MongoDB and OpenSearch must both do, beyond the delivery suite."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.targets.mongodb.steps import Writer
from tailrace.targets.opensearch.client import Client
from tailrace.testing.sandbox.server import HOST, free_port
from tests.transfer.documents.stores import (
    TP,
    begin,
    changes_of,
    connect,
    json_column,
    store,
    stored,
)
from tests.transfer.runs import APPENDS, DEBEZIUM, Run

pytestmark = pytest.mark.slow


async def test_a_takeover_replaces_the_documents_that_yandex_wrote(any_store):
    run = Run(any_store)
    run.kafka.append(run.tp, [b'{"id":-5,"amount":2}'], timestamps=[1_704_164_650_500])
    if any_store.config["target"] == "mongodb":
        theirs = r'\-5-2024\-01\-02 03:04:10.5 +0000 UTC-{"partition":0,"topic":"%s"}-0-1'
        any_store.database[run.topic].insert_one({"_id": theirs % run.topic, "id": -5, "amount": 1})
    else:
        theirs = "-5.2024-01-02+03%3A04%3A10%5C.5+%2B0000+UTC."
        theirs += f"%7B%22partition%22%3A0%2C%22topic%22%3A%22{run.topic}%22%7D.0.1"
        path = theirs.replace("%", "%25").replace("+", "%2B")
        any_store.server.request("PUT", f"/{run.topic}/_doc/{path}", {"id": -5, "amount": 1})
    assert run.rows("amount") == [1]
    await run.deliver(APPENDS | {"parser.fields": "id:int64:key,amount:int64"})
    assert run.rows("amount") == [2]


async def test_times_finer_than_the_store_are_reported_once(any_store, caplog):
    whole, fine = (datetime(2024, 1, 1, 0, 0, 0, micros, UTC) for micros in (1000, 1001))
    changes = changes_of({"id": [1], "whole": [whole], "fine": [fine]}, any_store.name)
    async with connect(any_store) as database, await begin(database, changes) as step:
        await step.write(changes)
        await step.write(changes)
    [warning] = [message for message in caplog.messages if "less precise" in message]
    assert "'fine'" in warning


@pytest.mark.parametrize("appends", [True, False])
async def test_dots_and_dollars_stay_text(any_store, appends):
    inner = {"$set": {"a.b": "$id"}, "$ref": 1, "": {"$literal": "$$ROOT"}, "_id": {"$gt": 0}}
    columns = {"id": ["$ne"], "$inc": ["$id"], "a.b": [1], "c.$": [2], "_id": ["mine"]}
    columns["any"] = json_column(json.dumps(inner))
    for _ in range(2):
        assert await store(any_store, columns, appends=appends) == {}
    [row] = any_store.read(any_store.name)
    expected = {"id": "$ne", "$inc": "$id", "a.b": 1, "c.$": 2, "_id_": "mine", "any": inner}
    assert {name: row[name] for name in expected} == expected


async def test_json_of_any_shape_and_layout_shares_a_column(any_store):
    texts = ['{\r\n "a": 1\n}\n', '{"a":{"$b":"x"}}', '[1,\n"x",{"a":[]}]', '"a\\n"', "1.5", "null"]
    run = Run(any_store)
    run.send(*map(str.encode, texts))
    await run.deliver({"parser": "raw", "parser.value.type": "json"})
    assert run.rows("offset", "value") == list(enumerate(map(json.loads, texts)))


async def test_a_replayed_delete_does_not_outrank_the_insert_after_it(any_store):
    run = Run(any_store)
    for op, name in (("c", "a"), ("d", None), ("c", "b")):
        run.change(op, 1, name=name)
        await run.deliver(DEBEZIUM)
    run.kafka.positions[run.tp] = run.kafka.positions[run.tp].rewound_to(1)
    async with run.task(DEBEZIUM) as task:
        await task.consume(1)
        await any_store.publish(task)
    assert run.rows("name") == []
    await run.deliver(DEBEZIUM)
    assert run.rows("name") == ["b"]


@contextlib.asynccontextmanager
async def frozen_write(target, monkeypatch, changes, cancel):
    """An owner stops just before its request leaves, and goes on at the end of the block."""
    stopped, thawed, sent = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def holding(send, is_write):
        async def held(*arguments, **options):
            if stopped.is_set() or not is_write(*arguments):
                return await send(*arguments, **options)
            stopped.set()
            await thawed.wait()
            answer = await send(*arguments, **options)
            sent.set()
            await asyncio.sleep(0.01)
            return answer

        return held

    monkeypatch.setattr(Writer, "send", holding(Writer.send, lambda *_: True))
    bulk = f"/{target.name}/_bulk"
    monkeypatch.setattr(Client, "text", holding(Client.text, lambda *given: bulk in given))

    async def write():
        async with connect(target) as database, await begin(database, changes) as step:
            await step.write(changes)

    writing = asyncio.create_task(write())
    await asyncio.wait_for(stopped.wait(), 30)
    yield
    thawed.set()
    if cancel:
        await asyncio.wait_for(sent.wait(), 30)
        writing.cancel()
    with pytest.raises(asyncio.CancelledError if cancel else (Fenced, Transient)):
        await writing


async def test_a_frozen_owner_does_not_undo_its_heirs_work(any_store, monkeypatch):
    await store(any_store, {"id": [1, 2, 3], "v": ["first"] * 3})
    late = changes_of({"id": [1, 2, 3], "v": ["late"] * 3}, any_store.name, deletes=[0, 0, 1])
    async with frozen_write(any_store, monkeypatch, late, cancel=False):
        await store(any_store, {"id": [1, 2, 3], "v": ["heir"] * 3}, deletes=[1, 0, 0])
    assert stored(any_store, "v") == {2: "heir", 3: "heir"}


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_forgotten_delete_holds_too(without_transactions, monkeypatch, cancel):
    """An owner that thaws learns that it has lost its partitions, which cancels its write."""
    target = without_transactions
    if target.config["target"] == "opensearch":
        target.create_index(target.name, {"gc_deletes": "0s"})
    late = changes_of({"id": [1, 2], "v": ["late"] * 2}, target.name)
    async with frozen_write(target, monkeypatch, late, cancel):
        await store(target, {"id": [1, 2], "v": ["heir"] * 2}, deletes=[1, 0])
        await asyncio.sleep(0.5)  # OpenSearch reads its clock every 200 ms.
    assert stored(target, "v") == {2: "heir"}


async def test_a_step_that_fails_moves_no_mark(any_store):
    changes = changes_of({"id": [1]}, any_store.name)
    async with connect(any_store) as database:
        with pytest.raises(ZeroDivisionError):
            async with await begin(database, changes) as step:
                await step.write(changes)
                raise ZeroDivisionError
        assert await database.marks([TP]) == {}
    has_transactions = getattr(any_store.server, "standalone", None) is False
    assert len(any_store.read(any_store.name)) == (0 if has_transactions else 1)


async def test_a_null_key_has_a_document_of_its_own(any_store):
    assert await store(any_store, {"id": pa.array([None, "<nil>", ""]), "v": [1, 2, 3]}) == {}
    assert stored(any_store, "v") == {None: 1, "<nil>": 2, "": 3}


async def test_a_server_that_is_away_is_waited_for(search):
    with pytest.raises(Transient, match=r"target\.hosts"):
        async with connect(search, hosts=f"{HOST}:{free_port()}") as database:
            await database.marks([TP])


async def test_two_tables_never_share_an_index(search):
    async with connect(search) as database:
        await database.prepare(changes_of({"id": [1]}, search.name).table)
        with pytest.raises(Fatal, match="would share the index"):
            await database.prepare(changes_of({"id": [1]}, search.name.upper()).table)
