"""Files that are named by key, and cuts with very many files."""

import asyncio
import gzip
import json
import random
from contextlib import suppress

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.core.budget import Budget
from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Fatal, Fenced, InvalidConfig
from tailrace.core.events import Drain
from tailrace.core.positions import Position
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.formats.compression import SALTED_GZIP, Compressor
from tailrace.targets.objects import backlog, uploads
from tailrace.targets.objects.escapes import MAX_KEY_BYTES, escape_key
from tailrace.targets.objects.uploads import COMPLETIONS_IN_FLIGHT
from tests.support.archive import batch, s3_config, s3_settings
from tests.support.archive_world import (
    BY_EVENT_HOUR,
    BY_KEY,
    FIRST,
    LINES,
    SECOND,
    MemoryStore,
    Owner,
    make_world,
)

LAST = s3_config(LINES | {"file.name.template": "p/{{key}}"})


@pytest.fixture
def world(monkeypatch):
    return make_world(monkeypatch)


async def test_each_key_has_a_file_that_starts_at_its_first_record(world):
    world.kafka.append(FIRST, [b"0", b"1", b"2", b"3"], [b"a", None, b"a", "é 1".encode()])
    await world.drain(s3_config(LINES | BY_KEY))
    assert world.bodies() == {"a/t-0-0": b"0\n2", "null/t-0-1": b"1", "é 1/t-0-3": b"3"}


@pytest.mark.parametrize(
    ("converter", "keys", "names"),
    [
        ("json", [b'"a/b"', b"7", b"null", b'{"a":1}'], ["a%2Fb", "7", "null", '{"a":1}']),
        ("org.apache.kafka.connect.converters.LongConverter", [bytes(7) + b"\x09"], ["9"]),
        ("bytes", [b"null", None, b"..", b"", b"\xff"], ["%6Eull", "null", "%2E%2E", "%", "%FF"]),
    ],
)
async def test_a_key_is_shown_as_its_text(world, converter, keys, names):
    world.kafka.append(FIRST, [b"v"] * len(keys), keys)
    await world.drain(LAST | {"key.converter": converter, "key.converter.schemas.enable": "false"})
    assert set(world.objects) == {f"p/{name}" for name in names}


def test_no_two_keys_look_alike_and_none_leaves_its_folder():
    rng = random.Random(1)
    pieces = [b"%", b"2F", b"/", b".", b"null", b"6Eull", b"~", b"\xc3", b"\xa9", b"\\", b"x" * 79]
    keys = {None, *(b"".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(5000))}
    keys |= {escape_key(key).encode() for key in keys}
    names = {escape_key(key) for key in keys}
    assert len(names) == len(keys) and not names & {"", ".", ".."}
    assert all("/" not in name and len(name.encode()) <= MAX_KEY_BYTES for name in names)


@pytest.mark.parametrize(
    ("template", "keys", "problem"),
    [
        ("{{key}}{{partition}}", {}, "needs a separator"),
        ("{{topic}}-{{key}}", {"topics": "a,a-b"}, "needs a slash"),
        ("{{key}}-{{topic}}", {"topics": "b,a-b"}, "needs a slash"),
        ("{{topic}}-{{partition}}-{{key}}", {"topics": "", "topics.regex": "a.*"}, "needs a slash"),
        ("{{key}}-{{start_offset}}", {}, "must hold"),
        ("{{timestamp:unit=HH}}/{{key}}", {}, "must hold"),
        ("{{key}}", {"file.max.records": "2"}, "at most 1"),
        ("{{key}}", {"aws.s3.prefix": "p/"}, "with a prefix"),
        ("{{key}}", {"partitioner.class": "hourly"}, "by the wall clock"),
    ],
)
def test_templates_that_could_mix_keys_are_refused(template, keys, problem):
    with pytest.raises(InvalidConfig, match=problem):
        s3_settings(keys | {"file.name.template": template})
    assert s3_settings({"file.name.template": "{{topic}}-{{key}}", "topics": "a,ab"})


async def test_the_last_record_of_a_key_replaces_what_another_sink_wrote(world):
    world.objects["p/a"] = (b"old", {})
    world.kafka.append(FIRST, [b"1", b"2", b"3", None], [b"a", b"b", b"a", b"b"])
    await world.drain(LAST)
    assert world.bodies() == {"p/a": b"3", "p/b": b""}


@pytest.mark.parametrize("together", [True, False])
async def test_between_partitions_the_later_timestamp_wins(world, together):
    world.kafka.append(FIRST, [b"new", b"old"], [b"a", b"b"], timestamps=[9, 1])
    if not together:
        await world.drain(LAST)
    world.kafka.append(SECOND, [b"old", b"new"], [b"a", b"b"], timestamps=[5, 5])
    await world.drain(LAST)
    assert world.bodies() == {"p/a": b"new", "p/b": b"new"}


