"""Verifying the tables that Debezium's JDBC sink wrote."""

import os
import secrets
from pathlib import Path

import pytest

from tailrace.testing.sandbox import ConnectWorker
from tailrace.testing.sandbox.java import classpath
from tests.interop.test_debezium import JSON, JVM, start
from tests.support import kafka as client
from tests.support.debezium import ID, Stream, enveloped
from tests.support.verify import problems, verified
from tests.support.waiting import eventually
from tests.transfer.targets.sql import Postgresql
from tests.transfer.verify.proofs import assert_clean
from tests.transfer.verify.test_verify_databases import TYPES

pytestmark = pytest.mark.timeout(900)

SINK = (
    "io.debezium:debezium-connector-jdbc:3.5.0.Final",
    # Hibernate loads every Jackson module that the worker has, so the plugin needs its own.
    "com.fasterxml.jackson.datatype:jackson-datatype-jdk8:2.19.0",
    "com.fasterxml.jackson.module:jackson-module-blackbird:2.19.0",
    "com.fasterxml.jackson.module:jackson-module-jakarta-xmlbind-annotations:2.19.0",
)
#: It makes no column of the others, or needs more of their schemas.
TAKEN = {"small", "single", "wide", "flag", "text", "data", "money", "day", "local", "zoned"}
TAKEN |= {"uuid", "json"}


def as_event(schema, payload):
    """The sink knows an event by its schema's name."""
    return enveloped(schema | ({"name": "shop.Envelope"} if "op" in payload else {}), payload)


@pytest.fixture(scope="module")
def sink(kafka):
    jars = [Path(jar) for jar in classpath(*SINK).split(os.pathsep)]
    with ConnectWorker(kafka.bootstrap, {"offset.flush.interval.ms": 200}, jars, JVM) as worker:
        yield worker


@pytest.fixture
def target(request):
    database = Postgresql(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
    yield database
    database.close()


@pytest.mark.parametrize("has_key", [True, False])
async def test_its_tables_pass_until_a_value_is_changed(sink, target, kafka, has_key):
    name, bootstrap = target.name, kafka.bootstrap
    columns = [(each, value) for each, value, _ in TYPES if each["field"] in TAKEN]
    row = {each["field"]: value for each, value in columns}
    stream = Stream(ID, *(each for each, _ in columns), key=[ID] * has_key, write=as_event)
    for key in range(3):
        stream.change("c", {"id": key, **row})
    if has_key:
        stream.change("u", {"id": 1, **row, "small": 1}).change("d", before={"id": 2})
    client.create_topic(bootstrap, name)
    pairs = zip(stream.keys, stream.values, strict=True)
    client.produce(bootstrap, name, [{"key": key, "value": value} for key, value in pairs])
    upserts = {"insert.mode": "upsert", "primary.key.mode": "record_key", "delete.enabled": "true"}
    config = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": name,
        **dict.fromkeys(("key.converter", "value.converter"), JSON),
        "connection.url": f"jdbc:postgresql://{target.config['target.hosts']}/{name}",
        "connection.username": target.server.user,
        "connection.password": target.server.password,
        "collection.name.format": "things",
        "schema.evolution": "basic",
        "quote.identifiers": "true",
        **(upserts if has_key else {}),
    }
    start(sink, name, config)

    def has_committed():
        _, status = sink.request("GET", f"/connectors/{name}/status")
        if "FAILED" in str(status):
            pytest.fail(str(status))
        return client.group_offsets(bootstrap, f"connect-{name}") == {(name, 0): len(stream.keys)}

    eventually(has_committed, 240, 1)
    transfer = {"name": name, "connector.class": "transfer", "topics": name, "parser": "debezium"}
    transfer |= target.config
    assert_clean(await verified(transfer, bootstrap), **({"superseded": 2} if has_key else {}))
    target.sql("UPDATE things SET money = money + 0.001 WHERE id = 0")
    found = problems(await verified(transfer, bootstrap))
    assert found == [("changed" if has_key else "missing", 0, 0, 0)]
