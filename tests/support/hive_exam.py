"""What the Hive catalog must do on every version. A subclass gives the `server` fixture."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import orjson
import pytest
from hive_metastore import ttypes
from pyiceberg import types
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table.snapshots import Operation

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg.catalogs import hive_lock
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support.hive import ALTER, LOCK_TIMEOUT, STALE, Relay, Site
from tests.support.iceberg_local import SCHEMA
from tests.support.iceberg_sink import DYNAMIC, Lake
from tests.support.waiting import eventually

NOT_STORED = (CommitFailedException, Transient)


class HiveExam:
    @pytest.fixture
    def site(self, server, minio, bucket, monkeypatch):
        monkeypatch.setattr(hive_lock, "GRACE_SECONDS", 0)
        with Relay(server.port) as relay:
            yield Site(server, minio, bucket, relay)

    def test_entry_is_as_java_writes_it_and_follows_nested_evolution(self, site):
        catalog, first = site.catalog, site.entry().parameters["metadata_location"]
        with catalog.find(site.name).update_schema() as update:
            at = types.NestedField(9, "at", types.TimestamptzType())
            update.add_column("Place", types.StructType(at), doc="x" * 300)
            update.add_column("price", types.DecimalType(9, 2))
        with catalog.find(site.name).update_schema() as update:
            update.add_column(("Place", "tags"), types.ListType(20, types.UUIDType(), False))
        commit_change(catalog, catalog.find(site.name), "main", Change(Operation.APPEND, []))
        table, entry = catalog.find(site.name), site.entry()
        assert [(column.name, column.type) for column in entry.sd.cols] == [
            ("id", "bigint"),
            ("kind", "string"),
            ("place", "struct<at:timestamp,tags:array<string>>"),
            ("price", "decimal(9,2)"),
        ]
        root = f"{site.config['iceberg.catalog.warehouse']}/{site.database}.db/events"
        assert (entry.tableType, entry.sd.location) == ("EXTERNAL_TABLE", root)
        assert entry.sd.serdeInfo.serializationLib.endswith("LazySimpleSerDe")
        expected = {
            "EXTERNAL": "TRUE",
            "table_type": "ICEBERG",
            "uuid": str(table.metadata.table_uuid),
            "metadata_location": table.metadata_location,
            "previous_metadata_location": table.metadata.metadata_log[-1].metadata_file,
            "current-snapshot-id": str(table.metadata.current_snapshot_id),
            "snapshot-count": "1",
            "numRows": "0",
        }
        assert {name: entry.parameters.get(name) for name in expected} == expected
        assert len(orjson.loads(entry.parameters["current-schema"])["fields"]) == 4
        assert first.startswith(f"{root}/metadata/00000-")
        assert not site.locks()

    def test_other_tables_are_neither_listed_nor_written(self, site):
        plain = site.entry()
        plain.tableName, plain.parameters, plain.id = "plain", {"EXTERNAL": "TRUE"}, None
        site.client.call("create_table", plain)
        listed = {name for name in site.catalog.table_names() if name.startswith(site.database)}
        assert listed == {site.name}
        assert site.catalog.find(site.name.upper())
        missing = [f"{database}.t{n}" for database in (site.database, "none") for n in range(20)]
        assert site.catalog.candidates([site.name.upper(), *missing]) == {site.name.upper()}
        assert site.catalog.find("no_database.events") is None
        for name, cause in ((f"{site.database}.plain", "not an Iceberg"), ("a.b.c", "database.t")):
            with pytest.raises(Fatal, match=cause):
                site.catalog.find(name)
        with pytest.raises(Fatal, match="not a valid"):
            site.catalog.create(f"{site.database}.é", SCHEMA, UNPARTITIONED_PARTITION_SPEC, {})

    async def test_odd_routes_and_members_do_not_stop_the_task(self, site, minio, bucket, tmp_path):
        plain = site.entry()
        plain.tableName, plain.parameters, plain.id = "plain", {"EXTERNAL": "TRUE"}, None
        site.client.call("create_table", plain)
        lake = Lake(minio, bucket, tmp_path)
        lake.config = {key: text for key, text in lake.config.items() if ".catalog" not in key}
        lake.config |= site.config | DYNAMIC | {"errors.tolerance": "all"}
        for table in ("plain", "größe", "x" * 129, "a-b", "good"):
            lake.send_ids([0], to=f"{site.database}.{table}", ID=1, **{"y" * 800: 2})
        await lake.drain()
        made = {"events", "good", *(["a-b"] if site.server.version >= "4" else [])}
        assert site.catalog.names_under([site.database]) == {f"{site.database}.{t}" for t in made}
        good = site.catalog.find(f"{site.database}.good")
        assert (len(good.schema().fields), lake.floor()) == (4, 5)

    def test_racing_writers_lose_nothing(self, site):
        def write(mark):
            catalog = site.open({LOCK_TIMEOUT: "60000"})
            catalog.create(f"{site.database}_2.t", SCHEMA, UNPARTITIONED_PARTITION_SPEC, {})
            while True:
                with suppress(CommitFailedException):
                    return site.commit(catalog, mark)

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(write, "abc"))
        assert site.marks() == set("abc")
        assert site.open().find(f"{site.database}_2.t")
        assert not site.locks()

    def test_a_writer_frozen_past_its_lock_cannot_erase_its_heir(self, site, caplog):
        late = site.frozen_at(ALTER, "late")
        site.commit(site.heir(), "heir")
        site.relay.resume.set()
        assert isinstance(late.exception(60), NOT_STORED)
        assert site.marks() == {"heir"}
        assert "Breaking the lock" in caplog.text
        assert "Putting back" not in caplog.text
        assert not site.locks()

    @pytest.mark.parametrize("step", ["get_table_req", ALTER])
    def test_a_writer_frozen_past_its_lock_cannot_erase_a_java_commit(self, site, step):
        late = site.frozen_at(step, "late")
        site.expire(*site.locks())
        lock = site.lock_as("Iceberg-1")
        site.prepare_as_java("java")()
        site.unlock(lock)
        site.relay.resume.set()
        assert isinstance(late.exception(60), NOT_STORED)
        assert site.marks() == {"java"}

    def test_a_late_commit_inside_a_java_commit_is_not_reported_as_stored(self, site):
        late = site.frozen_at(ALTER, "late", {LOCK_TIMEOUT: "60000"})
        site.expire(*site.locks())
        lock, store = site.lock_as("Iceberg-1"), site.prepare_as_java("java")
        site.relay.resume.set()
        eventually(lambda: late.done() or "late" in site.marks())
        store()
        site.unlock(lock)
        assert isinstance(late.exception(60), Transient)
        assert site.marks() == {"java"}
        assert not site.locks()

    def test_a_waiter_that_died_does_not_block_the_queue(self, site):
        lock = site.lock_as("Iceberg-1")
        late = site.frozen_at("show_locks", "late", {LOCK_TIMEOUT: "0"})
        site.unlock(lock)
        site.commit(site.heir(), "heir")
        site.relay.resume.set()
        assert isinstance(late.exception(60), Transient)
        assert site.marks() == {"heir"}

    def test_others_locks_are_named_and_only_javas_expire(self, site, monkeypatch):
        impatient = site.open({STALE: "1000", LOCK_TIMEOUT: "1200"})
        java, other = site.lock_as("Iceberg-1"), site.lock_as("query-9")
        with pytest.raises(Transient, match=r"locked by ann on etl-7 \(Iceberg-1, lock \d+"):
            site.commit(impatient, "first")
        assert [lock.lockid for lock in site.locks()] == [java.lockid, other.lockid]
        assert hive_lock.TableLock(site.client, None, "", "")._expiry_ms() == 300_000
        monkeypatch.setattr(hive_lock.TableLock, "_expiry_ms", lambda _: 1000)
        with pytest.raises(Transient, match="query-9"):
            site.commit(site.open({STALE: "1000", LOCK_TIMEOUT: "0"}), "second")
        assert [lock.lockid for lock in site.locks()] == [other.lockid]

    def test_a_lost_reply_to_lock_leaks_none(self, site):
        site.relay.once("lose-reply", "lock")
        with pytest.raises(Transient, match="no answer"):
            site.commit(site.relayed(), "lost")
        assert not site.locks()
        assert not site.marks()

    def test_a_lost_reply_to_the_change_is_looked_up(self, site):
        site.relay.once("lose-reply", ALTER)
        site.commit(site.relayed(), "kept")
        assert site.marks() == {"kept"}
        assert not site.locks()

    def test_a_lost_change_is_tried_again_by_the_same_writer(self, site):
        catalog = site.relayed({STALE: "1000", LOCK_TIMEOUT: "60000"})
        site.relay.once("lose-request", ALTER)
        with pytest.raises(Transient, match="no answer"):
            site.commit(catalog, "lost")
        site.commit(catalog, "again")
        assert site.marks() == {"again"}
        assert not site.locks()

    def test_fails_over_from_a_dead_metastore_and_a_hung_one(self, site):
        uris = f"thrift://127.0.0.1:1, {site.relay.uri}/,{site.server.uri}"
        timeout = {"iceberg.hadoop.hive.metastore.client.socket.timeout": "1s"}
        site.relay.once("hold", "get_table_req")

        def found():
            # On a busy machine, the healthy one may be slow too.
            with suppress(Transient):
                return site.open({"iceberg.catalog.uri": uris} | timeout).find(site.name)

        eventually(lambda: found() and site.relay.reached.is_set())
        with pytest.raises(Transient, match=r"can be reached: 127.0.0.1:1: .*refused"):
            site.open({"iceberg.catalog.uri": "thrift://127.0.0.1:1"})

    def test_a_dropped_table_is_a_conflict(self, site):
        late = site.frozen_at(ALTER, "late")
        context = ttypes.EnvironmentContext({})
        drop = "drop_table_with_environment_context"
        site.client.call(drop, site.database, "events", False, context)
        site.relay.resume.set()
        assert isinstance(late.exception(60), CommitFailedException)
        assert site.catalog.find(site.name) is None
