"""The job of a transfer into a database, on one in memory."""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace

import pytest
from prometheus_client import REGISTRY

from tailrace.core.budget import Budget
from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.names import Names, shortened
from tests.support.chains import chain, router
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, numbered
from tests.transfer.targets.memory import MemorySettings


@pytest.fixture
def database(run):
    return run.target.database


def written(database):
    return sum(map(len, database.writes))


async def until(task, condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)
            await task.tick()


async def test_rows_wait_for_the_interval_and_the_group_follows_the_database(run, database):
    run.send(*numbered(range(3)))
    async with run.task(APPENDS | {"transfer.flush.interval.ms": "1000"}) as task:
        await task.consume()
        await task.tick(0.9)
        database.gate.clear()
        await task.tick(0.2)
        assert (database.steps, run.kafka.positions) == (0, {})
        database.gate.set()
        await until(task, lambda: run.kafka.positions)
    assert (run.rows("id"), run.kafka.positions[run.tp].offset) == ([0, 1, 2], 3)


async def test_what_comes_during_a_write_goes_in_one_step(run, database):
    run.send(*numbered(range(10)))
    run.send(*numbered(range(10, 20)), partition=1)
    database.gate.clear()
    async with run.task(APPENDS | {"transfer.flush.interval.ms": "0"}) as task:
        for _ in range(10):
            await task.consume(1)
        database.gate.set()
        await task.put(Drain())
    assert [len(changes) for changes in database.writes] == [1, 19]
    assert (database.steps, run.rows("id")) == (2, list(range(20)))


@pytest.mark.parametrize("limit", ["budget", "flush size"])
async def test_memory_is_declared_and_bounded(run, limit):
    keys = {"parser": "raw", "transfer.flush.interval.ms": "3600000"}
    if limit == "budget":
        run.kafka.budget = Budget(200_000)
    else:
        keys["transfer.flush.bytes"] = "150000"
    run.send(*[b"x" * 10_000] * 100)
    used = []
    async with run.task(keys) as task:
        for _ in range(100):
            await task.consume(1)
            used.append(run.kafka.budget.used)
        await task.put(Drain())
        assert run.kafka.budget.used == 0
    assert min(used) > 10_000 and max(used) < 550_000
    assert run.rows("offset") == list(range(100))


async def test_short_lines_with_many_fields_are_parsed_and_written_in_pieces(run, database):
    fields = ",".join(f"f{n}:int64" for n in range(100))
    run.send(*[b"{}\n" * 1000] * 16)
    await run.deliver(APPENDS | {"parser.fields": fields, "transfer.flush.bytes": "1000000"})
    assert (written(database), max(map(len, database.writes))) == (16_000, 8000)


async def test_a_step_keeps_to_the_databases_limit_and_parts_no_record(run, database, monkeypatch):
    monkeypatch.setattr(MemorySettings, "step_rows", 4)
    run.send(*numbered(range(9)), b"\n".join(b'{"id":%d}' % n for n in range(9, 15)))
    await run.deliver(APPENDS)
    assert sorted(map(len, database.writes))[-2:] in ([3, 6], [4, 6])
    assert run.rows("id") == list(range(15))


@pytest.mark.parametrize("seed", range(6))
async def test_crashes_at_any_step_leave_the_table_of_a_clean_run(run, database, seed):
    rng, model, bad = random.Random(seed), {}, 0
    database.refuses = lambda table, row: row.get("name") == "bad" and "is bad"
    database.named = rng.choice([0, 1, None])
    for number in range(60):
        key, name = rng.randrange(8), rng.choice(["bad", "a", "b", "c", None])
        if rng.random() < 0.2:
            run.change("d", key, key % 2, name=None, body=None)
            model.pop(key, None)
            continue
        keeps = key in model and rng.random() < 0.4
        run.change("u", key, key % 2, name=name, body=UNAVAILABLE if keeps else str(number))
        if name != "bad":
            model[key] = (key, name, model[key][2] if keeps else str(number))
        bad += name == "bad"

    def crash(step):
        if rng.random() < (0.02 if step == "write" else 0.15):
            raise Transient(step)

    database.on_step = run.kafka.on_step = crash
    while sum(at.offset for at in run.kafka.positions.values()) < 60:
        with suppress(Transient):
            async with run.task(DEBEZIUM) as task:
                await task.consume(rng.randint(1, 12))
                await task.put(Drain())
    assert run.rows("id", "name", "body") == sorted(model.values())
    assert len(run.rows("_offset", suffix="_unparsed")) <= bad


