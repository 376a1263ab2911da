"""ClickHouse has no transactions, wraps values in silence, and may hold Yandex's tables."""

import asyncio
import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.targets.clickhouse import server
from tailrace.targets.clickhouse.claims import Claims
from tailrace.targets.clickhouse.server import Server
from tailrace.testing import FakeKafka
from tests.support.debezium import Stream, field
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, Run, numbered
from tests.transfer.targets.columns import ClickHouse

pytestmark = pytest.mark.slow


@pytest.fixture
def run(request, unique):
    target = ClickHouse(request.getfixturevalue, unique("t").replace("-", "_"))
    target.fake = FakeKafka()
    yield Run(target)
    target.close()


def sql(run, statement):
    return run.target.client.command(statement.replace("$t", run.topic))


async def crash_before_the_marks(run, keys):
    async def crash(*_):
        raise Transient("crash")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Transient, match="crash"):
        patch.setattr(Claims, "finish", crash)
        await run.deliver(keys)


async def deliver_only(run, keys, count):
    async with run.task(keys) as task:
        await task.consume(count)
        await run.target.publish(task)


async def test_appends_that_are_replayed_in_other_batches_do_not_double(run):
    run.send(*numbered(range(2)))
    await run.deliver(APPENDS)
    run.send(*numbered(range(2, 8)), b"broken")
    await crash_before_the_marks(run, APPENDS)
    assert run.rows("id") == list(range(8))
    await deliver_only(run, APPENDS, 2)
    run.send(*numbered([8]))
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(9))
    assert run.rows("_offset", suffix="_unparsed") == [8]


async def test_a_crash_in_a_step_that_an_earlier_one_announced_doubles_nothing(run, monkeypatch):
    finish = Claims.finish

    async def crash_at_the_third(claims, moves, ahead):
        if moves[run.tp].new.offset == 3:
            raise Transient("crash")
        await finish(claims, moves, ahead)

    run.send(*numbered(range(3)))
    monkeypatch.setattr(Claims, "finish", crash_at_the_third)
    with pytest.raises(Transient, match="crash"):
        async with run.task(APPENDS | {"transfer.flush.bytes": "1"}) as task:
            for _ in range(3):
                await task.consume(1)
            await run.target.publish(task)
    monkeypatch.undo()
    assert run.rows("id") == [0, 1, 2]
    await run.deliver(APPENDS)
    assert run.rows("id") == [0, 1, 2]


async def test_the_records_of_a_recreated_topic_are_not_taken_for_the_old_ones(run):
    keys = {"parser": "raw", "parser.value.type": "string"}
    run.kafka.topic_id = "old"
    run.send(b"a", b"b")
    await run.deliver(keys)
    for state in (run.kafka.logs, run.kafka.ends, run.kafka.positions):
        state.clear()
    run.kafka.topic_id = "new"
    run.send(b"c", b"d")
    await crash_before_the_marks(run, keys)
    run.send(b"e")
    await run.deliver(keys)
    assert run.rows("value") == list("abcde")


async def test_a_rewind_doubles_no_append(run):
    run.send(*numbered(range(6)))
    await run.deliver(APPENDS)
    run.kafka.positions[run.tp] = run.kafka.positions[run.tp].rewound_to(1)
    await deliver_only(run, APPENDS, 2)
    run.send(*numbered([6]))
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(7))


async def test_what_an_earlier_writer_appended_is_known_across_restarts(run):
    run.send(*numbered(range(6)))
    await run.deliver(APPENDS)
    sql(run, "DROP TABLE __tailrace_positions")
    run.kafka.positions.clear()
    await deliver_only(run, APPENDS, 2)
    await deliver_only(run, APPENDS, 2)
    run.send(*numbered([6]))
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(7))


