"""Names, keys, and tables that others have made."""

import asyncio
import json
from contextlib import AsyncExitStack
from datetime import datetime

import pytest

from tailrace.core.errors import Fatal, Rejected, Transient
from tests.transfer.runs import APPENDS, DEBEZIUM, UPSERTS, Run
from tests.transfer.sql.support import changes_to, is_mysql, only, opened, store
from tests.transfer.targets.sql import Greenplum, Mysql, Postgresql, quoted

TEXT_KEY = UPSERTS | {"parser.fields": "id:utf8:key,amount:int64"}


def tables(db):
    schema = db.name if is_mysql(db) else "public"
    query = f"SELECT table_name AS n FROM information_schema.tables WHERE table_schema = '{schema}'"
    return {row["n"] for row in db.sql(query)} - {"__tailrace_positions"}


async def test_hostile_names_stay_text(db):
    names = ['x"; DROP TABLE kept; --', "a\\", "`b`", "%s %(c)s $1 ?", "/*! d", "'e", "f.g"]
    db.sql("CREATE TABLE kept (n int)")
    async with opened(db) as database:
        for name in names:
            await store(database, changes_to(name, {name: ["k"]}))
            columns = {name: ["k"], **{other: [1] for other in names if other != name}}
            await store(database, changes_to(name, columns))
            [row] = db.sql(f"SELECT * FROM {quoted(name)}")
            assert row == {column: value for column, [value] in columns.items()}
    assert tables(db) == {"kept", *names}


@only(Postgresql, Mysql)
async def test_long_names_stay_apart_and_are_found_again(db):
    one, two = ("я" * 40 + ending for ending in "12")
    for value in (1, 2):
        async with opened(db) as database:
            for table in (one, two):
                await store(database, changes_to(table, {"id": [1], one: [value], two: [-value]}))
    assert len(tables(db)) == 2
    for table in tables(db):
        assert [[*row.values()] for row in db.read(table)] == [[1, 2, -2]]


@only(Postgresql, Mysql)
async def test_names_that_would_be_one_are_refused(db):
    twin = "A_" if is_mysql(db) else "a\0"
    async with opened(db) as database:
        with pytest.raises(Fatal, match="would both be"):
            await database.prepare(changes_to("t", {"id": [1], "a_": [1], twin: [2]}).table)
        with pytest.raises(Fatal, match="holds positions"):
            await database.prepare(changes_to("__tailrace_positions", {"id": [1]}).table)


@only(Mysql)
async def test_a_column_whose_name_changes_case_stays_one_column(db):
    run = Run(db)
    run.change("c", 1, Name="a")
    run.change("c", 2, name="b")
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "Name") == [(1, "a"), (2, "b")]


async def test_tasks_create_and_alter_one_table_at_once(db):
    namespace = f"{db.name}_other"
    async with AsyncExitStack() as stack:
        stack.callback(db.sql, f"DROP SCHEMA {namespace}{'' if is_mysql(db) else ' CASCADE'}")
        tasks = [await stack.enter_async_context(opened(db)) for _ in range(4)]
        for shared in ("a", "b"):
            batches = (
                changes_to("t", {"id": [n], shared: [n], f"own{n}": [n]}, namespace)
                for n in range(4)
            )
            await asyncio.gather(*map(store, tasks, batches))
        rows = db.read(f"{namespace}.t")
    assert sorted((r["a"], r["b"], r[f"own{r['id']}"]) for r in rows) == [
        (n, n, n) for n in range(4)
    ]


async def test_rows_swap_the_values_of_a_second_unique_index(db):
    run = Run(db)
    db.sql(f"CREATE TABLE {db.name} (id bigint PRIMARY KEY, name varchar(9) UNIQUE)")
    for changes in ([(1, "a"), (2, "b")], [(1, "x"), (2, "a"), (1, "b"), (3, "a"), (4, "c")]):
        for key, name in changes:
            run.change("u", key, name=name)
        await run.deliver(DEBEZIUM)
    assert run.rows("id", "name") == [(1, "b"), (2, "a"), (4, "c")]
    assert run.rows("_offset", suffix="_unparsed") == [5]


async def test_a_new_table_keeps_keys_apart_by_case_accent_and_spaces(db):
    run, keys = Run(db), ["a", "A", "á", "a ", "ß", "ss", "🌊", "🌋"]
    for amount in (1, 2):
        run.send(*({"id": key, "amount": amount} for key in keys))
        await run.deliver(TEXT_KEY)
    assert run.rows("id", "amount") == [(key, 2) for key in sorted(keys)]


