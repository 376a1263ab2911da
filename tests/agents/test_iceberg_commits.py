"""The Iceberg agent's commits: the coordinator, crashes, zombies and failing catalogs."""

import asyncio
import itertools
import sqlite3
from contextlib import closing, suppress

import orjson
import pyarrow as pa
import pytest

from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import Position
from tailrace.targets.iceberg.catalogs.metastore import Metastore
from tailrace.testing import FakeKafka
from tailrace.testing.sandbox.server import free_port
from tests.support import s3
from tests.support.iceberg_sink import DYNAMIC, INTERVAL, P0, P1, TIMEOUT, Lake, tick_until

CONTROL = "__tailrace-control-iceberg"
OFFSETS = "tailrace.offsets.connect-sink/main"
IDS = pa.schema([("id", pa.int64())])


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return Lake(minio, bucket, tmp_path)


def sql(lake, statement):
    with closing(sqlite3.connect(lake.database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def break_commits(lake, table="t"):
    sql(
        lake,
        f"CREATE TRIGGER broken BEFORE UPDATE ON iceberg_tables WHEN old.table_name = '{table}'"
        " BEGIN SELECT raise(ABORT, 'out of order'); END",
    )


async def test_two_tasks_and_an_idle_one_share_one_snapshot(lake):
    lake.send_ids(range(5))
    lake.send_ids(range(5, 8), P1)
    lake.send([], idle_partition := P0._replace(partition=2))
    async with (
        lake.task([P0]) as first,
        lake.task([P1], 1) as second,
        lake.task([idle_partition], 2) as idle,
    ):
        await asyncio.gather(first.consume(), second.consume())
        assert lake.rows() == []
        await first.tick(INTERVAL)
        await tick_until(lambda: (lake.floor(P0), lake.floor(P1)) == (5, 3), first, second, idle)
    assert lake.ids() == list(range(8))
    table = lake.table()
    [snapshot] = table.snapshots()
    assert snapshot.summary["total-records"] == "8"
    assert snapshot.summary[OFFSETS] == table.properties[OFFSETS]
    stored = orjson.loads(table.properties[OFFSETS])
    assert (stored["version"], stored["offsets"]) == (1, {"events/0": 5, "events/1": 3})
    assert list(lake.kafka.messages) == [CONTROL]
    assert {key for key, _ in lake.kafka.messages[CONTROL]} == {b"connect-sink"}


async def test_a_busy_task_delays_others_until_the_timeout_and_is_judged_late(lake):
    lake.send_ids(range(5))
    lake.send_ids(range(5, 8), P1)
    async with lake.task([P0]) as busy, lake.task([P1], 1) as other:
        await busy.consume()
        await other.consume()
        await other.tick(INTERVAL)
        await tick_until(lambda: len(lake.kafka.messages[CONTROL]) == 2, other)
        assert lake.rows() == []
        await other.tick(TIMEOUT)
        await tick_until(lambda: lake.floor(P1) == 3, other)
        assert lake.ids() == [5, 6, 7]
        await tick_until(lambda: lake.floor(P0) == 5, busy)
    assert lake.ids() == list(range(8))


async def test_a_task_commits_alone_when_there_is_no_coordinator(lake):
    lake.send([])
    lake.send_ids(range(3), P1)
    async with lake.task([P1]) as task:
        await task.consume()
        await task.tick(2 * (INTERVAL + TIMEOUT) + 1)
    assert (lake.ids(), lake.floor(P1)) == ([0, 1, 2], 3)


async def test_replayed_foreign_and_garbled_messages_are_harmless(lake):
    lake.send_ids(range(3))
    async with lake.task() as task:
        await task.consume()
        await task.tick(INTERVAL)
        await tick_until(lambda: lake.floor() == 3, task)
        topic = await task.messages(CONTROL)
        replay = list(lake.kafka.messages[CONTROL])
        for key, value in [(b"connect-sink", b"\x00junk"), (b"other", b""), *replay]:
            await topic.send(key, value)
        lake.send_ids(range(3, 6))
        await task.consume()
        await task.tick(INTERVAL)
        await tick_until(lambda: lake.floor() == 6, task)
    assert lake.ids() == list(range(6))


async def test_a_crash_at_every_step_loses_and_doubles_nothing(lake):
    for step in itertools.count():
        lake.send_ids([2 * step, 2 * step + 1])
        countdown = itertools.count(step, -1)

        def crash(name, countdown=countdown):
            if next(countdown) <= 0:
                raise Transient(name)

        lake.kafka.on_step = crash
        with suppress(Transient):
            async with lake.task() as task:
                await task.consume()
                await task.tick(INTERVAL)
                await tick_until(lambda: lake.floor() == lake.kafka.ends[P0], task)
            break
        lake.kafka.on_step = lambda name: None
        await lake.drain()
    assert step >= 10
    assert lake.ids() == list(range(2 * step + 2))


async def test_a_replaced_task_is_fenced_before_it_can_commit(lake):
    lake.send_ids(range(4))
    async with lake.task() as zombie:
        await zombie.consume()
        await lake.drain()
        with pytest.raises(Fenced):
            await zombie.put(Drain())
    assert lake.ids() == list(range(4))


async def test_a_late_claim_of_the_old_owner_makes_the_new_one_start_again(lake):
    lake.send_ids(range(4))
    lake.send([], P1)
    async with lake.task([P0]) as old:
        await old.consume()
        await old.tick(INTERVAL)
        await tick_until(lambda: len(lake.kafka.messages[CONTROL]) == 2, old)
        lake.send_ids(range(4, 6))
        async with lake.task([P0], 1) as new:
            await new.consume()
            lake.kafka.now += TIMEOUT
            await tick_until(lambda: len(lake.kafka.messages[CONTROL]) == 3)
            with pytest.raises(Fenced, match="took rows"):
                await new.put(Drain())
    await lake.drain()
    assert lake.ids() == list(range(6))
    assert len(s3.list_keys(lake.minio, lake.bucket, "warehouse/db/t/data/")) == 3


async def test_a_partial_commit_is_finished_table_by_table(lake):
    lake.config |= DYNAMIC
    lake.send([{"id": number, "to": f"db.{'ab'[number % 2]}"} for number in range(6)])
    async with lake.task() as task:
        await task.consume()
        break_commits(lake, "b")
        with pytest.raises(Transient, match=r"commit to table db\.b.*out of order"):
            await task.put(Drain())
    assert (lake.ids("db.a"), lake.ids("db.b"), lake.floor()) == ([0, 2, 4], [], 0)
    assert lake.kafka.positions[P0].pending.end == 6
    sql(lake, "DROP TRIGGER broken")
    lake.send_ids([6], to="db.a")
    await lake.drain()
    assert (lake.ids("db.a"), lake.ids("db.b"), lake.floor()) == ([0, 2, 4, 6], [1, 3, 5], 7)


async def test_a_failing_commit_shows_in_status_and_keeps_its_files(lake):
    lake.send_ids(range(3))
    async with lake.task() as task:
        await task.consume()
        break_commits(lake)
        await task.tick(INTERVAL)
        await tick_until(lambda: task.problem, task)
        assert "out of order" in task.problem
        sql(lake, "DROP TRIGGER broken")
        lake.send_ids(range(3, 5))
        await task.consume()
        await task.tick(INTERVAL)
        await tick_until(lambda: lake.floor() == 5, task)
        assert task.problem is None
    assert lake.ids() == list(range(5))
    assert [file.record_count for file in lake.files()] == [3, 2]


async def test_a_commit_whose_reply_is_lost_is_settled_by_reloading(lake, monkeypatch):
    commit_table = Metastore.commit

    def lose_reply(*arguments):
        commit_table(*arguments)
        raise ConnectionResetError

    monkeypatch.setattr(Metastore, "commit", lose_reply)
    lake.send_ids(range(3))
    await lake.drain()
    assert (lake.ids(), lake.floor()) == ([0, 1, 2], 3)


async def test_racing_tasks_create_widen_and_commit(lake):
    lake.config["iceberg.tables.evolve-schema-enabled"] = "true"
    partitions = [P0._replace(partition=number) for number in range(4)]
    for number, partition in enumerate(partitions):
        lake.send([{"id": number, f"c{number}": number}], partition)
    await asyncio.gather(*(lake.drain([partition]) for partition in partitions))
    assert sorted(row[f"c{row['id']}"] for row in lake.rows()) == [0, 1, 2, 3]


@pytest.mark.parametrize("recreated", [False, True])
async def test_a_dropped_or_replaced_table_stops_the_task(lake, recreated):
    lake.send_ids(range(3))
    async with lake.task() as task:
        await task.consume()
        lake.catalog.drop_table("db.t")
        if recreated:
            lake.create(IDS)
        await task.tick(INTERVAL)
        with pytest.raises(Fatal, match="dropped or replaced"):
            await tick_until(lambda: False, task)
    assert lake.floor() == 0


@pytest.mark.parametrize("lost", ["summary", "property"])
async def test_offsets_outlive_either_of_their_copies(lake, lost):
    lake.kafka.positions[P0] = Position(0, "log-a")
    lake.send_ids(range(3))
    await lake.drain()
    table = lake.table()
    if lost == "summary":
        ours = table.current_snapshot().snapshot_id
        table.append(pa.table({"id": [100]}))
        table.maintenance.expire_snapshots().by_id(ours).commit()
    else:
        table.transaction().remove_properties(OFFSETS).commit_transaction()
    lake.kafka.positions[P0] = Position(0, "log-a")
    lake.send_ids([3])
    await lake.drain()
    assert [number for number in lake.ids() if number < 100] == [0, 1, 2, 3]


async def test_offsets_of_another_log_never_skip_records(lake):
    async def on_new_cluster(topic_id, ids):
        lake.kafka = FakeKafka()
        lake.kafka.positions[P0] = Position(0, topic_id)
        lake.send_ids(ids)
        await lake.drain()

    await on_new_cluster("log-a", [0, 1])
    await on_new_cluster("log-b", [2, 3])
    await on_new_cluster("", [4, 5])
    with pytest.raises(Fatal, match="never read"):
        await on_new_cluster("", [6, 7])
    assert lake.ids() == list(range(6))


@pytest.mark.parametrize(
    ("stored", "error"), [('{"version":2}', "format version 2"), ("[]", "is damaged")]
)
async def test_offsets_that_cannot_be_read_stop_the_task(lake, stored, error):
    lake.create(IDS, properties={OFFSETS: stored})
    with pytest.raises(Fatal, match=error):
        await lake.drain()


async def test_a_branch_starts_from_main_and_keeps_its_retention(lake):
    lake.config["iceberg.table.db.t.commit-branch"] = "audit"
    lake.create(IDS).append(pa.table({"id": [100]}))
    lake.send_ids([0])
    await lake.drain()
    head = lake.table().snapshot_by_name("audit").snapshot_id
    lake.table().manage_snapshots().create_branch(head, "audit", min_snapshots_to_keep=7).commit()
    lake.send_ids([1])
    await lake.drain()
    table = lake.table()
    ref = table.refs()["audit"]
    assert table.scan(snapshot_id=ref.snapshot_id).to_arrow()["id"].to_pylist() == [100, 0, 1]
    assert (ref.min_snapshots_to_keep, lake.ids()) == (7, [100])


async def test_a_branch_of_a_new_table_and_a_tag(lake):
    lake.config["iceberg.tables.default-commit-branch"] = "audit"
    lake.send_ids([0])
    await lake.drain()
    table = lake.table()
    head = table.snapshot_by_name("audit").snapshot_id
    assert (table.scan(snapshot_id=head).count(), lake.rows()) == (1, [])
    table.manage_snapshots().create_tag(head, "v1").commit()
    lake.config["iceberg.tables.default-commit-branch"] = "v1"
    with pytest.raises(Fatal, match="it is a tag"):
        await lake.drain()


@pytest.mark.parametrize("version", ["1", "2"])
async def test_merged_manifests_keep_rows_and_sequence_numbers(lake, version):
    lake.config |= {
        "iceberg.tables.auto-create-props.format-version": version,
        "iceberg.tables.auto-create-props.commit.manifest.min-count-to-merge": "3",
        "iceberg.tables.default-partition-by": "bucket(id, 2)",
    }
    async with lake.task([P0]) as task:
        for number in range(6):
            lake.send_ids([number])
            await task.consume()
            await task.put(Drain())
    table = lake.table()
    manifests = table.current_snapshot().manifests(table.io)
    entries = [entry for each in manifests for entry in each.fetch_manifest_entry(table.io)]
    assert len(manifests) < 6
    assert [e.sequence_number for e in entries] == ([0] * 6 if version == "1" else [*range(1, 7)])
    assert (lake.ids(), lake.ids_where("id = 2")) == (list(range(6)), [2])


async def test_a_catalog_made_by_java_in_schema_v0(lake):
    lake.config |= {"iceberg.catalog": "prod", "iceberg.catalog.warehouse": f"s3a://{lake.bucket}"}
    sql(
        lake,
        "CREATE TABLE iceberg_tables (catalog_name, table_namespace, table_name, metadata_location,"
        " previous_metadata_location, PRIMARY KEY (catalog_name, table_namespace, table_name))",
    )
    sql(
        lake,
        "CREATE TABLE iceberg_namespace_properties"
        " (catalog_name, namespace, property_key, property_value)",
    )
    lake.send_ids([1])
    await lake.drain()
    [(*names, location, _)] = sql(lake, "SELECT * FROM iceberg_tables")
    assert names == ["prod", "db", "t"]
    assert location.startswith(f"s3a://{lake.bucket}/db/t/metadata/00001-")
    assert lake.ids() == [1]


async def test_postgres_through_a_restart_a_lock_and_a_wrong_password(
    lake, postgres, unique, monkeypatch
):
    name = f"{unique('db')}.t"
    lake.database = postgres
    lake.config |= {
        "iceberg.tables": name,
        "iceberg.catalog.type": "",
        "iceberg.catalog.catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "iceberg.catalog.uri": f"{postgres.jdbc_url}?currentSchema=public",
        "iceberg.catalog.jdbc.user": postgres.user,
        "iceberg.catalog.jdbc.password": postgres.password,
    }
    lake.send_ids([0, 1])
    lake.send_ids([2], P1)
    await asyncio.gather(lake.drain([P0]), lake.drain([P1]))
    lake.send_ids([3])
    async with lake.task() as task:
        await task.consume()
        postgres.stop()
        postgres.start()
        await task.put(Drain())
    assert lake.ids(name) == [0, 1, 2, 3]

    lake.send_ids([4])
    with lake.catalog.engine.connect() as admin, monkeypatch.context() as patch:
        admin.exec_driver_sql("BEGIN; LOCK iceberg_tables IN SHARE MODE")
        patch.setattr("tailrace.targets.iceberg.catalogs.postgres.ANSWER_SECONDS", 1)
        with pytest.raises(Transient, match="another session holds a lock"):
            await lake.drain()
    await lake.drain()
    assert lake.ids(name) == [0, 1, 2, 3, 4]

    lake.config["iceberg.catalog.jdbc.password"] = "hunter2"
    with pytest.raises(Transient, match="password authentication failed") as caught:
        await lake.drain()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("uri", "jdbc:postgresql://127.0.0.1:{}/db?password=hunter2", "open the Iceberg catalog"),
        ("uri", "jdbc:sqlite:/no/such/folder/{}.db", "unable to open database file"),
        ("s3.endpoint", "http://127.0.0.1:{}", "reach the warehouse"),
        ("s3.secret-access-key", "hunter2", "reach the warehouse"),
    ],
)
async def test_what_cannot_be_reached_shows_before_any_record(lake, key, value, error):
    lake.config[f"iceberg.catalog.{key}"] = value.format(free_port())
    with pytest.raises(Transient, match=error) as caught:
        await lake.drain()
    assert "hunter2" not in str(caught.value)
