"""A value is stored as it is, or refused."""

import json
import logging
import math
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.changes import counted_field
from tailrace.core.errors import Rejected
from tailrace.core.schemas import JSON
from tests.transfer.runs import UPSERTS, Run
from tests.transfer.sql.support import changes_to, is_mysql, offer, only, opened, store, taken
from tests.transfer.targets.sql import Mysql, Postgresql

NUMBERS = [
    *(pa.array([n]) for n in (1, -1, 128, 256, 32768, 2**24 + 1, 2**31, 2**53 + 1, -(2**63))),
    pa.array([2**64 - 1], pa.uint64()),
    *(pa.array([n]) for n in (1.0, 0.5, 0.1, 0.1 + 0.2, 1.005, 1e19, 1e300, 5e-324)),
    *(pa.array([n]) for n in (math.nan, math.inf)),
    *(pa.array([Decimal(n)]) for n in ("1.00", "7.9", "-0.001", "9999.995", "9" * 38)),
    *(pa.array([n]) for n in ("1", "+1", "1.", ".5", "1e2", "1e999", "1e-999", "", "-", "1x")),
]
NUMERIC_TYPES = ["smallint", "bigint", "double precision", "numeric(6,2)", "numeric(38)", "text"]
OWN_NUMERIC_TYPES = {
    False: ["real", "numeric", "numeric(3,-2)"],
    True: ["float", "tinyint", "bigint unsigned", "bit(2)", "double(6,2)", "decimal(6,2) unsigned"],
}


def document(text):
    return pa.ExtensionArray.from_storage(JSON, pa.array([text]))


def is_equal(sent, stored, kind):
    if kind == "text" and isinstance(sent, str):
        return stored == sent
    if isinstance(stored, bytes):
        stored = int.from_bytes(stored)
    readings = [stored, str(stored)]
    if kind in ("float", "real"):
        readings.append(str(np.float32(stored)))
    sent = Decimal(str(sent))
    return any(n == sent or (n.is_nan() and sent.is_nan()) for n in map(Decimal, readings))


@only(Postgresql, Mysql)
async def test_no_number_wraps_rounds_or_turns_null(db):
    for kind in NUMERIC_TYPES + OWN_NUMERIC_TYPES[is_mysql(db)]:
        stored = await taken(db, kind, NUMBERS)
        pairs = [(NUMBERS[n][0].as_py(), value) for n, value in stored.items()]
        assert [pair for pair in pairs if not is_equal(*pair, kind)] == [], kind
        expected = {100} if kind == "numeric(3,-2)" else {1}
        assert expected <= {Decimal(sent) for sent, _ in pairs if sent not in ("", "-", "1x")}


@only(Postgresql, Mysql)
async def test_text_is_never_cut(db):
    cases = [pa.array([text]) for text in ("яяя", "abcd", "abc ", "🌊")]
    assert await taken(db, "varchar(3)", cases) == {0: "яяя", 3: "🌊"}
    assert await taken(db, "text", [pa.array([b"\xff"]), pa.array([b"a"])]) == {1: "a"}


@only(Mysql)
async def test_mysql_changes_no_text_in_silence(db):
    def texts(*values):
        return [pa.array([value]) for value in values]

    assert await taken(db, "text CHARACTER SET latin1", texts("é", "я")) == {0: "é"}
    assert await taken(db, "text CHARACTER SET utf8mb3", texts("я", "🌊")) == {0: "я"}
    assert await taken(db, "tinytext", texts("я" * 127, "я" * 127 + "  ")) == {0: "я" * 127}
    assert await taken(db, "char(3)", texts("a", "a ")) == {0: "a"}
    assert await taken(db, "binary(2)", texts(b"\0\xff", b"a")) == {0: b"\0\xff"}
    assert await taken(db, "enum('a','it''s')", texts("it's", "A", "1", "")) == {0: "it's"}
    assert await taken(db, "longtext", texts("a\0\x1a\\'")) == {0: "a\0\x1a\\'"}


@only(Postgresql, Mysql)
async def test_numbers_in_json_keep_their_digits(db):
    texts = ["[18446744073709551615]", "[0.1]", "[18446744073709551617]", "[0.1234567890123456789]"]
    await offer(db, "json" if is_mysql(db) else "jsonb", [*map(document, texts)])
    rows = db.sql("SELECT concat(v, '') AS v FROM one ORDER BY id")
    assert [row["v"] for row in rows] == (texts[:2] if is_mysql(db) else texts)


