"""The real drivers of YDB and YTsaurus, on stand-ins."""

import asyncio
import base64
import json
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.transfer.threaded import Threaded
from tailrace.testing import FakeKafka
from tests.support.debezium import Stream, field
from tests.transfer.runs import APPENDS, DEBEZIUM, UPSERTS, Run
from tests.transfer.targets.columns import Ydb, Ytsaurus

pytestmark = pytest.mark.slow

on_ydb = pytest.mark.parametrize("run", [Ydb], indirect=True)
on_ytsaurus = pytest.mark.parametrize("run", [Ytsaurus], indirect=True)
YT_KEY = {"name": "id", "type": "int64", "sort_order": "ascending"}


@pytest.fixture(params=[Ydb, Ytsaurus])
def run(request, unique):
    target = request.param(request.getfixturevalue, unique("t").replace("-", "_"))
    target.fake = FakeKafka()
    yield Run(target)
    target.close()


def create(run, ydb_columns, yt_columns):
    if isinstance(run.target, Ydb):
        run.target.create(run.topic, f"`id` Int64, {ydb_columns}, PRIMARY KEY (`id`)")
    else:
        run.target.create(run.topic, [YT_KEY, *yt_columns])


async def test_an_owner_that_is_overtaken_inside_its_transaction_changes_nothing(run, monkeypatch):
    loop, read_marks = asyncio.get_running_loop(), Threaded._read_marks

    def overtaken(*arguments):
        marks = read_marks(*arguments)
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(run.deliver(UPSERTS), loop).result()
        return marks

    run.send({"id": 1, "amount": 1})
    async with run.task(UPSERTS) as old:
        await old.consume()
        run.send({"id": 1, "amount": 2})
        monkeypatch.setattr(Threaded, "_read_marks", overtaken)
        with pytest.raises(Transient, match=r"Aborted|1700"):
            await run.target.publish(old)
    assert run.rows("id", "amount") == [(1, 2)]


async def test_a_time_that_an_old_table_cannot_hold_is_set_aside(run):
    create(run, "`at` Datetime", [{"name": "at", "type": "datetime"}])
    times = ["1969-12-31T23:59:59Z", "1970-01-01T00:00:01.9Z", "2106-01-01T00:00:00Z"]
    run.send(*({"id": n, "at": time} for n, time in enumerate(times)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,at:datetime"})
    [(key, at)] = run.rows("id", "at")
    assert key == 1 and str(at) in ("1", "1970-01-01 00:00:01")
    assert run.rows("_offset", suffix="_unparsed") == [0, 2]


async def test_a_required_column_refuses_null(run):
    create(run, "`amount` Int64 NOT NULL", [{"name": "amount", "type": "int64", "required": True}])
    run.send({"id": 1}, {"id": 2, "amount": 2})
    await run.deliver(UPSERTS)
    assert run.rows("id") == [2]
    assert run.rows("_offset", suffix="_unparsed") == [0]


async def test_a_table_with_another_key_is_refused(run):
    run.target.create_narrow_table(run.topic)
    run.send({"id": 1, "amount": 1})
    with pytest.raises(Fatal, match="has the key id, and the records have"):
        await run.deliver(APPENDS)


async def test_the_types_of_debezium(run):
    stream = Stream(
        field("id", "int32", optional=False),
        field(
            "price", "bytes", "Decimal", parameters={"scale": "2", "connect.decimal.precision": "9"}
        ),
        field("tags", "array", items={"type": "string", "optional": True}),
        field("token", "string", "data.Uuid"),
        field("day", "int32", "time.Date"),
    )
    price, token = base64.b64encode((-790).to_bytes(2, signed=True)).decode(), uuid.UUID(int=7**45)
    row = {"id": 1, "price": price, "tags": ["я", None], "token": str(token), "day": -1}
    stream.change("c", row).change("c", row | {"id": 2}).change("d", before={"id": 2})
    run.kafka.append(run.tp, stream.values, stream.keys)
    await run.deliver(DEBEZIUM)
    [stored] = run.target.read("public_things")
    tags = json.loads(stored["tags"]) if isinstance(stored["tags"], str) else stored["tags"]
    assert (Decimal(stored["price"]), tags) == (Decimal("-7.90"), ["я", None])
    assert str(stored["token"]) == str(token)
    assert str(stored["day"]) in ("-1", "1969-12-31")


@on_ydb
async def test_names_that_ydb_forbids_are_changed_and_stay_apart(run):
    names = ["a b", "a`b", "имя", "__ydb_x", "select"]
    run.send({name: number for number, name in enumerate(names)})
    fields = json.dumps([{"name": name, "type": "int64"} for name in names])
    await run.deliver({"parser": "json", "parser.fields": fields})
    [row] = run.target.read(run.topic)
    system = ("_timestamp", "_partition", "_offset", "_idx")
    assert sorted(row[name] for name in row if name not in system) == [0, 1, 2, 3, 4]
    assert row["select"] == 4


@on_ydb
async def test_rows_are_appended_to_a_table_with_an_index(run):
    run.target.create(
        run.topic,
        "`id` Int64, `_timestamp` Timestamp, `_partition` String, `_offset` Uint64, `_idx` Uint32, "
        "INDEX by_id GLOBAL ON (`id`), PRIMARY KEY (`_timestamp`, `_partition`, `_offset`, `_idx`)",
    )
    run.send({"id": 1, "amount": 5})
    await run.deliver(APPENDS)
    assert run.rows("id", "amount") == [(1, 5)]


@on_ytsaurus
async def test_json_goes_into_a_column_of_any_type_as_yson(run):
    create(run, None, [{"name": "doc", "type": "any"}])
    documents = [{"a": [2**64 - 1, None, 1.5]}, {"a": 2**64}]
    run.send(*({"id": n, "doc": document} for n, document in enumerate(documents)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,doc:any"})
    assert run.rows("id", "doc") == [(0, {b"a": [2**64 - 1, None, 1.5]})]
    assert run.rows("_offset", suffix="_unparsed") == [1]


@on_ytsaurus
async def test_a_static_table_is_refused(run):
    run.target.create(run.topic, [YT_KEY], dynamic=False)
    run.send({"id": 1})
    with pytest.raises(Fatal, match="not a sorted dynamic table"):
        await run.deliver(UPSERTS)


async def test_a_token_in_the_workers_home_or_environment_is_not_sent(run, tmp_path, monkeypatch):
    token = run.target.config.pop("target.token")
    (tmp_path / ".yt").mkdir()
    (tmp_path / ".yt" / "token").write_text(token)
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("YT_TOKEN", "YDB_ACCESS_TOKEN_CREDENTIALS"):
        monkeypatch.setenv(variable, token)
    run.send({"id": 1})
    with pytest.raises(Fatal, match="login"):
        await run.deliver(UPSERTS)


def test_the_driver_of_ytsaurus_reads_no_profile(tmp_path):
    (tmp_path / ".yt").mkdir()
    (profile := tmp_path / ".yt" / "config").write_text("{unreadable")
    command = [sys.executable, "-c", "import tailrace.targets.ytsaurus.driver"]
    subprocess.run(command, env={"HOME": tmp_path, "YT_CONFIG_PATH": profile}, check=True)