async def test_a_replayed_delete_does_not_outrank_a_later_insert(run):
    run.change("c", 1, name="first")
    await run.deliver(DEBEZIUM)
    run.change("d", 1, name=None)
    run.change("c", 1, name="again")
    await crash_before_the_marks(run, DEBEZIUM)
    await deliver_only(run, DEBEZIUM, 1)
    assert run.rows("id", "name") == [(1, "again")]
    await run.deliver(DEBEZIUM)
    sql(run, "OPTIMIZE TABLE $t FINAL")
    assert run.rows("id", "name") == [(1, "again")]


async def test_a_key_that_moves_to_another_partition_takes_its_later_value(run):
    run.send(*numbered(range(2, 9)), {"id": 1, "amount": 1})
    await run.deliver(UPSERTS)
    run.send({"id": 1, "amount": 2}, partition=1)
    await run.deliver(UPSERTS)
    assert run.rows("id", "amount")[0] == (1, 2)


async def test_the_rows_of_a_table_with_no_key_stay_apart(run):
    stream = Stream(field("name", "string"), key=())
    for _ in range(3):
        stream.change("c", {"name": "same"}, table=run.topic)
    run.kafka.append(run.tp, stream.values, stream.keys)
    await run.deliver(DEBEZIUM)
    sql(run, "OPTIMIZE TABLE public_$t FINAL")
    assert run.rows("name", table=f"public_{run.topic}") == ["same"] * 3


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        ("tuple()", "would merge different rows"),
        ("least(amount, id, 10)", "would merge different rows"),
        ("(size, id)", "would keep old rows"),
    ],
)
async def test_a_table_that_would_merge_or_double_rows_is_refused(run, key, problem):
    columns = "id Int64, amount Int64, size Int64 MATERIALIZED abs(amount)"
    run.target.create_as_yandex(run.topic, columns, f"ORDER BY {key}")
    run.send(*numbered(range(3)))
    with pytest.raises(Fatal, match=problem):
        await run.deliver(UPSERTS)


async def test_a_key_of_odd_names_is_known_in_its_table(run):
    names = ["a, b", "c`(d", "select", "e.f", "g\\", "имя"]
    fields = [{"name": name, "path": "id", "type": "int64", "key": True} for name in names]
    run.send({"id": 1})
    await run.deliver(UPSERTS | {"parser.fields": json.dumps(fields)})
    assert run.rows(*names) == [(1,) * len(names)]


async def test_a_deleted_key_comes_back_for_a_user_whose_profile_reads_final(run, monkeypatch):
    monkeypatch.setattr(server, "_SETTINGS", {"final": 1} | server._SETTINGS)
    run.target.create_as_yandex(run.topic, "id Int64, amount Int64", "ORDER BY id")
    sql(run, "INSERT INTO $t VALUES (1, 1, 1790000000000000000, 1790000000000000000)")
    run.send({"id": 1, "amount": 2})
    await run.deliver(UPSERTS)
    assert run.rows("amount") == [2]


async def test_an_insert_that_an_old_owner_sends_late_is_refused(run, monkeypatch):
    run.send(*numbered(range(3)))
    insert, is_stalled, may_go_on = Server.insert, asyncio.Event(), asyncio.Event()

    async def stalled(self, table, *rest):
        if table == run.topic and not is_stalled.is_set():
            is_stalled.set()
            await may_go_on.wait()
        await insert(self, table, *rest)

    monkeypatch.setattr(Server, "insert", stalled)
    async with run.task(APPENDS) as old:
        await old.consume()
        late = asyncio.create_task(run.target.publish(old))
        await is_stalled.wait()
        await run.deliver(APPENDS)
        may_go_on.set()
        with pytest.raises(Fenced):
            await late
    assert run.rows("id") == [0, 1, 2]


