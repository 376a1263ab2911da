"""Real servers for the tests. Each starts when first needed and serves the whole run."""

import os
import secrets

import pytest

# No cloud client in a test, or in a worker that a test starts, may look for a role.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

#: Many tests write records with timestamps of 1970.
NO_RETENTION = {"log.retention.check.interval.ms": 86_400_000}


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=4, help="faults in the fault run")
    parser.addoption("--fault-seed", type=int, default=1, help="seed of the fault run")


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
def postgres():
    from tailrace.testing.sandbox import Postgres

    with Postgres() as server:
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
