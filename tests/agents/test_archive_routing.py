"""The archive job behind routers and partitioners, with records that are set aside."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tailrace.config.keys import Settings, key
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig, Rejected
from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.partitioner import Partitioner
from tailrace.targets.s3.settings import S3Settings
from tests.support.archive import HOUR_MS, NEW_YEAR_MS, s3_config
from tests.support.archive_world import (
    BY_EVENT_HOUR,
    FIRST,
    LINES,
    make_world,
    run_owners,
)

LETTERS = TopicPartition("letters", 0)
TOLERANT = {"errors.tolerance": "all"}
LETTERED = TOLERANT | {"errors.deadletterqueue.topic.name": LETTERS.topic}
FOLDERS = {"partitioner.class": "remainders"}
ROUTERS = "org.apache.kafka.connect.transforms."
BY_HOURLY_TOPIC = {
    "transforms": "r",
    "transforms.r.type": ROUTERS + "TimestampRouter",
    "transforms.r.timestamp.format": "HH",
}


class RemainderSettings(Settings):
    modulus: int = key("modulus", 2, "How many folders there are.")
    refused: int = key("refused", -1, "Rejects the offsets that leave this when divided by five.")


def remainders(settings, records):
    if len(bad := np.flatnonzero(records.offsets % 5 == settings.refused)):
        raise Rejected(bad.tolist(), "refused")
    return pa.array(records.offsets % settings.modulus).cast(pa.string())


@pytest.fixture(autouse=True)
def partitioners(monkeypatch):
    known = {
        "remainders": Partitioner(RemainderSettings, remainders),
        "keys": Partitioner(Settings, lambda _, records: records.key, ["key"]),
    }
    load = plugins.load
    monkeypatch.setattr(
        plugins, "load", lambda kind, name, key: known.get(name) or load(kind, name, key)
    )


@pytest.fixture
def world(monkeypatch):
    return make_world(monkeypatch)


def routed_to(replacement):
    return {
        "transforms": "r",
        "transforms.r.type": ROUTERS + "RegexRouter",
        "transforms.r.regex": "(.*)",
        "transforms.r.replacement": replacement,
    }


async def drain(world, keys):
    async with world.kafka.task(s3_config(LINES | keys)) as task:
        await task.consume()
        await task.put(Drain())


def lettered(world):
    return Counter(letter.value for letter in world.kafka.target[LETTERS])


@pytest.mark.parametrize(
    "keys",
    [
        TOLERANT | BY_HOURLY_TOPIC,
        TOLERANT | BY_EVENT_HOUR | {"file.max.records": "2"},
        LETTERED | BY_HOURLY_TOPIC | {"file.max.records": "3"},
    ],
    ids=["routed", "event-limit", "letters"],
)
async def test_no_record_is_doubled_though_each_owner_sets_others_aside(monkeypatch, keys):
    config = s3_config(LINES | FOLDERS | keys)
    refusals = [{"partitioner.refused": remainder} for remainder in ("0", "3", "-1")]
    step, was_stopped = 1, True
    while was_stopped:
        world = make_world(monkeypatch)
        was_stopped = await run_owners(world, config, "labels", step, refusals)
        stored = world.stored()
        assert set(stored.values()) == {1}, f"doubled after step {step}"
        missing = world.logged() - stored
        assert {int(value[2:]) % 5 for value in missing} <= {0, 3}, f"lost after step {step}"
        assert not (keys.keys() >= LETTERED.keys() and missing - lettered(world))
        hours = {
            record.value: f"{(record.timestamp - NEW_YEAR_MS) // HOUR_MS:02}"
            for log in world.kafka.logs.values()
            for record in log
        }
        for name, body in world.bodies().items():
            for value in hours.keys() & body.split(b"\n"):
                hour, folder = hours[value], int(value[2:]) % 2
                assert name.startswith((f"{folder}/t-{hour}-", f"{hour}/{folder}/t-"))
        for tp, position in world.kafka.positions.items():
            assert (position.offset, position.pending) == (world.kafka.ends[tp], None)
        step += 1
    assert step > 10


@pytest.mark.parametrize(
    ("keys", "bodies"),
    [
        ({}, {"t-00-0-0": b"0:0\n0:2\n0:3", "t-01-0-1": b"0:1"}),
        (
            {"file.max.records": "2"},
            {"t-00-0-0": b"0:0\n0:2", "t-01-0-1": b"0:1", "t-00-0-3": b"0:3"},
        ),
    ],
)
async def test_each_routed_topic_has_files_and_start_offsets_of_its_own(world, keys, bodies):
    world.append(FIRST, 4, [0, 1, 0, 0])
    await drain(world, BY_HOURLY_TOPIC | keys)
    assert world.bodies() == bodies


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"aws.s3.prefix": "p/"}, f"p/0/%2E%2E/%/a%25/t-0-{0:020}"),
        (
            {"file.name.template": "p/{{topic}}/{{partition}}-{{start_offset}}"},
            "p/%2E%2E/%/a%25/t/0/0-0",
        ),
    ],
)
async def test_a_routed_topic_and_its_folder_stay_under_the_prefix(world, keys, name):
    world.append(FIRST, 1)
    await drain(world, routed_to("..//a%/$1") | FOLDERS | keys)
    assert list(world.objects) == [name]


async def test_a_partitioner_reads_a_column_that_files_do_not_hold(world):
    keys = [b"a/b", None, b"..", b"%2E%2E", b"/\\\n", b"x" * 201, b""]
    world.kafka.append(FIRST, [b"%d" % number for number in range(7)], keys)
    await drain(world, LETTERED | {"partitioner.class": "keys"})
    assert world.bodies() == {
        "a/b/t-0-0": b"0",
        "t-0-1": b"1\n6",
        "%2E%2E/t-0-2": b"2",
        "%252E%252E/t-0-3": b"3",
        "%/%5C%0A/t-0-4": b"4",
    }
    assert list(lettered(world)) == [b"5"]


def test_a_partitioner_checks_its_own_keys():
    with pytest.raises(InvalidConfig, match=r"partitioner\.modulus: should be a valid integer"):
        S3Settings.parse(s3_config(FOLDERS | {"partitioner.modulus": "x"}))
    assert "partitioner.modulus" in S3Settings.parse(s3_config({"partitioner.modulus": "2"}))[1]


async def test_each_of_many_folders_gets_one_file(world):
    world.append(FIRST, 1000)
    await drain(world, FOLDERS | {"partitioner.modulus": "450"})
    assert world.stored() == world.logged() and len(world.objects) == 450


@pytest.mark.parametrize("limit", ["0", "2"])
async def test_an_inherited_cut_rejects_a_record_that_it_has_no_file_for(world, limit):
    keys = FOLDERS | {"partitioner.modulus": "5", "file.max.records": limit}
    world.append(FIRST, 4)
    await world.crash_after_announcing(
        s3_config(LINES | keys | TOLERANT | {"partitioner.refused": "2"})
    )
    world.append(FIRST, 1)
    with pytest.raises(Fatal, match=r"offset 2.*no file for it"):
        await drain(world, keys)
    assert not world.objects
    await drain(world, keys | LETTERED)
    assert (world.stored() + lettered(world), list(lettered(world))) == (world.logged(), [b"0:2"])


async def test_a_batch_whose_records_are_all_set_aside_only_moves_the_position(world):
    world.append(FIRST, 1)
    await drain(world, FOLDERS | TOLERANT | {"partitioner.refused": "0"})
    assert (world.objects, world.kafka.positions[FIRST].offset) == ({}, 1)


async def test_topics_routed_to_one_name_fail_before_anything_is_announced(world):
    world.append(FIRST, 1)
    world.kafka.append(TopicPartition("u", 0), [b"u"])
    with pytest.raises(Fatal, match=r"all-0-0: two topics are routed to one name"):
        await drain(world, routed_to("all") | {"topics": "t,u"})
    assert not world.objects and not any(at.pending for at in world.kafka.positions.values())
    await drain(world, routed_to("all-$1") | {"topics": "t,u"})
    assert world.stored() == world.logged()


@pytest.mark.parametrize("may_read", [True, False])
async def test_a_routed_file_never_replaces_that_of_another_topic(world, may_read):
    world.store.may_read = may_read
    keys = routed_to("all") | {"topics": "t,u"}
    world.append(FIRST, 1)
    await drain(world, keys)
    world.kafka.append(TopicPartition("u", 0), [b"u"])
    with pytest.raises(Fatal, match=r"all-0-0 already exists.* routed to"):
        await drain(world, keys)
    assert world.bodies() == {"all-0-0": b"0:0"}


async def test_replayed_letters_go_under_their_topic_with_their_own_offsets(world):
    keys = LETTERED | {
        "format.output.type": "jsonl",
        "format.output.fields": "value,offset",
        "errors.deadletterqueue.context.headers.enable": "true",
    }
    world.kafka.append(TopicPartition("t", 4), [b"1", b"x"])
    await drain(world, keys)
    await drain(world, keys | {"value.converter": "string", "tailrace.replay": "letters::1"})
    assert world.bodies() == {
        "t-4-0": b'{"offset":0,"value":1}',
        "t-replay-3e9a488f-0-0": b'{"offset":1,"value":"x"}',
    }


async def test_letters_of_a_topic_that_was_made_anew_get_names_of_their_own(world):
    keys = LETTERED | {"format.output.type": "jsonl"}
    for topic_id in ("a1", "b2"):
        world.kafka.target[LETTERS].clear()
        world.kafka.positions.pop(LETTERS, None)
        world.kafka.append(FIRST, [topic_id.encode()])
        await drain(world, keys)
        replay = {"value.converter": "string", "tailrace.replay": f"letters:{topic_id}:1"}
        await drain(world, keys | replay)
    assert list(world.bodies().values()) == [b'{"value":"a1"}', b'{"value":"b2"}']


async def test_csv_takes_values_that_have_a_schema(world):
    values = [("string", "text"), ("bytes", "Ynl0ZXM="), ("int32", 1)]
    envelopes = [{"schema": {"type": kind}, "payload": value} for kind, value in values]
    world.kafka.append(FIRST, [json.dumps(each).encode() for each in envelopes])
    await drain(world, {"value.converter": "JsonConverter"})
    assert world.bodies() == {"t-0-0": b"text\nbytes\n1"}


async def test_values_with_a_schema_are_json_in_jsonl_and_a_string_field_in_csv(world):
    schema = {"type": "struct", "fields": [{"field": "a", "type": "string"}]}
    world.kafka.append(FIRST, [json.dumps({"schema": schema, "payload": {"a": "b"}}).encode()])
    keys = {"value.converter": "json", "value.converter.schemas.enable": "true"}
    await drain(world, keys | {"format.output.type": "jsonl", "aws.s3.prefix": "json/"})
    world.kafka.positions.clear()
    field = {"transforms.f.type": ROUTERS + "ExtractField$Value", "transforms.f.field": "a"}
    await drain(world, keys | field | {"transforms": "f"})
    assert list(world.bodies().values()) == [b'{"value":{"a":"b"}}', b"b"]
