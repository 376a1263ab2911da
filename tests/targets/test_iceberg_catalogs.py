"""What every kind of catalog must do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from hive_metastore import ThriftHiveMetastore, ttypes
from pyiceberg import transforms, types
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.update import RemoveSnapshotsUpdate

from tailrace.core.errors import Transient
from tailrace.core.events import Drain
from tests.support.catalogs import Line, Site, new_table, stamp
from tests.support.iceberg_sink import Lake

SERVERS = {"jdbc": "postgres", "rest": "iceberg_rest", "glue": "glue", "hive": "hive"}


@pytest.fixture(params=SERVERS)
def site(request, minio, bucket):
    server = request.getfixturevalue(SERVERS[request.param])
    with Line(server.port) as line:
        yield Site(request.param, server, line, minio, bucket)


def marks(catalog, name):
    table = catalog.find(name)
    return [each.summary["mark"] for each in catalog.ancestry(table, table.current_snapshot())]


def test_a_closed_catalog_keeps_no_connection(site):
    catalog = site.open()
    stamp(catalog, catalog.find(new_table(catalog)), "first")
    catalog.close()
    peers = [each.raddr for each in psutil.Process().net_connections()]
    assert site.line.server_address not in peers


def test_racing_creators_end_with_one_table(site):
    schema = Schema(
        types.NestedField(7, "at", types.StructType(types.NestedField(3, "x", types.LongType()))),
        types.NestedField(5, "id", types.LongType(), required=True),
        identifier_field_ids=[5],
    )
    spec = PartitionSpec(PartitionField(5, 1000, transforms.BucketTransform(4), "id_bucket"))

    def create(number):
        catalog = site.open()
        catalog.create(site.name, schema, spec, {"creator": str(number)})
        return catalog.find(site.name)

    with ThreadPoolExecutor(4) as threads:
        tables = list(threads.map(create, range(4)))
    assert len({(each.metadata.table_uuid, each.properties["creator"]) for each in tables}) == 1
    made, [field] = tables[0].schema(), tables[0].spec().fields
    assert made.identifier_field_names() == {made.find_column_name(field.source_id)} == {"id"}

    catalog = site.open()
    assert catalog.find(f"{site.namespace}.none") is catalog.find("nowhere.t") is None
    assert site.name in catalog.table_names()
    missing = [f"{namespace}.t{n}" for namespace in (site.namespace, "nowhere") for n in range(9)]
    assert catalog.candidates([site.name, *missing]) == {site.name}


def test_a_stale_commit_is_refused_and_history_is_that_of_the_load(site):
    catalog = site.open()
    name = new_table(catalog)
    empty = catalog.find(name)
    first = stamp(catalog, empty, "a")
    second = stamp(catalog, first, "b")
    for stale in (empty, first):
        with pytest.raises(CommitFailedException):
            stamp(catalog, stale, "stale")
    side = stamp(catalog, second, "side", branch="audit")
    with pytest.raises(CommitFailedException):
        stamp(catalog, second, "its sequence number is taken")
    assert marks(catalog, name) == ["b", "a"]
    assert [each.summary["mark"] for each in catalog.history(second)] == ["a", "b"]

    expiry = RemoveSnapshotsUpdate(snapshot_ids=[first.metadata.current_snapshot_id])
    expired = catalog.commit(side, (), [expiry])
    assert {each.summary["mark"] for each in catalog.history(expired)} == {"b", "side"}


def test_of_racing_commits_one_wins(site):
    catalogs = [site.open() for _ in range(4)]
    name = new_table(catalogs[0])
    tables = [catalog.find(name) for catalog in catalogs]

    def commit(number):
        with suppress(CommitFailedException):
            return stamp(catalogs[number], tables[number], str(number)).properties["mark"]

    with ThreadPoolExecutor(4) as threads:
        winners = list(filter(None, threads.map(commit, range(4))))
    assert len(winners) == 1
    assert marks(catalogs[0], name) == winners


@pytest.mark.parametrize(("fault", "kept"), [("lose-reply", ["a"]), ("lose-request", [])])
def test_an_unknown_outcome_is_neither_a_conflict_nor_sent_again(site, fault, kept):
    catalog = site.open()
    name = new_table(catalog)
    site.line.spoil(fault, site.commit_request)
    with suppress(Transient):
        stamp(catalog, catalog.find(name), "a")
    assert site.line.is_spent
    assert marks(catalog, name) == kept


def test_an_outage_is_no_missing_table_and_passes(site):
    catalog = site.open()
    name = new_table(catalog)
    table = catalog.find(name)
    with site.line.down():
        for call in (lambda: catalog.find(name), lambda: stamp(catalog, table, "lost")):
            with pytest.raises(Transient, match=f"cannot .* table {name}"):
                call()
    stamp(catalog, table, "a")
    assert marks(catalog, name) == ["a"]


async def test_other_engines_read_what_the_sink_wrote_through_a_lost_reply(
    site, minio, bucket, tmp_path, monkeypatch
):
    lake = Lake(minio, bucket, tmp_path)
    lake.config = {name: v for name, v in lake.config.items() if "iceberg.catalog" not in name}
    lake.config |= site.config | {
        "iceberg.tables": site.name,
        "iceberg.tables.evolve-schema-enabled": "true",
        "iceberg.tables.default-partition-by": "bucket(id, 2)",
    }
    lake.send_ids([0, 1])
    await lake.drain()
    lake.send_ids([2], place={"city": "Oslo"})
    async with lake.task() as task:
        await task.consume()
        site.line.spoil("lose-reply", site.commit_request)
        await task.put(Drain())
    assert site.line.is_spent

    def get_table(client, dbname, tbl_name):
        return client.get_table_req(ttypes.GetTableRequest(dbname, tbl_name)).table

    # pyiceberg makes a call that Hive 4 no longer has.
    monkeypatch.setattr(ThriftHiveMetastore.Client, "get_table", get_table)
    table = site.other_engine().load_table(site.name)
    expected = [{"id": number, "place": None} for number in (0, 1)]
    expected.append({"id": 2, "place": {"city": "Oslo"}})
    assert table.scan().to_arrow().sort_by("id").to_pylist() == expected
    assert site.rows_by_duckdb(table.metadata_location) == expected
    assert (lake.floor(), len(table.snapshots())) == (3, 2)
