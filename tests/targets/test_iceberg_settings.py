import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig

CONFIG = {
    "name": "sink",
    "connector.class": "iceberg",
    "topics": "events",
    "iceberg.tables": "db.t",
    "iceberg.catalog.type": "JDBC",
    "iceberg.catalog.uri": "jdbc:sqlite:catalog.db",
    "iceberg.catalog.warehouse": "s3a://bucket/warehouse",
}


def plan(changes):
    return make_plan(CONFIG | changes, WorkerSettings.parse({})[0])


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("iceberg.tables", "", "exactly one"),
        ("iceberg.control.topic", "positions", "other topics"),
        ("iceberg.tables", "db.a,../b", "namespace.table"),
        ("iceberg.tables.route-field", "kind", "route-regex"),
        ("iceberg.tables.auto-create-enable", "true", "auto-create-enabled"),
        ("iceberg.table.db.t.partiton-by", "id", "iceberg.table.db.t.partition-by"),
        ("iceberg.table.db.t.route-regex", "(", "missing"),
        ("iceberg.tables.default-partition-by", "bucket(id, 0)", "is not a column"),
        ("iceberg.tables.default-partition-by", "day(ts), days(ts)", "twice"),
        ("iceberg.tables.write-props.write.format.default", "orc", "parquet"),
        ("iceberg.tables.write-props.write.parquet.compression-codec", "lzo", "zstd"),
        ("iceberg.tables.write-props.write.target-file-size-bytes", "big", "integer"),
        ("iceberg.tables.write-props.write.parquet.compression-level", "99", "to 22 for zstd"),
        ("iceberg.tables.auto-create-props.format-version", "3", "1 or 2"),
        ("iceberg.tables.auto-create-props.write.py-location-provider.impl", "a.B", "class"),
        ("iceberg.connect.group-id", "other", "consumer.override.group.id"),
        ("value.converter", "string", "JSON"),
    ],
)
def test_a_wrong_key_is_refused_by_name_and_no_secret_is_quoted(key, value, error):
    with pytest.raises(InvalidConfig) as caught:
        plan({key: value})
    assert error in caught.value.problems[key]
    assert "hunter2" not in str(caught.value)


def test_harmless_java_keys_are_reported():
    harmless = {
        "iceberg.table.db.t.id-columns": "",
        "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "iceberg.kafka.session.timeout.ms": "60000",
        "iceberg.catalog.jdbc.useSSL": "false",
        "iceberg.table.db.misspelt.commit-branch": "audit",
    }
    assert plan(harmless).notes.keys() == harmless.keys()


def test_routing_keys_are_pinned_and_secrets_are_not():
    routing = {"iceberg.tables.route-field": "kind", "iceberg.table.db.t.route-regex": "x"}
    rules = plan(routing).rules
    assert rules.items() >= routing.items() | {("iceberg.tables", "db.t")}
    assert not any(key.startswith("iceberg.catalog") for key in rules)
