"""What every target must do, with `FakeKafka` as the source."""

import base64
import json
from datetime import UTC, datetime

import pytest

from tailrace.core.errors import Fenced, Transient
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, Run, needs, numbered

#: By type: some values, its edges among them.
VALUES = {
    "int8": [-128, 127],
    "int16": [-(2**15), 2**15 - 1],
    "int32": [-(2**31), 2**31 - 1],
    "int64": [-(2**63), 2**63 - 1],
    "uint8": [0, 255],
    "uint16": [0, 2**16 - 1],
    "uint32": [0, 2**32 - 1],
    "uint64": [0, 2**64 - 1],
    "double": [0.1 + 0.2, -1.7976931348623157e308],
    "boolean": [False, True],
    "utf8": ["", '\'); DROP TABLE x; -- \\N "я" 🌊\t\r\n'],
    "string": ["", "я\\x00"],
    "any": [{"a": [1, 2], "b": {"c": "я"}}, {"a": [3], "b": {"c": ""}}],
    "datetime": ["1970-01-01T00:00:00Z", "2100-02-28T23:59:59.123000Z"],
}


def is_same(kind, sent, stored):
    if sent is None or stored is None:
        return sent is stored
    if kind == "any":
        return sent == (json.loads(stored) if isinstance(stored, str | bytes) else stored)
    if kind == "datetime":
        time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
        return datetime.fromisoformat(sent) == time.replace(tzinfo=time.tzinfo or UTC)
    if kind == "string":
        return stored in (sent, sent.encode(), base64.b64encode(sent.encode()).decode())
    if kind == "utf8":
        return stored in (sent, sent.encode())
    return sent == (stored.to_decimal() if hasattr(stored, "to_decimal") else stored)


async def test_values_of_every_type_arrive_unchanged(target):
    run = Run(target)
    sent = [{f"c_{kind}": [*values, None][n] for kind, values in VALUES.items()} for n in range(3)]
    run.send(*({"id": n, **row} for n, row in enumerate(sent)))
    fields = ",".join(["id:int64", *(f"c_{kind}:{kind}" for kind in VALUES)])
    await run.deliver({"parser": "json", "parser.fields": fields})
    assert run.rows("reason", suffix="_unparsed") == []
    stored = sorted(target.read(run.topic), key=lambda row: row["id"])
    for given, row in zip(sent, stored, strict=True):
        wrong = [name for name in given if not is_same(name[2:], given[name], row.get(name))]
        assert {name: row.get(name) for name in wrong} == {}


async def test_partitions_arrive_once_across_restarts(target):
    run = Run(target)
    for start in (0, 20):
        run.send(*numbered(range(start, start + 10)))
        run.send(*numbered(range(start + 10, start + 20)), partition=1)
        await run.deliver(APPENDS)
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(40))
    assert [position.offset for position in run.kafka.positions.values()] == [20, 20]


@pytest.mark.parametrize("step", ["before commit", "after commit"])
async def test_a_crash_around_the_commit_doubles_nothing(target, step):
    def crash(reached):
        if reached == step:
            raise Transient("crash")

    run = Run(target)
    run.send(*numbered(range(5)), b"broken")
    run.kafka.on_step = crash
    with pytest.raises(Transient, match="crash"):
        await run.deliver(APPENDS)
    run.kafka.on_step = lambda reached: None
    run.send(*numbered(range(5, 9)))
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(9))
    assert run.rows("_offset", suffix="_unparsed") == [5]


@needs("marks")
async def test_a_group_that_has_lost_its_offsets_doubles_nothing(target):
    run = Run(target)
    run.send(*numbered(range(5)))
    await run.deliver(APPENDS)
    run.kafka.positions.clear()
    run.send(*numbered([5]))
    await run.deliver(APPENDS)
    assert run.rows("id") == list(range(6))


@needs("upserts", "marks")
async def test_an_old_owner_changes_nothing_after_its_heir(target):
    run = Run(target)
    run.send({"id": 1, "amount": 1})
    async with run.task(UPSERTS) as old:
        await old.consume()
        run.send({"id": 1, "amount": 2})
        await run.deliver(UPSERTS)
        with pytest.raises(Fenced):
            await target.publish(old)
    assert run.rows("id", "amount") == [(1, 2)]


