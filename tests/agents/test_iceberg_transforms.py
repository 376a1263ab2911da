"""The Iceberg sink's own transforms, from Kafka's bytes to the rows that DuckDB reads."""

import orjson
import pytest

from tests.support.iceberg_sink import DYNAMIC, P0, Lake

PACKAGE = "io.tabular.iceberg.connect."


@pytest.fixture
def lake(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.config["connector.class"] = PACKAGE + "IcebergSinkConnector"
    return lake


def use(lake, **chain):
    lake.config["transforms"] = ",".join(chain)
    for name, keys in chain.items():
        own = {"type": f"{PACKAGE}transforms.{name}", **keys}
        lake.config |= {f"transforms.{name}.{key}": value for key, value in own.items()}


def struct(optional=False, **fields):
    listed = [
        {"field": name, **({"type": kind} if isinstance(kind, str) else kind)}
        for name, kind in fields.items()
    ]
    return {"type": "struct", "optional": optional, "fields": listed}


ROW = struct(optional=True, id="int32", name="string")
SOURCE = struct(db="string", table="string")
EVENT = struct(before=ROW, after=ROW, source=SOURCE, op="string", ts_ms="int64")


@pytest.mark.parametrize("with_schema", [False, True])
async def test_debezium_keeps_a_table_for_each_source_table(lake, with_schema):
    def encoded(schema, payload):
        return orjson.dumps({"schema": schema, "payload": payload} if with_schema else payload)

    def send(table, op, number, name):
        row, source = {"id": number, "name": name}, {"db": "shop", "table": table}
        event = {"before" if op == "d" else "after": row, "source": source, "op": op, "ts_ms": 7}
        values = [encoded(EVENT, event), *([None] if op == "d" else [])]
        lake.kafka.append(P0, values, [encoded(struct(id="int32"), {"id": number})] * len(values))

    use(lake, DebeziumTransform={"cdc.target.pattern": "db.{db}_{table}"})
    lake.config |= DYNAMIC | {
        "iceberg.tables.route-field": "_cdc.target",
        "iceberg.tables.cdc-field": "_cdc.op",
        "iceberg.tables.default-id-columns": "id",
    }
    for column in ("key", "value"):
        lake.config[f"{column}.converter"] = "json"
        lake.config[f"{column}.converter.schemas.enable"] = str(with_schema)
    for number in (1, 2, 3):
        send("users", "r", number, "old")
        send("orders", "c", number, "old")
    await lake.drain()
    send("users", "u", 1, "new")
    send("users", "d", 2, "old")
    send("orders", "d", 3, "old")
    send("orders", "c", 3, "again")
    await lake.drain()

    def rows(table):
        found = lake.rows(f"db.shop_{table}")
        assert all(row["_cdc"]["key"] == {"id": row["id"]} for row in found)
        return sorted((row["id"], row["name"], row["_cdc"]["op"]) for row in found)

    assert rows("users") == [(1, "new", "U"), (3, "old", "I")]
    assert rows("orders") == [(1, "old", "I"), (2, "old", "I"), (3, "again", "I")]
    assert lake.floor() == 12


async def test_maps_copies_and_metadata_become_columns(lake):
    use(
        lake,
        JsonToMapTransform={},
        CopyValue={"source.field": "id", "target.field": "copy"},
        KafkaMetadataTransform={"nested": "true", "field_name": "kafka"},
    )
    lake.config["value.converter"] = "string"
    values = [b'{"id": 1, "tags": {"a": [1]}}', None, b'{"id": 2, "tags": {"b": "x"}}']
    lake.kafka.append(P0, values, timestamps=[5, 6, 7])
    await lake.drain()
    place = {"topic": "events", "partition": 0}
    assert sorted(lake.rows(), key=lambda row: row["id"]) == [
        {
            "id": 1,
            "tags": [("a", "[1]")],
            "copy": 1,
            "kafka": place | {"offset": 0, "timestamp": 5},
        },
        {"id": 2, "tags": [("b", "x")], "copy": 2, "kafka": place | {"offset": 2, "timestamp": 7}},
    ]