async def test_an_heir_waits_for_an_insert_that_is_running(run):
    run.send(*numbered([0]))
    await run.deliver(APPENDS)
    sql(run, "ALTER TABLE $t ADD CONSTRAINT slow CHECK sleepEachRow(1) + id >= 0")
    run.send(*numbered([1, 2]))
    running = "SELECT count() FROM system.processes WHERE query LIKE 'INSERT INTO `$t`%'"
    async with run.task(APPENDS) as old:
        await old.consume()
        late = asyncio.create_task(run.target.publish(old))
        while not await asyncio.to_thread(sql, run, running):
            assert not late.done()
        await run.deliver(APPENDS)
        with pytest.raises(Fenced):
            await late
    assert run.rows("id") == [0, 1, 2]


async def test_a_row_that_the_server_refuses_is_set_aside_alone(run):
    run.send(*numbered([0]))
    await run.deliver(APPENDS)
    sql(run, "ALTER TABLE $t ADD CONSTRAINT small CHECK amount != 3")
    run.send(*numbered(range(1, 6)))
    await run.deliver(APPENDS)
    assert run.rows("id") == [0, 1, 2, 4, 5]
    [(offset, reason)] = run.rows("_offset", "reason", suffix="_unparsed")
    assert offset == 3 and "VIOLATED_CONSTRAINT" in reason