async def test_offsets_of_a_topic_that_was_made_anew_do_not_count_as_old(world):
    world.kafka.append(FIRST, [b"0", b"1"], [b"a", b"a"], timestamps=[1, 1])
    await world.drain(LAST)
    world.kafka.logs.clear()
    world.kafka.ends.clear()
    world.kafka.positions[FIRST] = Position(0, topic_id="another")
    world.kafka.append(FIRST, [b"anew"], [b"a"], timestamps=[2])
    await world.drain(LAST)
    assert world.bodies() == {"p/a": b"anew"}


async def test_overwriting_names_the_right_to_read_at_the_start(world):
    world.store.may_read = False
    with pytest.raises(Fatal, match="right to read"):
        async with world.kafka.task(LAST):
            pass


async def test_a_stale_owner_never_replaces_a_newer_record(monkeypatch):
    step, was_stopped = 0, True
    while was_stopped:
        step += 1
        world, rng, owners = make_world(monkeypatch), random.Random(step), []
        for stop_at in (step, rng.randint(1, 9), None):
            world.append(FIRST, 9)
            owners.append(Owner(world, LAST, rng, stop_at))
            await owners[-1].run_until_halted()
        was_stopped = owners[0].steps >= step or step < 12
        for owner in owners:
            await owner.thaw()
        last = {f"p/{record.key.decode()}": record.value for record in world.kafka.logs[FIRST]}
        assert world.bodies() == last, f"after step {step}"


@pytest.mark.parametrize(
    ("keys", "frozen_in"),
    [
        ({}, "on_step"),
        ({"format.output.type": "parquet"}, "on_step"),
        ({"format.output.type": "avro", "file.compression.type": "none"}, "on_step"),
        (LINES, "find"),
    ],
)
async def test_a_stale_owner_is_not_fooled_by_a_value_that_returns(
    world, monkeypatch, keys, frozen_in
):
    monkeypatch.setattr(MemoryStore, "version", lambda store, name: repr(store.objects[name][0]))
    monkeypatch.setattr(MemoryStore, "part_size", 1 << 20)
    monkeypatch.setattr(uploads, "FRESH_SECONDS", 0 if frozen_in == "find" else 1000)
    config = s3_config(keys | {"file.name.template": "{{key}}"})
    frozen, thawed = asyncio.Event(), asyncio.Event()
    world.kafka.append(FIRST, [b"1"], [b"k"])
    await world.drain(config)
    step = getattr(world.store, frozen_in)

    async def freeze(*name):
        answer = await step(*name)
        if name != ("tailrace-probe",):
            frozen.set()
            await thawed.wait()
        return answer

    setattr(world.store, frozen_in, freeze)
    world.kafka.append(FIRST, [b"2"], [b"k"])
    stale = asyncio.create_task(world.drain(config))
    await frozen.wait()
    world.store = MemoryStore(world.objects)
    world.kafka.append(FIRST, [b"1"], [b"k"])
    await world.drain(config)
    newest = world.objects["k"]
    thawed.set()
    with suppress(Fenced):
        await stale
    assert world.objects["k"] == newest and newest[1]["tailrace-record"].endswith(":2")


@pytest.mark.parametrize("size", [1, 300_000])
def test_salted_gzip_differs_each_time_and_reads_the_same(size, tmp_path):
    data, bodies = b"a\n" * size, set()
    for compressor in (Compressor(SALTED_GZIP), Compressor(SALTED_GZIP)):
        compressor.write(memoryview(data))
        compressor.close()
        bodies.add(body := bytes(compressor.output))
        assert gzip.decompress(body) == data
        assert pa.CompressedInputStream(pa.BufferReader(body), "gzip").read() == data
    (path := tmp_path / "salted.csv.gz").write_bytes(body)
    assert len(bodies) == 2 and duckdb.read_csv(str(path), header=False).shape == (size, 1)


async def test_a_key_cannot_replace_an_archived_file(world):
    world.kafka.append(FIRST, [b"archived"])
    await world.drain(s3_config(LINES))
    world.kafka.append(FIRST, [b"v"], [b"t-0-0"])
    with pytest.raises(Fatal, match=r"t-0-0 .* holds archived records"):
        await world.drain(LAST | {"file.name.template": "{{key}}"})
    assert world.bodies() == {"t-0-0": b"archived"}


async def test_tiny_files_count_against_the_budget(world):
    world.kafka.budget = Budget(1 << 20)
    world.append(FIRST, 1000)
    async with world.kafka.task(s3_config(LINES | {"file.max.records": "1"})) as task:
        await task.consume()
        assert world.stored() == world.logged()


