"""Debezium's streams and other tombstones, with the keys and routes that users have."""

import orjson
import pyarrow as pa
import pytest

from tailrace.agents.plan import make_plan
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.events import Drain
from tailrace.service.letters import LetterBox
from tailrace.targets.iceberg.upserts.settings import REPLAY_KEY
from tests.support.iceberg_sink import DYNAMIC, P0
from tests.support.iceberg_upserts import CDC, ENABLED, IDS, UpsertLake

ROUTED = DYNAMIC | {"iceberg.tables.route-field": "_cdc.target"}
ID = {"field": "id", "type": "int32"}
ROW = {"type": "struct", "optional": True, "fields": [ID, {"field": "v", "type": "string"}]}
NAMES = [{"field": name, "type": "string"} for name in ("db", "table")]
EVENT = {
    "type": "struct",
    "fields": [
        {"field": "before", **ROW},
        {"field": "after", **ROW},
        {"field": "source", "type": "struct", "fields": NAMES},
        {"field": "op", "type": "string"},
        {"field": "ts_ms", "type": "int64", "optional": True},
    ],
}
WITH_SCHEMAS = "org.apache.kafka.connect.json.JsonConverter"


def enveloped(number):
    return orjson.dumps({"schema": {"type": "struct", "fields": [ID]}, "payload": {"id": number}})


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return UpsertLake(minio, bucket, tmp_path)


@pytest.fixture
def debezium(lake):
    lake.config |= {
        CDC: "_cdc.op",
        "value.converter": WITH_SCHEMAS,
        "transforms": "cdc",
        "transforms.cdc.type": "org.apache.iceberg.connect.transforms.DebeziumTransform",
    }
    return lake


def send(lake, op, number, value="", key=enveloped):
    row = {"before" if op == "d" else "after": {"id": number, "v": value}}
    event = {"op": op, "ts_ms": 1, "source": {"db": "db", "table": "t"}, **row}
    lake.kafka.append(P0, [orjson.dumps({"schema": EVENT, "payload": event})], [key(number)])


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({}, enveloped),
        (ROUTED, lambda number: b"\0\0\0\0\7" + bytes([2 * number])),
        ({"key.converter": "string"}, lambda number: b"Struct{id=%d}" % number),
        ({"key.converter": WITH_SCHEMAS}, lambda _: None),
        ({"key.converter": WITH_SCHEMAS, IDS: "_cdc.key.id"}, enveloped),
    ],
)
async def test_the_tombstone_of_a_delete_event_needs_no_readable_key(debezium, config, key):
    lake = debezium
    lake.config |= config
    for number in range(1, 5):
        send(lake, "r", number, "snapshot", key)
    send(lake, "d", 1, key=key)
    lake.delete(key(1))
    send(lake, "c", 5, "moved from 1", key)
    send(lake, "d", 2, key=key)
    async with lake.task() as task:
        await task.consume()
        lake.delete(key(2))
        send(lake, "c", 2, "again", key)
        send(lake, "d", 3, key=key)
        await task.consume()
        await task.put(Drain())
    lake.delete(key(3))
    send(lake, "u", 4, "new", key)
    await lake.drain()
    assert (lake.pairs(), lake.floor()) == ([(2, "again"), (4, "new"), (5, "moved from 1")], 13)


async def test_a_tombstone_with_no_delete_event_and_no_table_is_bad(debezium):
    lake = debezium
    lake.config |= ROUTED
    for op, number in ("c", 1), ("d", 1), ("d", 2), ("c", 1):
        send(lake, op, number)
    lake.delete(enveloped(2))
    lake.delete(enveloped(1))
    with pytest.raises(Fatal, match="no delete event came before it"):
        await lake.drain()
    assert (lake.ids(), lake.floor()) == ([1], 5)


async def test_a_key_that_is_still_encoded_does_not_pass_for_a_text_id(lake):
    lake.config |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead"}
    lake.send_ids(["a", "b"])
    unread = [b"\0\0\0\0\7\2a", b"Struct{id=a}"]
    for key in (*unread, b"b"):
        lake.delete(key)
    await lake.drain()
    [letters] = lake.kafka.target.values()
    assert (lake.ids(), [letter.key for letter in letters]) == (["a"], unread)


async def test_each_table_of_a_record_has_its_own_ids_and_branch(lake):
    lake.config |= {"iceberg.tables": "db.t,db.u", "iceberg.table.db.u.id-columns": "v"}
    for name in ("db.t", "db.u"):
        lake.create(pa.schema([("id", pa.int64()), ("v", pa.string())]), name)
    lake.send([{"id": 1, "v": "a"}, {"id": 2, "v": "a"}, {"id": 3, "v": "b"}])
    await lake.drain()
    lake.config["iceberg.table.db.t.commit-branch"] = "audit"
    lake.send([{"id": 1, "v": "c"}])
    lake.delete(b'{"id": 2, "v": "b"}')
    await lake.drain()
    audit = lake.table().scan().use_ref("audit").to_arrow().sort_by("id")
    assert audit.to_pydict() == {"id": [1, 3], "v": ["c", "b"]}
    assert (lake.pairs(), lake.ids("db.u")) == ([(1, "a"), (2, "a"), (3, "b")], [1, 2])


async def test_a_replay_into_upserts_must_be_allowed(lake):
    def settings(keys):
        return make_plan(lake.config | keys, lake.kafka.worker).settings

    no_cluster = type("Cluster", (), {"topics": {}})
    with pytest.raises(InvalidConfig, match="undo every later change") as caught:
        await LetterBox(settings({}), "dead", no_cluster, no_cluster).goal()
    assert caught.value.problems.keys() == {REPLAY_KEY}
    assert not settings({REPLAY_KEY: "true"}).replay_problems()
    assert not settings({ENABLED: "false"}).replay_problems()