async def test_a_nul_is_kept_or_sets_aside_its_row_alone(db):
    run = Run(db)
    lines = [{"text": "a\0b"}, {"doc": {"k": "\0"}}, {"doc": {"k": "\\u0000"}}, {"text": "fine"}]
    run.send(*({"id": number, **line} for number, line in enumerate(lines)))
    await run.deliver(UPSERTS | {"parser.fields": "id:int64:key,text:utf8,doc:any"})
    aside = run.rows("_offset", "unparsed_row", "reason", suffix="_unparsed")
    if is_mysql(db):
        assert (run.rows("id", "text")[0], aside) == ((0, "a\0b"), [])
        return
    assert run.rows("id", "doc") == [(2, {"k": "\\u0000"}), (3, None)]
    assert [json.loads(row[1]) for row in aside] == [{"id": n, **lines[n]} for n in (0, 1)]
    assert all("cannot hold the character NUL" in row[2] for row in aside)


@only(Postgresql)
async def test_a_nul_in_a_header_does_not_stop_the_dead_letter_table(db):
    run = Run(db)
    run.kafka.append(run.tp, [b"a\0"], headers=[[("h", b"\0")]])
    await run.deliver({"parser": "raw", "parser.value.type": "string", "parser.headers": "true"})
    assert run.rows("value", "headers", suffix="_dlq") == [(b"a\0", {"h": "\u2400"})]


@only(Postgresql, Mysql)
async def test_dates_at_and_past_the_edges(db):
    fitting = [date(1, 1, 1), date(9999, 12, 31)]
    days = [*fitting, 2_932_897, 2**31 - 1, -(2**31)]
    cases = [pa.array([day], pa.date32()) for day in days]
    cases += [pa.array([count], pa.timestamp("us")) for count in (2**63 - 1, -(2**63))]
    cases += [pa.array([text]) for text in ("0000-00-00", "2024-02-30", "today", "2024-02-29")]
    endless = ["infinity", "-infinity"] * 2
    for kind in ("date", "datetime" if is_mysql(db) else "timestamp"):
        await offer(db, kind, cases)
        rows = db.sql("SELECT concat(v, '') AS v FROM one ORDER BY id")
        far = [] if is_mysql(db) else ["10000-01-01", *endless]
        days = [row["v"].removesuffix(" 00:00:00") for row in rows]
        assert days == ["0001-01-01", "9999-12-31", *far, "2024-02-29"]


@only(Mysql)
async def test_a_mysql_timestamp_takes_only_its_range(db):
    moments = [datetime(1970, 1, 1), datetime(2038, 1, 19, 3, 14, 7), datetime(2038, 1, 20)]
    assert await taken(db, "timestamp", [pa.array([m]) for m in moments]) == {1: moments[1]}


@only(Postgresql, Mysql)
async def test_a_time_that_is_too_fine_is_cut_with_a_warning_but_not_in_a_key(db, caplog):
    late = datetime(2024, 12, 31, 23, 59, 59, 900_000)
    with caplog.at_level(logging.WARNING):
        assert await taken(db, "timestamp(0)", [pa.array([late])]) == {
            0: late.replace(microsecond=0)
        }
        assert await taken(db, "time(0)", [pa.array([late.time()])]) in (
            {0: time(23, 59, 59)},
            {0: datetime(1, 1, 1, 23, 59, 59) - datetime.min},
        )
    assert caplog.text.count("holds less precise times") == 2
    db.sql("CREATE TABLE keyed (t timestamp(0) PRIMARY KEY)")
    async with opened(db) as database:
        with pytest.raises(Rejected, match="so fine a time in a key"):
            await store(database, changes_to("keyed", {"t": [late]}))


@only(Postgresql, Mysql)
async def test_an_integer_column_takes_times_in_the_unit_of_their_source(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ms bigint, us bigint, ns bigint, day int)")
    moment = pa.array([-1_000], pa.timestamp("us"))
    units = {"ms": 10**6, "us": 1000, "ns": 1}
    times = [counted_field(name, moment.type, nanos) for name, nanos in units.items()]
    schema = pa.schema([("id", pa.int64()), *times, ("day", pa.date32())])
    rows = pa.record_batch([[1], moment, moment, moment, [date(1970, 1, 3)]], schema)
    async with opened(db) as database:
        await store(database, changes_to("t", rows))
    assert db.read("t") == [{"id": 1, "ms": -1, "us": -1000, "ns": -(10**6), "day": 2}]


@only(Mysql)
async def test_a_row_past_the_largest_packet_is_refused_and_the_session_lives(db):
    [before] = db.sql("SELECT @@global.max_allowed_packet AS size")
    db.sql("SET GLOBAL max_allowed_packet = 65536")
    try:
        cases = [pa.array(["x" * size]) for size in (70_000, 60_000)]
        assert await taken(db, "longtext", cases) == {1: "x" * 60_000}
    finally:
        db.sql(f"SET GLOBAL max_allowed_packet = {before['size']}")
