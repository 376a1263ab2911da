"""The files of a transfer into Object Storage."""

import csv
import gzip
import io
import json
import re

import duckdb
import pytest

from tailrace.core.errors import Fatal, Fenced, InvalidConfig, Transient
from tailrace.core.events import Drain
from tailrace.testing import FakeKafka
from tests.transfer.runs import APPENDS, DEBEZIUM, Run
from tests.transfer.targets.files import ObjectStorage

#: That of `FakeKafka`'s clock.
DAY = "2023/11/14"
PLAIN = {"parser": "json", "parser.system.columns": "false"}


@pytest.fixture
def run(request):
    target = ObjectStorage(request.getfixturevalue, "events")
    target.fake = FakeKafka()
    return Run(target)


def only_body(run):
    [name] = run.target.names()
    return name, run.target.body(name)


async def test_names_show_the_day_the_table_the_partition_and_the_offsets(run):
    times = [0, 86_399_999, 86_400_000, 86_400_001]
    run.kafka.append(run.tp, [b'{"id":1}'] * 3 + [b"{"], timestamps=times)
    run.send({"id": 2}, partition=3)
    await run.deliver(APPENDS | {"target.folder": "/a/b/"})
    assert run.target.names() == [
        "a/b/1970/01/01/events_0-0_1.json",
        "a/b/1970/01/02/events_0-2_2.json",
        "a/b/1970/01/02/events_unparsed_0-3_3.json",
        f"a/b/{DAY}/events_3-0_0.json",
    ]


async def test_topics_that_share_a_table_do_not_share_names(run):
    run.send({"id": 1}, topic="a")
    run.send({"id": 2}, topic="b")
    await run.deliver(APPENDS | {"topics": "a,b", "table.name": "all"})
    assert run.target.names() == [f"{DAY}/all_a_0-0_0.json", f"{DAY}/all_b_0-0_0.json"]


@pytest.mark.parametrize("table", ["../../up", "/root", "a/../../b", "..\\x", "\0\n", "я" * 900])
async def test_a_table_that_a_record_names_stays_in_its_folder(run, table):
    run.topic = table
    run.change("c", 1, name="a")
    run.kafka.logs[run.tp] = run.kafka.logs.pop(next(iter(run.kafka.logs)))
    run.kafka.ends[run.tp], run.topic = 1, run.tp.topic
    await run.deliver(DEBEZIUM | {"target.folder": "inside"})
    name, body = only_body(run)
    assert re.fullmatch(rf"inside/{DAY}/[^/\\\0\n]+_0-0_0\.json", name)
    assert json.loads(body) == {"id": 1, "name": "a"}


async def test_csv_reads_back_as_it_was(run):
    texts = ["a,b", 'say "hi"', "two\r\nlines", "", " я ", None]
    run.send(*({"id": n, "text": text, "extra": {"k": [n]}} for n, text in enumerate(texts)))
    fields = {"parser.fields": "id:int64:key,text:utf8,extra:any"}
    await run.deliver(PLAIN | fields | {"target.format": "CSV", "target.compression": "gzip"})
    name, body = only_body(run)
    text = gzip.decompress(body).decode()
    assert name == f"{DAY}/events_0-0_5.csv.gz"
    assert list(csv.reader(io.StringIO(text, newline=""), strict=True)) == [
        [str(n), sent or "", f'{{"k":[{n}]}}'] for n, sent in enumerate(texts)
    ]
    assert '\n3,"",' in text and "\n5,," in text


@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_parquet_keeps_types(run, tmp_path, compression):
    row = {"id": 2**64 - 1, "at": "2024-02-29T01:02:03.000004Z", "extra": [1], "raw": "я"}
    run.send(row)
    keys = {"parser.fields": "id:uint64:key,at:datetime,extra:any,raw:string"}
    await run.deliver(
        PLAIN | keys | {"target.format": "parquet", "target.compression": compression}
    )
    name, body = only_body(run)
    (path := tmp_path / "file.parquet").write_bytes(body)
    query = 'SELECT id, epoch_us("at"), extra, raw FROM read_parquet(?)'
    assert name == f"{DAY}/events_0-0_0.parquet"
    assert duckdb.execute(query, [str(path)]).fetchall() == [
        (2**64 - 1, 1_709_168_523_000_004, "[1]", "я".encode())
    ]


async def test_raw_is_each_value_on_a_line(run):
    run.send(b"one", b"\xff\x00", b"three")
    await run.deliver({"target.format": "raw"})
    assert only_body(run) == (f"{DAY}/events_0-0_2.raw", b"one\n\xff\x00\nthree\n")


async def test_updates_and_deletes_are_set_aside(run):
    for op in "cud":
        run.change(op, 1, name=op)
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "name") == [(1, "c")]
    assert run.rows("_offset", "reason", suffix="_unparsed") == [
        (1, "it is an update, and Object Storage takes inserts only"),
        (2, "it is a delete, and Object Storage takes inserts only"),
    ]


@pytest.mark.parametrize("step", ["before announce", "after announce", "before commit"])
@pytest.mark.parametrize("compacted", [[], [0, 4]])
async def test_a_replay_that_reads_other_batches_overlaps_nothing(run, step, compacted):
    def crash(reached):
        if reached == step:
            raise Transient("crash")

    run.send(*({"id": n} for n in range(5)))
    run.kafka.on_step = crash
    with pytest.raises(Transient, match="crash"):
        await run.deliver(APPENDS)
    run.kafka.on_step = lambda reached: None
    run.kafka.remove(run.tp, compacted)
    run.send(*({"id": n} for n in range(5, 9)))
    async with run.task(APPENDS | {"target.file.bytes": "1"}) as task:
        for _ in range(5):
            await task.consume(2)
        await task.put(Drain())
    spans = sorted(tuple(map(int, re.findall(r"\d+", name)[-2:])) for name in run.target.names())
    covered = [offset for first, last in spans for offset in range(first, last + 1)]
    assert covered == sorted(set(covered))
    lost = [] if step == "before commit" else compacted
    assert run.rows("id") == [n for n in range(9) if n not in lost]


async def test_an_old_owner_shows_nothing_after_its_heir(run):
    run.send({"id": 0})
    async with run.task(APPENDS) as old:
        await old.consume()
        run.send({"id": 1})
        await run.deliver(APPENDS)
        with pytest.raises(Fenced):
            await old.put(Drain())
    assert run.target.names() == [f"{DAY}/events_0-0_1.json"]


async def test_an_object_of_another_writer_is_not_replaced(run):
    name, target = f"{DAY}/events_0-0_0.json", run.target
    target.server.client().put_object(Bucket=target.bucket, Key=name, Body=b"theirs")
    run.send({"id": 0})
    with pytest.raises(Fatal, match="already exists"):
        await run.deliver(APPENDS)
    assert only_body(run) == (name, b"theirs")


@pytest.mark.parametrize("keys", [{"target.folder": "a/../b"}, {"target.format": "raw"}])
async def test_a_bad_setting_is_named(run, keys):
    with pytest.raises(InvalidConfig) as refusal:
        await run.deliver(APPENDS | keys)
    assert refusal.value.problems.keys() == keys.keys()
