"""The archive job under the keys of Confluent's S3 sink."""

import io
import json

import fastavro
import pyarrow.parquet as pq
import pytest

from tailrace.agents.plan import make_plan
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.events import Drain
from tests.support.archive import NEW_YEAR_MS
from tests.support.archive_world import CONFLUENT, FIRST, make_world

PARTITIONERS = "io.confluent.connect.storage.partitioner."
HOURLY = CONFLUENT | {"partitioner.class": PARTITIONERS + "HourlyPartitioner"}
JSON = CONFLUENT | {"format.class": "io.confluent.connect.s3.format.json.JsonFormat"}


@pytest.fixture
def world(monkeypatch):
    world = make_world(monkeypatch)
    world.kafka.now = NEW_YEAR_MS / 1000
    return world


def starts(world):
    return sorted(int(name.rpartition("+")[2].partition(".")[0]) for name in world.objects)


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "topics/t/partition=0/t+0+0000000000.bin"),
        ({"topics.dir": " ", "filename.offset.zero.pad.width": "0"}, "t/partition=0/t+0+0.bin"),
        (
            {"topics.dir": "/a/{{b}}/", "directory.delim": "_", "file.delim": "#"},
            "a/{{b}}_t_partition=0_t#0#0000000000.bin",
        ),
        (
            HOURLY | {"timezone": "America/New_York", "locale": "en-US"},
            "topics/t/year=2019/month=12/day=31/hour=19/t+0+0000000000.bin",
        ),
    ],
)
async def test_names(world, keys, name):
    world.append(FIRST, 2)
    await world.drain(CONFLUENT | keys)
    assert world.bodies() == {name: b"0:0\n0:1\n"}


async def test_flush_size_counts_the_records_of_all_folders_and_publishes_at_once(world):
    world.kafka.append(FIRST, [json.dumps({"f": f}).encode() for f in "a/a/aaa"])
    keys = {"partitioner.class": "field", "partition.field.name": "f", "flush.size": "3"}
    async with world.kafka.task(JSON | keys) as task:
        await task.consume(limit=2)
        await task.consume()
        await task.tick(3600)
        assert {name: body.count(b"\n") for name, body in world.bodies().items()} == {
            "topics/t/f=a/t+0+0000000000.json": 2,
            "topics/t/f=%2F/t+0+0000000001.json": 1,
            "topics/t/f=%2F/t+0+0000000003.json": 1,
            "topics/t/f=a/t+0+0000000004.json": 2,
        }
        await task.tick(24 * 3600)
    assert starts(world) == [0, 1, 3, 4, 6]


@pytest.mark.parametrize(("at_each_folder", "wanted"), [("true", [0, 1, 2, 3]), ("false", [0, 1])])
async def test_rotation_by_the_time_of_records(world, at_each_folder, wanted):
    world.append(FIRST, 5, [0, 1, 0, 1, 2])
    keys = {
        "timestamp.extractor": "Record",
        "rotate.interval.ms": "7200000",
        "rotate.file.on.partition.change": at_each_folder,
    }
    async with world.kafka.task(HOURLY | keys) as task:
        await task.consume(limit=4)
        await task.consume()
        assert starts(world) == wanted and world.kafka.positions[FIRST].offset == 4


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"rotate.interval.ms": "600000"}, 600),
        ({"rotate.schedule.interval.ms": "1200000", "timezone": "+05:30"}, 500),
        ({}, 3500),
    ],
)
async def test_rotation_by_the_clock(world, keys, seconds):
    world.kafka.now += 100
    world.append(FIRST, 1)
    async with world.kafka.task(HOURLY | keys) as task:
        await task.consume()
        await task.tick(seconds - 1)
        assert not world.objects
        await task.tick(1)
        assert starts(world) == [0]


async def test_an_interrupted_upload_keeps_the_folder_of_its_clock(world):
    world.append(FIRST, 2)
    await world.crash_after_announcing(HOURLY)
    world.append(FIRST, 1)
    world.kafka.now += 3600
    await world.drain(HOURLY)
    assert [name.partition("hour=")[2][:2] for name in world.objects] == ["00", "01"]


async def test_a_tombstone_is_a_bad_record_unless_it_is_ignored(world):
    world.kafka.append(FIRST, [b"1", None, b"3"])
    with pytest.raises(Fatal, match=r"offset 1: .*behavior\.on\.null\.values"):
        await world.drain(JSON)
    await world.drain(JSON | {"behavior.on.null.values": "IGNORE"})
    assert list(world.bodies().values()) == [b"1\n", b"3\n"] and starts(world) == [0, 2]


@pytest.mark.parametrize("side", ["json", "avro", "parquet"])
async def test_keys_and_headers_go_beside_the_values(world, side):
    headers = [[("h", b"1"), ("i", None)], [], []]
    world.kafka.append(FIRST, [b'{"f":1}', None, b'{"f":1}'], [b"a", b"b", None], headers)
    keys = {
        "partitioner.class": "field",
        "partition.field.name": "f",
        "behavior.on.null.values": "write",
        **{f"store.kafka.{what}": "true" for what in ("keys", "headers")},
        **{f"{what}.format.class": side for what in ("keys", "headers")},
    }
    async with world.kafka.task(JSON | keys) as task:
        await task.consume()
        await task.put(Drain())

    def read(name):
        (body,) = (body for found, body in world.bodies().items() if name in found)
        if side == "parquet":
            return pq.read_table(io.BytesIO(body))["value"].to_pylist()
        if side == "avro":
            return list(fastavro.reader(io.BytesIO(body)))
        return [json.loads(line) for line in body.splitlines()]

    pairs = [{"key": "h", "value": "1"}, {"key": "i", "value": None}]
    assert read("f=1/t+0+0000000000.keys.") == ["a", None]
    assert read("f=1/t+0+0000000000.headers.") == [pairs, []]
    assert read("tombstone/t+0+0000000001.keys.") == ["b"] and len(world.objects) == 6


@pytest.mark.parametrize(
    ("keys", "culprit"),
    [
        ({"flush.size": ""}, "flush.size"),
        ({"topics.dir": "a/../b"}, "topics.dir"),
        ({"file.delim": "1"}, "file.delim"),
        ({"behavior.on.null.values": "write"}, "behavior.on.null.values"),
        ({"partitioner.class": "field"}, "partition.field.name"),
        ({"partitioner.class": "daily", "timestamp.extractor": "x"}, "timestamp.extractor"),
        ({"s3.schema.partition.affix.type": "PREFIX"}, "s3.schema.partition.affix.type"),
    ],
)
def test_bad_settings_are_named(world, keys, culprit):
    with pytest.raises(InvalidConfig) as raised:
        make_plan(CONFLUENT | keys, world.kafka.worker)
    assert list(raised.value.problems) == [culprit]


def test_keys_without_effect_are_reported_and_the_partitioners_keys_are_rules(world):
    idle = {"rotate.interval.ms": "5", "schema.compatibility": "FULL", "path.format": "YYYY"}
    scheduled = {"rotate.schedule.interval.ms": "5", "timezone": "UTC"}
    plan = make_plan(CONFLUENT | idle | scheduled, world.kafka.worker)
    assert plan.notes.keys() == idle.keys() and plan.rules.keys() >= {"path.format", "timezone"}
