import socket

import psycopg
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.testing.sandbox import Kafka, SandboxError
from tests.support.iceberg import read_table
from tests.support.kafka import create_topic, produce, read_to_end
from tests.support.s3 import read_objects, s3_client


def test_kafka_keeps_committed_transactions_through_a_kill_and_leaves_nothing_behind():
    with Kafka() as kafka:
        create_topic(kafka.bootstrap, "t")
        produce(kafka.bootstrap, "t", [b"aborted"], transaction="abort")
        produce(kafka.bootstrap, "t", [b"committed"], transaction="commit")
        kafka.kill()
        kafka.start()
        produce(kafka.bootstrap, "t", [b"after"], transaction="commit")
        values = [message.value() for message in read_to_end(kafka.bootstrap, "t")]
        folder = kafka.folder
    assert values == [b"committed", b"after"]
    assert not folder.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", kafka.port))


def test_a_failed_start_shows_the_servers_own_complaint():
    with pytest.raises(SandboxError, match=r"num\.io\.threads"), Kafka({"num.io.threads": "many"}):
        pass


def test_minio_stores_objects(minio, bucket):
    s3_client(minio).put_object(Bucket=bucket, Key="a/b", Body=b"bytes")
    assert read_objects(minio, bucket) == {"a/b": b"bytes"}


def test_fake_gcs_holds_buckets(gcs, gcs_bucket):
    assert gcs.objects(gcs_bucket) == {}
    with pytest.raises(SandboxError, match="404"):
        gcs.objects("no-such-bucket")


def test_postgres_asks_for_its_password(postgres):
    address = {"host": postgres.host, "port": postgres.port, "dbname": postgres.database}
    with psycopg.connect(**address, user=postgres.user, password=postgres.password) as connection:
        connection.execute("SET TIME ZONE 'Europe/Paris'")
        assert connection.execute("SELECT current_user").fetchone() == (postgres.user,)
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(**address, user=postgres.user, password="wrong")


def test_duckdb_finds_a_table_through_its_catalog(minio, bucket, tmp_path):
    path = tmp_path / "catalog.db"
    assert read_table(path, "db.t", minio) == []
    catalog = SqlCatalog(
        "iceberg",
        uri=f"sqlite:///{path}",
        warehouse=f"s3://{bucket}",
        **{
            "s3.endpoint": minio.endpoint,
            "s3.region": minio.region,
            "s3.access-key-id": minio.access_key,
            "s3.secret-access-key": minio.secret_key,
        },
    )
    rows = pa.table({"n": [1, 2]})
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows.schema)
    assert read_table(path, "db.t", minio) == []
    table.append(rows)
    assert read_table(path, "db.t", minio) == [{"n": 1}, {"n": 2}]