@only(Postgresql, Mysql)
async def test_a_collation_that_ignores_case_merges_no_keys(db):
    run, kinds = Run(db), ["varchar(9) COLLATE utf8mb4_0900_ai_ci"]
    if not is_mysql(db):
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        db.sql("CREATE EXTENSION citext", f"CREATE COLLATION loose ({options})")
        kinds = ["citext", "text COLLATE loose"]
    for number, kind in enumerate(kinds):
        table = f"t{number}"
        db.sql(f"CREATE TABLE {table} (id {kind} PRIMARY KEY, amount int)")
        for changes in ([("a", 1)], [("a", 2), ("A", 3), ("b", 4)]):
            run.send(*({"id": key, "amount": amount} for key, amount in changes))
            await run.deliver(TEXT_KEY | {"table.name": table})
        assert run.rows("id", "amount", table=table) == [("a", 2), ("b", 4)]
        assert len(db.read(f"{table}_unparsed")) == 1


async def test_a_key_too_long_for_the_index_is_set_aside(db):
    run, long = Run(db), "".join(str(n**7) for n in range(600))
    run.send({"id": long + "a"}, {"id": "x" * 700}, {"id": long + "b"})
    await run.deliver(TEXT_KEY)
    assert run.rows("id") == ["x" * 700]
    assert run.rows("_offset", suffix="_unparsed") == [0, 2]


async def test_the_tables_of_a_yandex_transfer_are_taken_over(db):
    run, table = Run(db), db.name
    data, big, prefix = ("text", "float", "(255)") if is_mysql(db) else ("bytea", "float8", "")
    system = f"_timestamp timestamp, _partition {data}, _offset bigint, _idx int"
    key = f"PRIMARY KEY (_timestamp, _partition{prefix}, _offset, _idx)"
    place = json.dumps({"partition": 0, "topic": table}, separators=(",", ":"))
    flag = "bit(2)" if is_mysql(db) else "boolean"
    db.sql(
        f"CREATE TABLE {table} (id bigint, price {big}, ok {flag}, {system}, {key})",
        f"CREATE TABLE {table}_unparsed ({system}, unparsed_row {data}, reason text, {key})",
        # It had stored the first two records, but not committed their offsets.
        f"INSERT INTO {table} VALUES (0, 0.5, true, '2024-01-01 00:00:00.7', '{place}', 0, 1)",
        f"INSERT INTO {table}_unparsed VALUES (now(), '{place}', 1, 1, '{{', 'theirs')",
    )
    lines = [b'{"id":0,"price":0.5,"ok":true}', b"{", b'{"id":2,"price":0.1,"ok":false}']
    lines += [b'{"id":18446744073709551615}', b"\xff\x00"]
    run.kafka.append(run.tp, lines, timestamps=[1_704_067_200_700] * len(lines))
    await run.deliver({"parser": "json", "parser.fields": "id:uint64,price:double,ok:boolean"})
    assert run.rows("id", "price") == [(0, 0.5), (2, 0.1)]
    assert {time.date() for time in run.rows("_timestamp")} == {datetime(2024, 1, 1).date()}
    aside = run.rows("_offset", "reason", "unparsed_row", suffix="_unparsed")
    assert [row[0] for row in aside] == [1, 3, 4]
    assert aside[0][1] == "theirs" and "out of its range" in aside[1][1]
    assert aside[2][2] == ("\\xff\0" if is_mysql(db) else b"\xff\0")


@only(Mysql)
async def test_a_line_too_long_for_the_table_of_bad_rows_waits_for_a_wider_column(db):
    run, table = Run(db), f"{db.name}_unparsed"
    db.sql(f"CREATE TABLE {table} (unparsed_row text)")
    run.send({"id": 1}, b"x" * 70_000)
    with pytest.raises(Fatal, match=r"offset 1: column unparsed_row \(text.*widen.*restart"):
        await run.deliver(APPENDS)
    db.sql(f"ALTER TABLE {table} MODIFY unparsed_row longblob")
    await run.deliver(APPENDS)
    assert (run.rows("id"), run.rows("unparsed_row", table=table)) == ([1], [b"x" * 70_000])


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id, name)"], ids=["no key", "a wider key"])
async def test_changes_find_their_rows_in_a_table_with_another_key(db, key):
    run = Run(db)
    db.sql(f"CREATE TABLE {db.name} (id bigint, name varchar(9){key})")
    for changes in ([("c", 1, "a"), ("c", 2, "b")], [("u", 1, "c"), ("d", 2, None)]):
        for op, number, name in changes:
            run.change(op, number, name=name)
        await run.deliver(DEBEZIUM)
    assert run.rows("id", "name") == [(1, "c")]