async def test_a_few_busy_keys_take_little_memory(world):
    world.append(FIRST, 2000)
    async with world.kafka.task(LAST) as task:
        for _ in range(20):
            await task.consume(limit=100)
            assert world.kafka.budget.used < 1000


@pytest.mark.parametrize(("count", "by_key"), [(10_000, True), (1000, False)])
async def test_thousands_of_open_files_are_encoded_once_each(world, monkeypatch, count, by_key):
    template = "{{timestamp:unit=MM}}{{timestamp:unit=dd}}" + BY_EVENT_HOUR["file.name.template"]
    keys = BY_KEY if by_key else BY_EVENT_HOUR | {"file.name.template": template}
    numbers = [offset * 7 % count for offset in range(3 * count)]
    values = [b"%d" % offset for offset in range(3 * count)]
    times = [number * 3_600_000 for number in numbers]
    world.kafka.append(FIRST, values, [b"%d" % number for number in numbers], None, times)
    encoder, writes, waiting = type(s3_settings().file_format().open()), [], [0]
    write = encoder.write
    monkeypatch.setattr(encoder, "write", lambda *args: writes.append(write(*args)))

    async def overlap():
        waiting.append(waiting[-1] + 1)
        await asyncio.sleep(0)
        waiting.append(waiting[-1] - 1)

    world.store.on_step = overlap
    async with world.kafka.task(s3_config(LINES | keys)) as task:
        for _ in range(6):
            await task.consume(limit=count // 2)
        await task.put(Drain())
    assert len(writes) == count and max(waiting) == COMPLETIONS_IN_FLIGHT
    assert set(world.bodies().values()) == {b"\n".join(values[n::count]) for n in range(count)}


@pytest.mark.parametrize("keeps_last", [False, True])
def test_waiting_records_come_out_by_file_and_in_order(monkeypatch, keeps_last):
    monkeypatch.setattr(backlog, "SORTED_BYTES", 1 << 14)
    rng, waiting = np.random.default_rng(1), backlog.Backlog(keeps_last=keeps_last)
    files = rng.integers(0, 300, 2000)
    for start in range(0, 2000, 5):
        plain, kinds = batch(range(start, start + 5)), rng.integers(0, 3, 5)
        groups = [
            (rows, Data(pa.array(rows + start), Schema("int64", optional=kind > 0)))
            for kind in range(3)
            if len(rows := np.flatnonzero(kinds == kind))
        ]
        fields = plain.origin, start, start + 5, plain.offsets, plain.timestamps, plain.key
        waiting.add(Records(*fields, Mixed(groups), plain.headers), files[start : start + 5])
    found = {}
    for file, records in waiting.drain():
        found[file] = records.value.join(pa.int64(), lambda data: data.array).to_pylist()
        assert found[file] == records.offsets.tolist()
    first = -1 if keeps_last else 0
    assert found == {file: np.flatnonzero(files == file)[first:].tolist() for file in set(files)}
    assert list(found) == sorted(found) and waiting.nbytes == 0


async def test_an_upload_that_the_java_sink_did_not_commit_is_named_with_the_way_out(world):
    world.append(FIRST, 5)
    world.kafka.positions[FIRST] = Position(2)
    world.objects |= {"t-0-0": (b"0:0\n0:1", {}), "t-0-2": (b"0:2\n0:3", {})}
    with pytest.raises(Fatal, match=r"t-0-2 .* Java sink .* topic t partition 0 .* of 2 or more"):
        await world.drain(s3_config(LINES))
    assert world.objects.pop("t-0-2") == (b"0:2\n0:3", {})
    await world.drain(s3_config(LINES))
    assert world.stored() == world.logged()


async def test_alternating_schemas_of_many_keys_get_one_file_each(world):
    def value(offset):
        field = {"field": "ab"[offset // 20 % 2], "type": "int32"}
        schema = {"type": "struct", "fields": [field]}
        return json.dumps({"schema": schema, "payload": {field["field"]: offset}}).encode()

    keys = [b"%d" % (offset % 20) for offset in range(80)]
    world.kafka.append(FIRST, [value(offset) for offset in range(80)], keys)
    typed = {"value.converter": "json", "value.converter.schemas.enable": "true"}
    config = s3_config(BY_KEY | typed | {"format.output.type": "parquet"})
    await world.crash_after_announcing(config)
    async with world.kafka.task(config) as task:
        for _ in range(3):
            await task.consume(limit=30)
    assert {
        name: pq.read_table(pa.BufferReader(body))["value"].to_pylist()
        for name, body in world.bodies().items()
    } == {f"{n % 20}/t-0-{n}": [{"ab"[n // 20]: n + step} for step in (0, 40)] for n in range(40)}