@needs("upserts", "marks")
async def test_a_rewind_applies_the_records_again(target):
    run = Run(target)
    run.send({"id": 1, "amount": 1, "other": 5}, {"id": 1, "amount": 2, "other": 6})
    await run.deliver(UPSERTS)
    run.kafka.positions[run.tp] = run.kafka.positions[run.tp].rewound_to(0)
    async with run.task(UPSERTS) as task:
        await task.consume(1)
        await target.publish(task)
    assert run.rows("id", "amount") == [(1, 1)]
    await run.deliver(UPSERTS)
    assert run.rows("id", "amount") == [(1, 2)]


async def test_bad_lines_go_to_the_unparsed_table_once(target):
    run = Run(target)
    bad = [b"{", b"\x00\xff\xfe", b'{"id":1e30}', b"[" + b"x" * 200_000]
    run.send(*numbered([0]), *bad, b'{"id":1}\nnonsense\n{"id":2}')
    await run.deliver(APPENDS)
    await run.deliver(APPENDS)
    assert run.rows("id") == [0, 1, 2]
    unparsed = run.rows("_offset", "_idx", "reason", suffix="_unparsed")
    assert [row[:2] for row in unparsed] == [(1, 1), (2, 1), (3, 1), (4, 1), (5, 2)]
    assert all(row[2] for row in unparsed)


@needs("existing tables", "upserts")
async def test_an_existing_table_keeps_its_types_and_what_does_not_fit_is_set_aside(target):
    run = Run(target)
    target.create_narrow_table(run.topic)
    changes = [(1, 32767), (2, 32768), (3, 3), (3, -32769), (4, 1 << 40), (4, 4)]
    run.send(*({"id": key, "amount": amount} for key, amount in changes))
    await run.deliver(UPSERTS)
    assert run.rows("id", "amount") == [(1, 32767), (3, 3), (4, 4)]
    assert run.rows("_offset", suffix="_unparsed") in ([1, 3], [1, 3, 4])


@needs("upserts", "deletes")
@pytest.mark.parametrize("at_once", [True, False])
async def test_updates_and_deletes_apply_in_order(target, at_once):
    run = Run(target)
    for changes in (
        [("c", 1, "a"), ("c", 2, "b"), ("c", 3, "c"), ("u", 1, "d")],
        [("d", 2, None), ("d", 3, None), ("u", 1, None), ("d", 9, None)],
        [("c", 3, "e"), ("c", 4, "f"), ("d", 4, None)],
    ):
        for op, key, name in changes:
            run.change(op, key, name=name)
        if not at_once:
            await run.deliver(DEBEZIUM)
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "name") == [(1, None), (3, "e")]


@needs("upserts", "kept columns")
async def test_a_value_that_the_source_leaves_out_is_kept(target):
    run = Run(target)
    run.change("c", 1, name="a", body="stored")
    await run.deliver(DEBEZIUM)
    run.change("u", 1, name="b", body=UNAVAILABLE)
    run.change("c", 2, name="c", body="buffered")
    run.change("u", 2, name="d", body=UNAVAILABLE)
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "name", "body") == [(1, "b", "stored"), (2, "d", "buffered")]


@needs("new columns")
async def test_a_table_gains_columns(target):
    run = Run(target)
    run.send({"id": 1, "amount": 1})
    await run.deliver(APPENDS)
    run.send({"id": 2, "amount": 2, "extra": 7})
    await run.deliver(APPENDS | {"parser.fields": "id:int64,amount:int64,extra:int64"})
    assert run.rows("id", "extra") == [(1, None), (2, 7)]


@needs("new columns", "upserts")
async def test_changes_keep_their_order_across_schemas(target):
    run = Run(target)
    run.change("c", 1, name="a")
    run.change("u", 1, name="b", extra="x")
    run.change("c", 2, name="c", extra="y")
    run.change("u", 1, name="d")
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "name") == [(1, "d"), (2, "c")]
    assert run.rows("id", "extra")[1] == (2, "y")


@needs("odd names")
async def test_names_stay_text(target):
    run = Run(target)
    names = ["select", "Two Words", 'a"b', "a`b", "a'); --", "100%s", "имя"]
    fields = [{"name": name, "type": "int64"} for name in names]
    run.send({name: number for number, name in enumerate(names)})
    await run.deliver({"parser": "json", "parser.fields": json.dumps(fields)})
    assert run.rows(*names) == [tuple(range(len(names)))]
