"""DuckDB and Spark read what a model predicts, after all that can happen to two sinks.

One appends, and one upserts and deletes. Both evolve their tables, compact them and expire their
snapshots, while workers are killed and frozen, the control topic is deleted, and another engine
changes schemas and specs and compacts too.
"""

import contextlib
import random
import re
import shutil
import time

import pytest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import DoubleType

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.testing.sandbox import Worker
from tests.delivery.jobs import JSON_SINK
from tests.delivery.pipeline import WORKER_PROPERTIES
from tests.support import iceberg
from tests.support import kafka as client
from tests.support.iceberg_model import Model, canonical
from tests.support.java_sink import group_offsets
from tests.support.waiting import eventually

RECOVERY_SECONDS = 180
SINK = {
    **JSON_SINK,
    "connector.class": "iceberg",
    "tasks.max": "2",
    "iceberg.tables.auto-create-enabled": "true",
    "iceberg.tables.evolve-schema-enabled": "true",
    "iceberg.tables.default-partition-by": "region",
    "iceberg.control.commit.interval-ms": "1000",
    "iceberg.control.commit.timeout-ms": "2000",
    "tailrace.iceberg.upkeep.interval.ms": "1000",
    "tailrace.iceberg.retention.ms": "10000",
    "tailrace.iceberg.retention.grace.ms": "10000",
}
TABLES = {
    "events": {},
    "accounts": {
        "key.converter": "json",
        "iceberg.tables.cdc-field": "op",
        "iceberg.tables.default-id-columns": "id",
    },
}


def hive_catalog(fixture):
    warehouse = f"s3a://{fixture('bucket')}/warehouse"
    return {"type": "hive", "uri": fixture("hive").uri, "warehouse": warehouse}


def rest_catalog(fixture):
    return {"type": "rest", "uri": fixture("iceberg_rest").uri}


def sql_catalog(fixture):
    server = fixture("postgres")
    return {
        "type": "jdbc",
        "uri": server.jdbc_url,
        "jdbc.user": server.user,
        "jdbc.password": server.password,
        "warehouse": f"s3://{fixture('bucket')}/warehouse",
    }


class World:
    def __init__(self, fixture, properties, workers, seed):
        self.bootstrap, self.minio = fixture("kafka").bootstrap, fixture("minio")
        self.name = fixture("unique")("model").replace("-", "_")
        self.model = Model(self.bootstrap, self.name, seed)
        self.workers = workers
        self.asked = workers[0]
        #: The operation and engine of each snapshot that was ever seen.
        self.snapshots = {table: {} for table in TABLES}
        store = {
            "client.region": self.minio.region,
            "s3.endpoint": self.minio.endpoint,
            "s3.access-key-id": self.minio.access_key,
            "s3.secret-access-key": self.minio.secret_key,
        }
        self._config = {f"iceberg.catalog.{k}": v for k, v in (properties | store).items()}
        if properties["type"] == "hive":
            self._config["tailrace.iceberg.hive.lock.stale.ms"] = "3000"
        self.catalog = open_catalog(CatalogSettings.parse(self._config)[0])

    def configure(self, table, changes=()):
        own = {
            "topics": self.model.topics[table],
            "iceberg.tables": f"{self.name}.{table}",
            "iceberg.control.topic": self.name,
        }
        config = SINK | self._config | TABLES[table] | own | dict(changes)
        status, answer = self.asked.request("PUT", f"{self._path(table)}/config", config)
        assert status in (200, 201), answer

    def _path(self, table):
        return f"/connectors/{self.name}-{table}"

    def table(self, table):
        return self.catalog.find(f"{self.name}.{table}")

    def tasks(self):
        replies = [self.asked.request("GET", f"{self._path(table)}/status") for table in TABLES]
        assert all(status == 200 for status, _ in replies), replies
        tasks = [task for _, reply in replies for task in reply["tasks"]]
        if any(task["state"] == "FAILED" for task in tasks):
            pytest.fail(f"a task has failed: {tasks}")
        return tasks

    def await_flow(self):
        """Until the tables have all that has been sent so far."""
        topics = self.model.topics
        ends = {table: client.end_offsets(self.bootstrap, topics[table]) for table in TABLES}

        def committed():
            tasks = self.tasks()
            for table in TABLES:
                self.note_snapshots(table)
                floors = group_offsets(self.bootstrap, f"connect-{self.name}-{table}")
                for index, end in ends[table].items():
                    assert floors.get((topics[table], index), 0) >= end, (table, index, tasks)

        eventually(committed, RECOVERY_SECONDS, 0.5)

    def note_snapshots(self, table):
        for snapshot in self.catalog.history(found) if (found := self.table(table)) else ():
            summary = snapshot.summary
            engine = summary["engine-name"] or "tailrace"
            self.snapshots[table][snapshot.snapshot_id] = summary.operation, engine

    def await_both_workers(self):
        def spread():
            tasks = self.tasks()
            assert {task["state"] for task in tasks} == {"RUNNING"}, tasks
            assert len({task["worker_id"] for task in tasks}) == 2, tasks

        eventually(spread, RECOVERY_SECONDS, 0.5)
        self.await_flow()

    def kill_and_return(self, victim):
        victim.kill()
        victim.start()
        self.await_both_workers()

    def freeze_the_coordinator(self, coordinator, heir, rng):
        """It is alone, so it coordinates both sinks. It wakes after its heir has committed."""
        self.asked = coordinator
        heir.kill()
        self.await_flow()
        time.sleep(rng.uniform(0, 1))
        coordinator.freeze()
        heir.start()
        self.asked = heir
        self.await_flow()
        coordinator.thaw()
        self.await_both_workers()

    def delete_control_topic(self):
        topic = INTERNAL_PREFIX + self.name
        client.admin(self.bootstrap).delete_topics([topic])[topic].result(client.TIMEOUT)
        self.await_flow()