@pytest.mark.parametrize("named", [0, 1, None])
async def test_rejected_rows_are_found_in_few_writes_and_counted(run, database, named):
    database.refuses = lambda table, row: row.get("id") in (7, 8, 200) and "too odd"
    database.named = named
    run.send(*numbered(range(256)), b"broken")
    await run.deliver(APPENDS)
    assert run.rows("id") == [n for n in range(256) if n not in (7, 8, 200)]
    *refused, _ = run.rows("_offset", "unparsed_row", "reason", suffix="_unparsed")
    assert refused == [(n, b'{"id": %d, "amount": %d}' % (n, n), "too odd") for n in (7, 8, 200)]
    assert database.steps == 1 and len(database.writes) < 50
    labels = {"connector": run.topic, "table": f"{run.topic}_unparsed"}
    assert REGISTRY.get_sample_value("tailrace_rows_set_aside_total", labels) == 4


async def test_a_row_that_not_even_the_unparsed_table_takes_stops_the_task(run, database):
    database.refuses = lambda table, row: row["_offset"] == 1 and "no room"
    run.send(*numbered(range(3)))
    with pytest.raises(Fatal, match=r"_unparsed refuses the row from .* offset 1.*no room"):
        await run.deliver(APPENDS)
    assert (run.rows("id"), run.kafka.positions) == ([], {})


async def test_one_key_twice_is_written_once(run, database):
    run.send(*({"id": n % 2, "amount": n} for n in range(100)))
    await run.deliver(UPSERTS)
    assert (run.rows("id", "amount"), written(database)) == ([(0, 98), (1, 99)], 2)


async def test_a_swap_under_a_second_unique_index_is_applied_in_source_order(run, database):
    database.unique = "amount"
    run.send({"id": 1, "amount": 10}, {"id": 2, "amount": 20})
    await run.deliver(UPSERTS)
    run.send({"id": 1, "amount": 0}, {"id": 2, "amount": 10}, {"id": 1, "amount": 20})
    run.send({"id": 3, "amount": 10})
    await run.deliver(UPSERTS)
    assert run.rows("id", "amount") == [(1, 20), (2, 10)]
    assert run.rows("_offset", suffix="_unparsed") == [5]


async def test_rows_wait_for_the_parents_in_their_step_and_orphans_are_set_aside(run, database):
    database.foreign_key = (run.topic, "parents")
    run.send({"id": 1, "amount": 7}, {"id": 2, "amount": 8}, {"id": 3, "amount": 7})
    run.send({"id": 7}, topic="parents")
    await run.deliver(UPSERTS | {"topics": f"{run.topic},parents"})
    assert run.rows("id") == [1, 3]
    assert run.rows("_offset", "reason", suffix="_unparsed") == [(1, "a foreign key is broken")]


async def test_equal_lines_with_no_key_stay_apart(run):
    run.send(b'{"id":1}\n{"id":1}', {"id": 1})
    run.send({"id": 1}, partition=1)
    run.send({"id": 1}, topic="other")
    await run.deliver(APPENDS | {"topics": f"{run.topic},other", "table.name": run.topic})
    assert run.rows("id") == [1] * 5


async def test_records_that_make_no_rows_move_the_position(run):
    run.send(None, b"", b"\r\n")
    await run.deliver(APPENDS)
    assert (run.rows("id"), run.kafka.positions[run.tp].offset) == ([], 3)


@pytest.mark.parametrize(("kept", "back"), [(2, "2"), (0, "earliest")])
async def test_a_restored_database_stops_the_task_until_a_rewind_fills_it(
    run, database, kept, back
):
    run.send(*numbered(range(kept)))
    await run.deliver(APPENDS)
    backup = database.backup()
    run.send(*numbered(range(kept, 5)))
    await run.deliver(APPENDS)
    database.restore(backup)
    with pytest.raises(Fatal, match=f"up to offset 5.*restored.* --to {back}`"):
        await run.deliver(APPENDS)
    run.kafka.positions[run.tp] = run.kafka.positions[run.tp].moved_to(kept)
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(5))


