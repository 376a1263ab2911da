"""Tables that others made, time ranges, functions and a running transfer."""

from tailrace.agents.verify.transfer import judging
from tailrace.targets.sql import postgres_reading
from tests.support import kafka as client
from tests.support.verify import problems
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, numbered
from tests.transfer.sql.support import only
from tests.transfer.targets.sql import Mysql, Postgresql
from tests.transfer.test_function import Endpoint, answer
from tests.transfer.verify.proofs import assert_clean


@only(Postgresql, Mysql)
async def test_a_table_of_other_types_is_compared_as_it_holds_values(proof):
    proof.target.sql(
        f"CREATE TABLE {proof.topic} (id decimal(9) PRIMARY KEY, code char(5), price decimal(8,3),"
        " seen timestamp(0), day date, flag smallint, n varchar(9), twice int GENERATED ALWAYS AS"
        " (flag * 2) STORED, loaded timestamp DEFAULT CURRENT_TIMESTAMP)"
    )
    fields = "id:int64:key,code:utf8,price:double,seen:datetime,day:datetime,flag:boolean,n:int8"
    keys, at = UPSERTS | {"parser.fields": fields}, "2024-02-29T23:59:59.75Z"
    proof.send({"id": 100, "code": "a", "price": 1.5, "seen": at, "day": at, "flag": True, "n": 7})
    await proof.deliver(keys)
    report = await proof.verify(keys)
    assert_clean(report)
    said = " ".join(report["notes"])
    assert all(word in said for word in ("column seen", "column day", "loaded"))
    report = await proof.verify(keys | {"parser.fields": fields + ",twice:int8,gone:int8"})
    assert (report["verdict"], len(report["unchecked"])) == ("incomplete", 2)


@only(Postgresql)
async def test_a_table_with_its_own_key_keeps_the_last_line_of_each(proof):
    proof.target.sql(f"CREATE TABLE {proof.topic} (id int UNIQUE)")
    proof.send({"id": 1, "amount": 1}, {"id": 1, "amount": 2}, {"amount": 3}, {"amount": 4})
    await proof.deliver(APPENDS)
    assert_clean(await proof.verify(APPENDS), superseded=1)


@only(Postgresql)
async def test_a_table_with_no_key_and_no_marks_is_compared_as_a_multiset(proof):
    proof.send(*numbered([1, 1, 2, 3]))
    proof.target.sql(
        f"CREATE TABLE {proof.topic} (id int, amount int)",
        f"INSERT INTO {proof.topic} VALUES (1, 1), (2, 2), (1, 1), (3, 3)",
    )
    assert_clean(await proof.verify(APPENDS, {0: 4}))
    proof.target.sql(f"UPDATE {proof.topic} SET id = 2, amount = 2 WHERE id = 3")
    report = await proof.verify(APPENDS, {0: 4})
    assert problems(report) == [("doubled", 0, 2, 2), ("missing", 0, 3, 3)]
    assert proof.target.read("__tailrace_positions") == []


@only(Postgresql)
async def test_a_key_in_two_partitions_may_show_the_last_change_of_either(proof):
    proof.send({"id": 1, "amount": 1}, {"id": 1, "amount": 2})
    proof.send({"id": 1, "amount": 3}, partition=1)
    await proof.deliver(UPSERTS)
    for amount, verdict in ((2, "ok"), (3, "ok"), (1, "problems")):
        proof.target.sql(f"UPDATE {proof.topic} SET amount = {amount}")
        assert (await proof.verify(UPSERTS))["verdict"] == verdict


@only(Postgresql)
async def test_a_time_range_and_retention_leave_other_rows_alone(proof):
    for op, key, body in [("c", 1, "a"), ("c", 2, "b"), ("u", 1, UNAVAILABLE), ("c", 3, "c")]:
        proof.change(op, key, name=op, body=body)
        proof.kafka.now += 1
    proof.change("d", 3, name=None, body=None)
    await proof.deliver(DEBEZIUM)
    proof.target.sql(f"UPDATE {proof.topic} SET name = 'wrong' WHERE id = 2")
    times = {"since": "2023-11-14T22:13:22Z", "until": "2023-11-14T22:13:24Z"}
    report = await proof.verify(DEBEZIUM, **times)
    assert_clean(report)
    assert (report["totals"]["records"], report["other_rows"]) == (2, {"outside": 1})
    assert "that no record in the range gives" in " ".join(report["notes"])
    assert problems(await proof.verify(DEBEZIUM)) == [("changed", 0, 1, 1)]
    client.delete_records(proof.bootstrap, proof.topic, 0, 2)
    assert_clean(await proof.verify(DEBEZIUM), superseded=1)


@only(Postgresql)
async def test_a_stale_row_is_found_in_what_the_marks_cover_beyond_the_group(proof):
    proof.send({"id": 1, "amount": 1}, {"id": 1, "amount": 2})
    await proof.deliver(UPSERTS)
    proof.target.sql(f"UPDATE {proof.topic} SET amount = 1")
    assert problems(await proof.verify(UPSERTS, {0: 1})) == [("reordered", 0, 1, 1)]


@only(Postgresql)
async def test_tables_come_in_pages_and_columns_come_and_go(proof, monkeypatch):
    monkeypatch.setattr(postgres_reading, "PAGE_BYTES", 100)
    for key in range(20):
        proof.change("c", key, name="a", dropped="x")
    proof.change("u", 1, name="b", added="y")
    proof.change("d", 2, name=None, added=None)
    proof.change("u", 2, name="c", added=UNAVAILABLE)
    await proof.deliver(DEBEZIUM)
    assert_clean(await proof.verify(DEBEZIUM), superseded=3)
    proof.target.sql(f"UPDATE {proof.topic} SET dropped = NULL, added = NULL WHERE id IN (1, 5)")
    assert problems(await proof.verify(DEBEZIUM)) == [("changed", 0, 5, 5), ("changed", 0, 20, 20)]


@only(Postgresql)
async def test_lost_bad_rows_are_missing(proof, monkeypatch):
    proof.target.create_narrow_table(proof.topic)
    proof.send(b"unparsed", {"id": 1, "amount": 1}, {"id": 2, "amount": 1 << 20})
    await proof.deliver(UPSERTS)
    with monkeypatch.context() as patch:
        patch.setattr(judging, "MOST_BAD_ROWS", 1)
        assert (await proof.verify(UPSERTS))["verdict"] == "incomplete"
    proof.target.sql(f"DELETE FROM {proof.topic}_unparsed")
    assert problems(await proof.verify(UPSERTS)) == [("missing", 0, 0, 0), ("missing", 0, 2, 2)]


@only(Postgresql)
async def test_a_function_is_called_only_if_that_is_allowed(proof):
    outcomes = {b"drop": "Dropped", b"fail": "ProcessingFailed"}
    await (endpoint := Endpoint()).start()
    endpoint.process = lambda value: answer(outcomes.get(value, "Ok"), b'{"id":%b}' % value)
    try:
        proof.send(b"1", b"drop", b"fail")
        await proof.deliver(endpoint.keys)
        endpoint.requests.clear()
        report = await proof.verify(endpoint.keys)
        assert (report["verdict"], endpoint.requests) == ("incomplete", [])
        assert "--call-function" in report["unchecked"][0]["why"]
        assert_clean(await proof.verify(endpoint.keys, call_function=True), filtered=1, bad=1)
    finally:
        await endpoint.runner.cleanup()
