import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.storage import io_properties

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
        ("iceberg.tables.default-id-columns", "id", "upserts"),
        ("iceberg.tables.upsert-mode-enabled", "true", "upserts"),
        ("iceberg.tables.cdc-field", "op", "upserts"),
        ("iceberg.table.db.t.id-columns", "id", "upserts"),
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
        ("iceberg.catalog.type", "", "jdbc"),
        ("iceberg.catalog.type", "rest", "jdbc"),
        ("iceberg.catalog.catalog-impl", "org.apache.iceberg.aws.glue.GlueCatalog", "JdbcCatalog"),
        ("iceberg.catalog.warehouse", "/var/warehouse", "s3://"),
        ("iceberg.catalog.uri", "jdbc:sqlite::memory:", "a file"),
        ("iceberg.catalog.uri", "jdbc:mysql://db/x?password=hunter2", "jdbc:postgresql:"),
        ("iceberg.catalog.uri", "jdbc:postgresql://me:hunter2@db/x", "jdbc.password"),
        ("iceberg.catalog.uri", "jdbc:postgresql://db:hunter2/x", "host:port"),
        ("iceberg.catalog.uri", "jdbc:postgresql://db/x?password=a&hunter2=b", "only"),
        ("iceberg.catalog.jdbc.sslfactory", "hunter2", "not supported"),
        ("iceberg.catalog.s3.endpoint", "http://me:hunter2@store", "host:port"),
        ("iceberg.catalog.s3.secret-access-key", "hunter2", "access-key-id"),
        ("iceberg.catalog.s3.sse.type", "kms", "encryption"),
        ("iceberg.catalog.client.assume-role.arn", "arn", "not supported"),
        ("iceberg.hadoop.fs.s3a.secret.key", "hunter2", "iceberg.catalog.s3"),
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
        "iceberg.tables.upsert-mode-enabled": "False",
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


def test_a_postgres_url_keeps_its_security_and_its_odd_characters():
    url = plan(
        {
            "iceberg.catalog.uri": "jdbc:postgresql://[::1]:5433/my%20db?ssl=true&user=a%40b",
            "iceberg.catalog.jdbc.password": "p@ss/:?#",
            "iceberg.catalog.jdbc.currentSchema": "lake -c x=y",
        }
    ).settings.database_url()
    assert url[1:6] == ("a@b", "p@ss/:?#", "::1", 5433, "my db")
    assert url.query["sslmode"] == "verify-full"
    assert url.query["options"].strip() == r"-c search_path=lake\ -c\ x=y"


def test_the_client_always_has_a_region(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    monkeypatch.delenv("AWS_REGION", raising=False)
    assert io_properties(plan({}).settings)["tailrace.s3.region"] == "us-east-1"
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert io_properties(plan({}).settings)["tailrace.s3.region"] == "eu-west-1"


def test_the_environments_endpoint_is_used_where_the_config_names_none(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:7")
    settings, _ = IcebergSettings.parse(
        {
            "name": "n",
            "connector.class": "iceberg",
            "topics": "t",
            "iceberg.tables": "db.t",
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": "jdbc:sqlite:catalog.db",
            "iceberg.catalog.warehouse": "s3://bucket/warehouse",
        }
    )
    assert "http://127.0.0.1:7" in io_properties(settings).values()