@pytest.mark.parametrize(
    ("kind", "fits", "does_not"),
    [
        ("DateTime('UTC')", ["1970-01-01", "2106-02-06"], ["1969-12-31", "2106-02-08"]),
        ("DateTime64(9, 'UTC')", ["1900-01-01", "2262-04-10"], ["0001-01-01", "2262-04-12"]),
        ("Date", ["1970-01-01", "2149-06-06"], ["1969-12-31", "2149-06-07", "9999-12-31"]),
    ],
)
async def test_a_date_out_of_range_is_set_aside_and_never_wrapped(run, kind, fits, does_not):
    run.target.create_as_yandex(run.topic, f"id Int64, at {kind}", "ORDER BY id")
    run.send(*({"id": n, "at": f"{day}T00:00:00Z"} for n, day in enumerate(fits + does_not)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,at:datetime"})
    assert sql(run, "SELECT left(toString(at), 10) FROM $t ORDER BY id").split() == fits
    reasons = run.rows("reason", suffix="_unparsed")
    assert ["out of its range" in reason for reason in reasons] == [True] * len(does_not)


async def test_a_new_table_holds_the_types_of_debezium_but_not_infinity(run):
    stream = Stream(
        field("id", "int32", optional=False),
        field("day", "int32", "time.Date"),
        field("at", "string", "time.ZonedTimestamp"),
        field("price", "bytes", "Decimal", parameters={"scale": "2"}),
        field("tags", "array", items={"type": "int32", "optional": True}),
        field("token", "string", "data.Uuid"),
    )
    token = "123e4567-e89b-12d3-a456-426614174000"
    first = {"id": 1, "day": -719_162, "at": "9999-12-31T23:59:59.999999Z", "tags": [1, None]}
    first |= {"price": base64.b64encode((790).to_bytes(2)).decode(), "token": token}
    for row in (first, first | {"id": 2, "at": "infinity"}, first | {"id": 3}):
        stream.change("c", row, table=run.topic)
    stream.change("d", before={"id": 3}, table=run.topic)
    run.kafka.append(run.tp, stream.values, stream.keys)
    await run.deliver(DEBEZIUM)
    table = f"public_{run.topic}"
    [(day, at, price, tags)] = run.rows("day", "at", "price", "tags", table=table)
    assert (day, at) == (date.min, datetime.max.replace(tzinfo=UTC))
    assert (Decimal(price), json.loads(tags)) == (Decimal("7.90"), [1, None])
    assert sql(run, f"SELECT token FROM {table} FINAL") == token
    assert run.rows("_offset", suffix="_unparsed") == [1]


@pytest.mark.parametrize("layout", ["ORDER BY (id, name)", "PARTITION BY name ORDER BY id"])
async def test_a_table_of_yandex_goes_on(run, layout):
    run.target.create_as_yandex(run.topic, "id Int64, name String, body Nullable(String)", layout)
    rows = ", ".join(f"({n}, 'old', 'long', 1790000000000000000, 0)" for n in (1, 2, 3))
    sql(run, f"INSERT INTO $t VALUES {rows}")
    run.change("u", 1, name="new", body=UNAVAILABLE)
    run.change("d", 2, name=None, body=None)
    run.change("c", 4, name="new", body=None)
    await run.deliver(DEBEZIUM)
    expected = [(1, "new", "long"), (3, "old", "long"), (4, "new", None)]
    assert run.rows("id", "name", "body") == expected
    sql(run, "OPTIMIZE TABLE $t FINAL")
    assert run.rows("id", "name", "body") == expected


async def test_a_table_of_yandex_keeps_its_name_and_its_integer_times(run):
    run.target.create_as_yandex("things", "id Int32, at Nullable(Int64)", "ORDER BY id")
    stream = Stream(field("id", "int32", optional=False), field("at", "int64", "time.Timestamp"))
    stream.change("c", {"id": 1, "at": 1_790_000_000_123})
    run.kafka.append(run.tp, stream.values, stream.keys)
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "at", table="things") == [(1, 1_790_000_000_123)]


@pytest.mark.parametrize(
    ("engine", "names", "refused"),
    [("MergeTree", ["a", "b"], [2, 3]), ("ReplacingMergeTree", ["c", "b"], [3])],
)
async def test_a_table_with_no_versions_refuses_what_it_cannot_do(run, engine, names, refused):
    sql(run, f"CREATE TABLE $t (id Int64, name String) ENGINE = {engine} ORDER BY id")
    run.change("c", 1, name="a")
    run.change("c", 2, name="b")
    await run.deliver(DEBEZIUM)
    run.change("u", 1, name="c")
    run.change("d", 2, name=None)
    await run.deliver(DEBEZIUM)
    assert [name for _, name in run.rows("id", "name")] == names
    assert run.rows("_offset", suffix="_unparsed") == refused


async def test_values_that_the_server_would_change_are_set_aside(run):
    columns = "id Int64, kind Enum8('a' = 1, 'it\\'s' = 2), price Decimal(4, 1), ok UInt8"
    run.target.create_as_yandex(run.topic, columns, "ORDER BY id")
    good = {"kind": "it's", "price": 1.5, "ok": True}
    changes = [{}, {"kind": "b"}, {"price": 1.55}, {"price": 1000}, {"ok": None}]
    run.send(*({"id": n} | good | change for n, change in enumerate(changes)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,kind:utf8,price:double,ok:boolean"})
    assert sql(run, "SELECT id, toInt8(kind), price, ok FROM $t") == ["0", "2", "1.5", "1"]
    assert run.rows("_offset", suffix="_unparsed") == [1, 2, 3, 4]


async def test_two_tables_do_not_share_a_name(run):
    run.send(*numbered([0]), topic="a-b")
    run.send(*numbered([1]), topic="a.b")
    with pytest.raises(Fatal, match="would both be a_b"):
        await run.deliver(APPENDS | {"topics": "a-b,a.b"})


async def test_two_tables_do_not_share_one_of_yandex(run):
    run.target.create_as_yandex("things", "id Int32", "ORDER BY id")
    stream = Stream(field("id", "int32", optional=False))
    stream.change("c", {"id": 1}, schema="shop").change("c", {"id": 1}, schema="audit")
    run.kafka.append(run.tp, stream.values, stream.keys)
    with pytest.raises(Fatal, match="would both be 'things'"):
        await run.deliver(DEBEZIUM)


async def test_one_insert_may_span_many_partitions_of_a_table(run):
    layout = "PARTITION BY amount ORDER BY id"
    run.target.create_as_yandex(run.topic, "id Int64, amount Int64", layout)
    run.send(*numbered(range(101)))
    await run.deliver(UPSERTS)
    assert run.rows("id") == list(range(101))