async def test_a_table_keyed_by_a_field_keeps_the_last_line_of_each_key(db):
    run = Run(db)
    db.create_narrow_table(db.name)
    for amounts in ((1, 2), (3, 4)):
        run.send(*({"id": 1, "amount": amount} for amount in amounts))
        await run.deliver(APPENDS)
        assert run.rows("id", "amount") == [(1, amounts[1])]


@only(Postgresql, Mysql)
async def test_constraints_defaults_and_computed_columns_are_respected(db):
    run = Run(db)
    db.sql(
        f"CREATE TABLE {db.name} (id bigint PRIMARY KEY, amount int DEFAULT 5 CHECK (amount < 99),"
        " own int DEFAULT 7, twice bigint GENERATED ALWAYS AS (id * 2) STORED)"
    )
    run.send({"id": 0, "amount": None, "twice": 9}, {"id": 1, "amount": 123456}, {"id": 2})
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,amount:int64,twice:int64"})
    assert run.rows("id", "amount", "own", "twice") == [(0, None, 7, 0), (2, None, 7, 4)]
    [reason] = run.rows("reason", suffix="_unparsed")
    assert "check" in reason and "123456" not in reason


@only(Postgresql)
async def test_refused_batches_leave_no_rows_for_later_tries_to_scan(db):
    db.sql("CREATE TABLE t (id bigint PRIMARY KEY CHECK (id < 1999))", "INSERT INTO t VALUES (0)")
    good, bad = (changes_to("t", {"id": [*range(count)]}) for count in (1, 2000))
    size = "SELECT pg_relation_size(oid) FROM pg_class WHERE relnamespace = pg_my_temp_schema()"
    async with opened(db) as database:
        await database.prepare(good.table)
        async with database.step({}) as step:
            await step.write(good)
            with pytest.raises(Rejected, match="check"):
                await step.write(bad)
            assert database._session.run(size) == [(8192,)]


@only(Postgresql, Mysql)
async def test_a_required_column_that_the_records_lack_stops_the_task(db):
    run = Run(db)
    db.sql(f"CREATE TABLE {db.name} (id bigint PRIMARY KEY, owner int NOT NULL)")
    run.send({"id": 1})
    with pytest.raises(Fatal, match="column owner, which is NOT NULL"):
        await run.deliver(UPSERTS)
    assert run.rows("reason", suffix="_unparsed") == []


@only(Postgresql, Mysql)
async def test_a_table_that_changes_under_a_task_is_read_again(db):
    changes = changes_to("t", {"id": [1], "amount": [70_000]})
    async with opened(db) as database:
        await store(database, changes)
        narrowing = "MODIFY amount" if is_mysql(db) else "ALTER amount TYPE"
        db.sql("DELETE FROM t", f"ALTER TABLE t {narrowing} smallint")
        with pytest.raises(Rejected, match="out of its range"):
            async with database.step({}) as step:
                await step.write(changes)
        db.sql("DROP TABLE t")
        with pytest.raises(Transient):
            async with database.step({}) as step:
                await step.write(changes)


@only(Postgresql, Greenplum)
async def test_partitioned_tables_domains_and_enums(db):
    db.sql(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN short AS varchar(2)",
        "CREATE TABLE t (id int PRIMARY KEY, mood mood, s short) PARTITION BY RANGE (id)",
        "CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (0) TO (10)",
    )
    async with opened(db) as database:
        for text in ("a", "b"):
            await store(database, changes_to("t", {"id": [1], "mood": ["calm"], "s": [text]}))
        for wrong in ({"id": [10]}, {"id": [1], "mood": ["odd"]}, {"id": [1], "s": ["ab "]}):
            with pytest.raises(Rejected):
                await store(database, changes_to("t", wrong))
    assert db.read("t") == [{"id": 1, "mood": "calm", "s": "b"}]


@only(Mysql)
async def test_a_table_with_no_transactions_is_refused(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) ENGINE MyISAM")
    async with opened(db) as database:
        with pytest.raises(Fatal, match="no InnoDB table"):
            await store(database, changes_to("t", {"id": [1]}))