class SparkEngine:
    def __init__(self, world, spark, properties):
        self._spark = spark
        self._world, self._namespace = world, world.name
        # A JDBC catalog's name is part of its tables' keys.
        is_sql = properties["type"] == "jdbc"
        version = {"jdbc.schema-version": "V1"} if is_sql else {}
        self._catalog = spark.attach(properties | version, "iceberg" if is_sql else None)

    def _wins(self, statement):
        """False if it has lost a race with the sink."""
        try:
            self._spark.sql(statement)
        except AssertionError as error:
            if not re.search("CommitFailed|Validation|Cannot commit", str(error)):
                pytest.fail(str(error))
            print(f"Spark has lost a race: {statement}")
            return False
        return True

    def _run(self, statement):
        eventually(lambda: self._wins(statement), RECOVERY_SECONDS)

    def alter(self, table):
        alter = f"ALTER TABLE {self._catalog}.{self._namespace}.{table}"
        self._run(f"{alter} ADD COLUMN score double")
        self._run(f"{alter} REPLACE PARTITION FIELD region WITH bucket(2, id)")

    def compact(self, table):
        arguments = f"table => '{self._namespace}.{table}', options => map('rewrite-all', 'true')"
        call = f"CALL {self._catalog}.system.rewrite_data_files({arguments})"
        if not self._wins(call):
            self._world.configure(table, {"tailrace.iceberg.compaction.enabled": "false"})
            self._run(call)
            self._world.configure(table)
        self._world.note_snapshots(table)


class PyIcebergEngine:
    """Spark's Hive client does not work with Hive 4."""

    def __init__(self, world):
        self._world = world

    def alter(self, table):
        def altered():
            with contextlib.suppress(CommitFailedException):
                with self._world.table(table).transaction() as change:
                    change.update_schema().add_column("score", DoubleType()).commit()
                    spec = change.update_spec().remove_field("region")
                    spec.add_field("id", BucketTransform(2)).commit()
                return True
            return False

        eventually(altered, RECOVERY_SECONDS)

    def compact(self, table):
        pass


@pytest.fixture
def workers(kafka, unique, tmp_path):
    group = unique("model")
    workers = [Worker(kafka.bootstrap, group, WORKER_PROPERTIES) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for number, worker in enumerate(workers):
            stack.callback(worker.close)
            worker.start(wait=False)
            stack.callback(shutil.copy, worker.log_path, tmp_path / f"worker-{number}.log")
        print(f"the workers' logs will be kept in {tmp_path}")
        for worker in workers:
            worker.wait_until_ready()
        yield workers


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("catalog", [sql_catalog, rest_catalog, hive_catalog])
def test_duckdb_and_spark_read_what_the_model_predicts(request, catalog, workers, spark):
    seed = request.config.getoption("--fault-seed")
    rng, properties = random.Random(seed), catalog(request.getfixturevalue)
    world = World(request.getfixturevalue, properties, workers, seed)
    is_hive = catalog is hive_catalog
    other = PyIcebergEngine(world) if is_hive else SparkEngine(world, spark, properties)
    model = world.model
    first, second = rng.sample(workers, 2)

    with model.flowing():
        world.asked = second
        for table in TABLES:
            world.configure(table)
        world.await_both_workers()
        model.era = 1
        time.sleep(rng.uniform(0, 1))
        world.kill_and_return(first)
        model.era = 2
        for table in TABLES:
            other.alter(table)
        model.era = 3
        world.freeze_the_coordinator(first, second, rng)
        world.delete_control_topic()
        other.compact("events")
    # Under steady upserts, Spark's rewrite would never find its files as it left them.
    other.compact("accounts")
    with model.flowing():
        for _ in range(3):
            world.await_flow()
    world.await_flow()
    # A clean stop commits whatever is still held, so a late double cannot hide.
    for worker in workers:
        worker.stop()

    for name in TABLES:
        table, expected = world.table(name), model.rows(name)
        location = table.metadata_location
        by_duckdb = iceberg.query(world.minio, "SELECT * FROM iceberg_scan(?)", location)
        assert canonical(by_duckdb) == expected
        in_spark = spark.table_at(location)
        assert canonical(spark.sql(f"SELECT * FROM {in_spark}")) == expected
        # These prune by partition values and bounds, under both specs.
        some = spark.sql(f"SELECT * FROM {in_spark} WHERE region = 'east' AND id IN (3, 8, 40, 77)")
        wanted = [r for r in by_duckdb if r["region"] == "east" and r["id"] in (3, 8, 40, 77)]
        assert canonical(some) == canonical(wanted)

        seen = world.snapshots[name]
        assert (Operation.REPLACE, "tailrace") in seen.values()
        assert is_hive or (Operation.REPLACE, "spark") in seen.values()
        assert seen.keys() - {each.snapshot_id for each in world.catalog.history(table)}
        assert len(table.specs()) == 2
        print(f"{name}: {len(expected)} rows after {len(seen)} snapshots (seed {seed})")
