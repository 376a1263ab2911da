"""Routing by topic and by template, and what validation says of a config's routes."""

import json

import pytest

from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.service.validation import check
from tests.support import iceberg
from tests.support.iceberg_sink import P0, Lake

PAIRS, TEMPLATE = "tailrace.iceberg.topic.tables", "tailrace.iceberg.table.template"
FIELD = "iceberg.tables.route-field"
OTHER = TopicPartition("Shop.order-lines", 0)
CONFIG = {
    "name": "sink",
    "connector.class": "iceberg",
    "topics": "a,b.C",
    "iceberg.catalog.type": "jdbc",
    "iceberg.catalog.uri": "jdbc:sqlite:catalog.db",
    "iceberg.catalog.warehouse": "s3://bucket/warehouse",
}


@pytest.fixture
def lake(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.config |= {"iceberg.tables": "", "topics": f"events,{OTHER.topic}"}
    return lake


def tables(lake):
    return {name: lake.ids(name) for name in iceberg.metadata_locations(lake.database)}


async def checked(changes):
    return await check(CONFIG | changes, WorkerSettings.parse({})[0])


@pytest.mark.parametrize(
    "keys",
    [
        {PAIRS: f"events : db.events, {OTHER.topic}:db.shop_order_lines"},
        {TEMPLATE: "db.{topic}"},
    ],
)
async def test_each_topic_has_its_own_table(lake, keys):
    lake.config |= keys
    lake.send_ids([0, 1])
    lake.send_ids([2], OTHER)
    await lake.drain([P0, OTHER])
    assert tables(lake) == {"db.events": [0, 1], "db.shop_order_lines": [2]}


async def test_routes_follow_the_transformed_topic_and_offsets_the_origin(lake):
    lake.config |= {
        TEMPLATE: "raw.{topic}_{route}",
        FIELD: "kind",
        "transforms": "t",
        "transforms.t.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.t.regex": ".*",
        "transforms.t.replacement": "all",
    }
    lake.send_ids([0], kind="A")
    lake.send_ids([1], kind="b")
    lake.send_ids([2], OTHER, kind="a")
    await lake.drain([P0, OTHER])
    assert tables(lake) == {"raw.all_a": [0, 2], "raw.all_b": [1]}
    stored = json.loads(lake.table("raw.all_a").properties["tailrace.offsets.connect-sink/main"])
    assert stored["offsets"] == {"events/0": 2, f"{OTHER.topic}/0": 1}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({PAIRS: "events:db.events"}, "its topic has no table"),
        ({TEMPLATE: "db.{topic}", "tailrace.iceberg.max.tables": "1"}, r"max\.tables \(1\)"),
    ],
)
async def test_a_topic_that_can_have_no_table_stops_the_task(lake, keys, reason):
    lake.config |= keys
    lake.send_ids([0])
    await lake.drain([P0])
    lake.send_ids([1], OTHER)
    with pytest.raises(Fatal, match=reason):
        await lake.drain([OTHER])
    assert tables(lake) == {"db.events": [0]}


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ({"iceberg.tables": "db.t"}, ["every record -> db.t"]),
        (
            {"iceberg.tables": "db.a,db.b"},
            [
                "every record -> db.a",
                f"every record -> db.b (for one table per topic, use {PAIRS})",
            ],
        ),
        (
            {"iceberg.tables": "db.a,db.b", FIELD: "k", "iceberg.table.db.a.route-regex": "x|y"},
            ["k matches x|y -> db.a", "no record -> db.b"],
        ),
        ({TEMPLATE: "db.{topic}"}, ["topic a -> db.a", "topic b.C -> db.b_c"]),
        (
            {TEMPLATE: "db.{route}", FIELD: "k"},
            ["each record -> db.<k>, up to 1000 tables in the catalog"],
        ),
        (
            {PAIRS: "a:db.x,a:db.y"},
            [
                "topic a -> db.x, db.y",
                f"topic b.C -> no table, so each record is bad: its topic has no table in {PAIRS}",
            ],
        ),
    ],
)
async def test_validation_shows_the_mapping(keys, lines):
    assert (await checked(keys)).remarks == lines


@pytest.mark.parametrize(
    ("keys", "blamed"),
    [
        ({PAIRS: "a:db.a", "iceberg.tables": "db.a"}, "iceberg.tables"),
        ({PAIRS: "db.a"}, PAIRS),
        ({PAIRS: "a:db.a", FIELD: "k"}, PAIRS),
        ({TEMPLATE: "{topic}"}, TEMPLATE),
        ({TEMPLATE: "db.{table}"}, TEMPLATE),
        ({TEMPLATE: "db.{route}"}, FIELD),
        ({TEMPLATE: "db.{topic}", FIELD: "k"}, FIELD),
    ],
)
async def test_routing_keys_that_could_mean_two_things_are_refused(keys, blamed):
    with pytest.raises(InvalidConfig) as caught:
        await checked(keys)
    assert list(caught.value.problems) == [blamed]


async def test_a_tables_own_keys_count_if_the_template_can_name_it():
    own = {f"iceberg.table.{table}.commit-branch": "audit" for table in ("db.a", "other.a")}
    notes = (await checked(own | {TEMPLATE: "db.{topic}"})).notes
    assert list(notes) == ["iceberg.table.other.a.commit-branch"]
