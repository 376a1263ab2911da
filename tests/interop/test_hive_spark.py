"""Java's own Hive catalog, in Spark, reads and writes beside ours."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import orjson
import pytest
from pyiceberg.exceptions import CommitFailedException

from tailrace.testing.sandbox import HiveMetastore
from tailrace.testing.sandbox.hive import lone_jars
from tests.support.hive import LOCK_TIMEOUT, Site
from tests.support.spark import Spark

CLIENT = (
    *(f"org.apache.hive:hive-{part}:2.3.10" for part in ("common", "metastore", "serde")),
    *(f"org.apache.hive.shims:hive-shims-{part}:2.3.10" for part in ("common", "0.23")),
    "org.apache.thrift:libthrift:0.16.0",
    "org.apache.thrift:libfb303:0.9.3",
    "commons-lang:commons-lang:2.6",
    "javax.jdo:jdo-api:3.0.1",
    "com.google.guava:guava:14.0.1",
)


class SparkWithHive(Spark):
    def _prepare(self):
        command = super()._prepare()
        at = command.index("-cp") + 1
        jars = lone_jars("hive-client-2", "Hive's Java client", CLIENT)
        command[at] = os.pathsep.join([command[at], *jars])
        return command


@pytest.fixture(scope="module")
def java(minio):
    with SparkWithHive(minio) as server:
        yield server


@pytest.fixture
def site(minio, bucket):
    # Spark's Hive client makes a call that 4.0.1 no longer has.
    with HiveMetastore(minio, "3.1.3") as server:
        yield Site(server, minio, bucket, None)


@pytest.mark.timeout(900)
def test_both_commit_to_one_table_and_write_the_same_entry(site, java):
    table = f"{java.attach({'type': 'hive', 'uri': site.server.uri})}.{site.name}"
    java.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('commit.retry.num-retries'='100')")
    java.sql(f"ALTER TABLE {table} ADD COLUMNS (at timestamp, more map<string, decimal(9,2)>)")
    java.sql(f"ALTER TABLE {table} ADD PARTITION FIELD bucket(2, id)")
    catalog, marks = site.open({LOCK_TIMEOUT: "120000"}), set()

    def insert():
        for number in range(3):
            java.sql(f"INSERT INTO {table} (id) VALUES ({number})")

    with ThreadPoolExecutor(1) as thread:
        inserting = thread.submit(insert)
        while not marks or not wait([inserting], 0.5).done:
            with suppress(CommitFailedException):
                site.commit(catalog, mark := str(len(marks)))
                marks.add(mark)
        inserting.result()
    java.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('mark.last'='first')")
    javas = site.entry()
    site.commit(catalog, "last")
    ours = site.entry()

    assert java.sql(f"SELECT id FROM {table} ORDER BY id") == [{"id": n} for n in range(3)]
    assert site.marks() == marks | {"last"}
    assert ours.sd == javas.sd
    assert ours.parameters.keys() == javas.parameters.keys()
    assert {
        name
        for name, text in ours.parameters.items()
        if parsed(text) != parsed(javas.parameters[name])
    } == {"metadata_location", "previous_metadata_location", "mark.last"}


def parsed(text):
    if not text.startswith("{"):
        return text
    return {name: value for name, value in orjson.loads(text).items() if value != []}
