"""Real servers for the tests. Each starts when first needed and serves the whole run."""

import os
import secrets

import pytest

# No cloud client in a test, or in a worker that a test starts, may look for a role.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Google's client finds no credentials but a test's own, and its hosts are a closed loopback port.
NOWHERE = "127.0.0.1:1"
os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
os.environ.update(
    CLOUDSDK_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST=NOWHERE,
    GCE_METADATA_IP=NOWHERE,
    STORAGE_EMULATOR_HOST=f"http://{NOWHERE}",
)

#: Many tests write records with timestamps of 1970.
NO_RETENTION = {"log.retention.check.interval.ms": 86_400_000}


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=4, help="faults in the fault run")
    parser.addoption("--fault-seed", type=int, default=1, help="seed of the fault run")
    parser.addoption("--all-jobs", action="store_true", help="the sinks' variants in the fault run")
    parser.addoption("--aiven", metavar="FOLDER", help="jars of Aiven's S3 sink, to compare with")


@pytest.fixture(scope="session")
def kafka():
    from tailrace.testing.sandbox import Kafka

    with Kafka(NO_RETENTION) as server:
        yield server


@pytest.fixture(scope="session")
def target_kafka():
    from tailrace.testing.sandbox import Kafka

    with Kafka(NO_RETENTION) as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    from tailrace.testing.sandbox import Minio

    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def gcs():
    from tailrace.testing.sandbox import FakeGcs

    with FakeGcs() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    from tailrace.testing.sandbox import Mysql

    with Mysql(["--innodb-flush-log-at-trx-commit=2"]) as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse():
    from tailrace.testing.sandbox import ClickHouse

    with ClickHouse() as server:
        yield server


@pytest.fixture(scope="session")
def ydb():
    from tailrace.testing.sandbox import FakeYdb

    with FakeYdb() as server:
        yield server


@pytest.fixture(scope="session")
def ytsaurus():
    from tailrace.testing.sandbox import FakeYtsaurus

    with FakeYtsaurus() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    from tailrace.testing.sandbox import MongoDb

    with MongoDb() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb_standalone():
    from tailrace.testing.sandbox import MongoDb

    with MongoDb(standalone=True) as server:
        yield server


@pytest.fixture(scope="session")
def opensearch():
    from tailrace.testing.sandbox import OpenSearch

    with OpenSearch({"http.max_content_length": "2mb"}, "-XX:TieredStopAtLevel=1") as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    from tailrace.testing.sandbox import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def hive(minio, postgres):
    from tailrace.testing.sandbox import HiveMetastore

    with HiveMetastore(minio, postgres=postgres) as server:
        yield server


@pytest.fixture(scope="session")
def iceberg_rest(minio):
    from tailrace.testing.sandbox import IcebergRest

    minio.create_bucket("rest")
    with IcebergRest(minio, "s3://rest/warehouse") as server:
        yield server


@pytest.fixture(scope="session")
def glue():
    from tailrace.testing.sandbox import FakeGlue

    with FakeGlue() as server:
        yield server


@pytest.fixture(scope="session")
def unique():
    """Makes a name that no other test uses, valid for a topic, group or bucket."""
    return lambda prefix: f"{prefix}-{secrets.token_hex(4)}"


@pytest.fixture
def bucket(minio, unique):
    name = unique("bucket")
    minio.create_bucket(name)
    return name


@pytest.fixture
def open_uploads(minio, bucket):
    """Lists the uploads that the test has left open. MinIO lists those of every bucket."""
    from tests.support.s3 import s3_client

    def listed():
        return s3_client(minio).list_multipart_uploads(Bucket=bucket).get("Uploads", [])

    others = {upload["UploadId"] for upload in listed()}
    return lambda: [upload for upload in listed() if upload["UploadId"] not in others]


@pytest.fixture
def gcs_bucket(gcs, unique):
    name = unique("bucket")
    gcs.create_bucket(name)
    return name
