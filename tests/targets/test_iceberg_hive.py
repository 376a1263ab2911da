"""The Hive catalog on a real Metastore 4.0. `tests/interop` has the same for 3.1."""

import pytest
from pyiceberg.exceptions import CommitFailedException

from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.targets.iceberg.catalogs.hive_client import Connection
from tailrace.targets.iceberg.catalogs.hive_settings import metastore_addresses
from tailrace.targets.iceberg.settings import IcebergSettings
from tests.support.hive import ALTER
from tests.support.hive_exam import HiveExam
from tests.support.iceberg_sink import Lake

CONFIG = {
    "name": "lake",
    "connector.class": "iceberg",
    "topics": "events",
    "iceberg.tables": "db.events",
    "iceberg.catalog.uri": "thrift://127.0.0.1:1",
}
NO_LOCK = {"iceberg.hadoop.iceberg.engine.hive.lock-enabled": "false"}


class TestHive4(HiveExam):
    @pytest.fixture
    def server(self, hive):
        return hive

    def test_without_locks_the_metastore_compares(self, site):
        late = site.frozen_at(ALTER, "late", NO_LOCK)
        assert not site.locks()
        site.commit(site.open(NO_LOCK), "first")
        site.relay.resume.set()
        assert isinstance(late.exception(60), CommitFailedException)
        assert site.marks() == {"first"}

    def test_a_commit_that_meets_its_own_first_try_is_no_conflict(self, site, monkeypatch):
        pipeline = Connection.pipeline

        def repeated(connection, *calls):
            replies = pipeline(connection, *calls)
            for index, call in enumerate(calls):
                if call[0] == ALTER:
                    [replies[index]] = pipeline(connection, call)
                    assert "has been modified" in str(replies[index])
            return replies

        monkeypatch.setattr(Connection, "pipeline", repeated)
        assert "mark.once" in site.commit(site.catalog, "once").properties

    async def test_the_sink_notices_an_erased_commit(self, site, minio, bucket, tmp_path):
        lake = Lake(minio, bucket, tmp_path)
        lake.config = {key: text for key, text in lake.config.items() if ".catalog" not in key}
        lake.config |= site.config | {"iceberg.tables": site.name}
        erase = site.prepare_as_java("java")
        lake.send_ids([0, 1])
        await lake.drain()
        erase()
        lake.send_ids([2])
        with pytest.raises(Fatal, match="lacks"):
            await lake.drain()


def test_addresses_as_people_type_them():
    uris = "THRIFT://a.example:1/ , thrift://[::1]:2,thrift://b_c,"
    assert metastore_addresses(uris) == [("a.example", 1), ("::1", 2), ("b_c", 9083)]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("iceberg.catalog.uri", "", "thrift://host:port"),
        ("iceberg.catalog.uri", "localhost:9083", "thrift://host:port"),
        ("iceberg.catalog.uri", "thrift://localhost:99999", "thrift://host:port"),
        ("iceberg.hadoop.hive.metastore.sasl.enabled", "true", "Kerberos"),
        ("iceberg.hadoop.hive.metastore.kerberos.principal", "hive/_HOST@X", "Kerberos"),
        ("iceberg.hadoop.hadoop.security.authentication", "kerberos", "Kerberos"),
        ("iceberg.hadoop.hive.metastore.use.SSL", "true", "TLS"),
        ("iceberg.hadoop.hive.metastore.client.socket.timeout", "soon", "such as 20s"),
    ],
)
def test_refused_keys(name, value, cause):
    with pytest.raises(InvalidConfig) as refusal:
        IcebergSettings.parse(CONFIG | {name: value})
    assert cause in refusal.value.problems[name]


def test_hive_is_the_default_and_javas_tuning_is_reported():
    idle = {
        "iceberg.hadoop.iceberg.hive.lock-heartbeat-interval-ms": "1000",
        "iceberg.hadoop.hive.metastore.sasl.enabled": "FALSE",
    }
    timeout = {"iceberg.hadoop.hive.metastore.client.socket.timeout": "1500 ms"}
    settings, notes = IcebergSettings.parse(CONFIG | idle | timeout)
    assert (settings.catalog_kind, settings.hive_timeout) == ("hive", 1.5)
    assert notes.keys() == idle.keys()


def test_hives_own_keys_stand_in_for_the_catalogs():
    hives = {
        "iceberg.hadoop.hive.metastore.uris": "thrift://127.0.0.1:2",
        "iceberg.hadoop.hive.metastore.warehouse.dir": "s3a://lake/hive",
    }
    settings, _ = IcebergSettings.parse(CONFIG | hives)
    assert (settings.catalog_uri, settings.warehouse) == ("thrift://127.0.0.1:1", "s3a://lake/hive")