async def test_a_restore_under_a_running_task_is_noticed_and_may_be_accepted(run, database):
    backup = database.backup()
    run.send(*numbered([0]))
    async with run.task(APPENDS) as task:
        await task.consume()
        await task.tick(1)
        await until(task, lambda: run.kafka.positions)
        database.restore(backup)
        run.send(*numbered([1]))
        await task.consume()
        with pytest.raises(Fenced):
            await task.put(Drain())
    with pytest.raises(Fatal, match="restored"):
        await run.deliver(APPENDS)
    await run.deliver(APPENDS | {"tailrace.target.gap": "skip"})
    await run.deliver(APPENDS)
    assert run.rows("id") == [1]


async def test_a_position_that_was_moved_forward_skips_records(run):
    run.send(*numbered([0]))
    await run.deliver(APPENDS)
    run.send(*numbered([1, 2]))
    run.kafka.positions[run.tp] = run.kafka.positions[run.tp].moved_to(2)
    await run.deliver(APPENDS)
    assert run.rows("id") == [0, 2]


async def test_versions_rise_through_a_rewind_a_lost_group_and_a_new_topic(run, database):
    kafka, tp = run.kafka, run.tp
    kafka.positions[tp] = Position(0, "old")
    run.send(*({"id": 1, "amount": n} for n in range(5)))
    await run.deliver(UPSERTS)
    for position in (lambda: kafka.positions[tp].rewound_to(0), lambda: Position(0, "old")):
        kafka.positions[tp] = position()
        await run.deliver(UPSERTS)
    assert len(database.writes) == 2
    kafka.positions[tp] = kafka.positions[tp].rewound_to(4)
    await run.deliver(UPSERTS)
    del kafka.logs[tp], kafka.ends[tp]
    kafka.positions[tp] = Position(0, "new")
    run.send({"id": 1, "amount": 9})
    await run.deliver(UPSERTS)
    versions = [int(changes.versions[0]) for changes in database.writes]
    assert len(versions) == 4 and versions == sorted(set(versions))
    assert run.rows("id", "amount") == [(1, 9)]


async def test_a_position_of_a_later_release_is_refused(run):
    run.send(*numbered([0]))
    await run.deliver(APPENDS)
    position = run.kafka.positions[run.tp]
    run.kafka.positions[run.tp] = replace(position, receipts={**position.receipts, "format": 2})
    with pytest.raises(Fatal, match="format"):
        await run.deliver(APPENDS)


@pytest.mark.parametrize(
    ("keys", "table"),
    [
        ({"table.name": "raw_${table}", "table.namespace": "in"}, "in.raw_{}"),
        ({"table.renames": " {} : other.events ,", "table.name": "unused"}, "other.events"),
        (chain(router(".*", "routed")), "routed"),
    ],
)
async def test_tables_are_named_and_bad_rows_stay_beside_them(run, keys, table):
    run.send({"id": 1}, b"broken")
    await run.deliver(
        APPENDS | {name: text.replace("{}", run.topic) for name, text in keys.items()}
    )
    table = table.format(run.topic)
    assert run.rows("id", table=table) == [1]
    assert run.rows("_offset", table=table, suffix="_unparsed") == [1]


async def test_too_many_tables_stop_the_task(run):
    for topic in "abc":
        run.send({"id": 1}, topic=topic)
    with pytest.raises(Fatal, match="past 4 tables"):
        await run.deliver(APPENDS | {"topics": "a,b,c", "table.limit": "4"})


async def test_a_replayed_dead_letter_lands_once_under_its_own_offset(run):
    keys = APPENDS | {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead"}
    run.send({"id": 0}, b'{"id":1}\n{"id":2}', {"id": 3})
    await run.deliver(keys | {"value.converter": "json"})
    assert run.rows("id") == [0, 3]
    letters = len(run.kafka.target[TopicPartition("dead", 0)])
    for _ in range(2):
        await run.deliver(keys | {"tailrace.replay": f"dead::{letters}"})
    assert run.rows("id", "_offset") == [(0, 0), (1, 1), (2, 1), (3, 2)]


def test_long_names_stay_apart_and_a_clash_is_refused():
    names = Names("columns", lambda name: shortened(name, 63), str.lower)
    stored = {names("я" * 40 + ending) for ending in "ab"}
    assert len(stored) == 2 and all(len(name.encode()) <= 63 for name in stored)
    assert names("Id") == "Id"
    with pytest.raises(Fatal, match="'Id' and 'ID'"):
        names("ID")


def test_a_missing_driver_names_its_extra():
    with pytest.raises(Fatal, match=r"pip install 'tailrace\[some\]'"), needs_extra("some"):
        import no_such_driver  # noqa: F401
