"""Verifying tables that a real worker wrote, as they are and with planted faults."""

import asyncio
import io
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import (
    DecimalType,
    DoubleType,
    FloatType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestamptzType,
    UUIDType,
)

from tailrace.agents.verify import spill
from tailrace.agents.verify.iceberg import audit, scan
from tailrace.targets.iceberg import manifest_entries
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.manifests import live_files
from tailrace.targets.iceberg.protocol import File, Metrics
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support import kafka as client
from tests.support.iceberg import other_engine
from tests.support.iceberg_sink import DYNAMIC, Lake
from tests.support.java_sink import JavaSink, group_offsets, set_group_offsets
from tests.support.verify import ask, problems, verified
from tests.support.waiting import eventually

UPSERTS = {"iceberg.tables.upsert-mode-enabled": "true", "iceberg.tables.default-id-columns": "id"}
EVOLVING = {"iceberg.tables.evolve-schema-enabled": "true"}
PLAIN = Schema(NestedField(1, "id", LongType()), NestedField(2, "v", StringType()))


def events(ids, **members):
    return [{"id": number, "v": f"v{number}", **members} for number in ids]


class Copy(Lake):
    """A connector in the worker, on a topic of two partitions."""

    def __init__(self, worker, bootstrap, name, *store):
        super().__init__(*store)
        self.worker, self.bootstrap, self.name = worker, bootstrap, name
        self.config |= {
            "name": name,
            "topics": name,
            "iceberg.control.commit.interval-ms": "100",
            "tailrace.iceberg.compaction.enabled": "false",
        }
        self._as_sink = dict(self.config)
        client.create_topic(bootstrap, name, 2)

    @property
    def catalog(self):
        return other_engine(self._as_sink)

    def start(self, changes=()):
        self.config |= changes
        status, reply = self.worker.request("PUT", f"/connectors/{self.name}/config", self.config)
        assert status < 300, reply

    def stop(self):
        self.worker.request("DELETE", f"/connectors/{self.name}")

    def send(self, values, partition=0, **fields):
        records = [
            {"value": orjson.dumps(each) if isinstance(each, dict) else each, **fields}
            for each in values
        ]
        client.produce(self.bootstrap, self.name, records, partition)

    def land(self, values=(), partition=0, **fields):
        self.send(values, partition, **fields)
        ends = client.end_offsets(self.bootstrap, self.name)

        def has_landed():
            offsets = group_offsets(self.bootstrap, f"connect-{self.name}")
            return all(offsets.get((self.name, index), 0) == ends[index] for index in (0, 1))

        eventually(has_landed)

    def verify(self, **options):
        return asyncio.run(verified(self.config, self.bootstrap, **options))

    def clean(self, **options):
        report = self.verify(**options)
        assert report["verdict"] == "ok", report
        return report

    def commit(self, change, name="db.t"):
        catalog = open_catalog(IcebergSettings.parse(self._as_sink)[0])
        commit_change(catalog, catalog.find(name), "main", change)
        catalog.close()

    def live(self, name="db.t"):
        table = self.table(name)
        return [*live_files(table, table.current_snapshot())]

    def upload(self, rows, name="db.t", **members):
        """Named as the sink names its own."""
        table, data = self.table(name), io.BytesIO()
        path = f"{table.location()}/data/{uuid4()}-000000000-00000.parquet"
        pq.write_table(rows, data)
        self.put(path, data.getvalue())
        metrics = Metrics(record_count=len(rows), file_size_in_bytes=len(data.getvalue()))
        return File(path=path, spec_id=0, partition=[], metrics=metrics, **members)

    def put(self, path, content):
        self.minio.client().put_object(Bucket=self.bucket, Key=path.split("/", 3)[3], Body=content)

    def tamper(self, edit, name="db.t"):
        """Replace the table's files with one that has the edited rows."""
        table = self.table(name)
        rows = pa.Table.from_pylist(edit(self.rows(name)), table.schema().as_arrow())
        added = [self.upload(rows, name)]
        self.commit(Change(Operation.OVERWRITE, added, removed=self.live(name)), name)


@pytest.fixture
def copy(worker, kafka, minio, bucket, unique, tmp_path):
    made = Copy(worker, kafka.bootstrap, unique("lake"), minio, bucket, tmp_path)
    yield made
    made.stop()


def planted(lost=None, doubled=None, changed=None, key="id", **values):
    def edit(rows):
        kept = [row | values if row[key] == changed else row for row in rows if row[key] != lost]
        return kept + [row for row in rows if row[key] == doubled]

    return edit


def test_appends_are_compared_and_each_fault_is_found_at_its_offset(copy, monkeypatch):
    monkeypatch.setattr(spill, "CHUNK", 16)
    copy.start(
        {
            "errors.tolerance": "all",
            "errors.deadletterqueue.topic.name": f"{copy.name}-dead",
            "errors.deadletterqueue.topic.replication.factor": "1",
            "errors.deadletterqueue.context.headers.enable": "true",
            "transforms": "drop",
            "transforms.drop.type": "org.apache.kafka.connect.transforms.Filter",
            "transforms.drop.predicate": "marked",
            "predicates": "marked",
            "predicates.marked.type": "org.apache.kafka.connect.transforms.predicates.HasHeaderKey",
            "predicates.marked.name": "drop",
        }
    )
    copy.land(events(range(50)))
    copy.send(events([999]), headers={"drop": ""})
    copy.send([None, b"{", {"id": 1.5}, *events([7000] * 3)])
    copy.land(events(range(100, 150)), 1)
    report = ask(copy.worker, copy.name)
    assert (report["verdict"], report["totals"]["matched"]) == ("ok", 103), report
    assert report["accounted"] == {"filtered": 2, "dead_letter": 2}
    before = copy.table().metadata_location

    copy.tamper(planted(lost=3, doubled=105, changed=20, v="v2O"))
    tampered = copy.table().metadata_location
    report = copy.verify()
    assert problems(report) == [("missing", 0, 3, 3), ("changed", 0, 20, 20), ("doubled", 1, 5, 5)]
    assert {finding["where"] for finding in report["findings"]} == {"db.t"}
    assert "some changed rows of table db.t differ in column v" in report["notes"]
    assert before != tampered == copy.table().metadata_location

    copy.tamper(lambda rows: [*rows, {"id": -1, "v": "forged"}])
    assert problems(copy.verify())[-1] == ("unexpected", None, None, None)


def test_rich_types_raise_no_alarm_and_a_change_deep_inside_is_found(copy):
    point = StructType(NestedField(20, "x", DoubleType()), NestedField(21, "y", FloatType()))
    kinds = {
        "id": IntegerType(),
        "price": DecimalType(12, 2),
        "at": TimestamptzType(),
        "ratio": DoubleType(),
        "path": ListType(30, point, element_required=False),
        "tags": MapType(31, StringType(), 32, LongType(), value_required=False),
        "user": StructType(NestedField(33, "name", StringType())),
        "uid": UUIDType(),
    }
    copy.create(Schema(*(NestedField(n, *each) for n, each in enumerate(kinds.items(), 1))))
    rich = {
        "price": 1.005,
        "at": "2026-01-01T00:00:00.123456Z",
        "ratio": "NaN",
        "path": [{"x": -0.0, "y": 0.1}, None, {}],
        "tags": {"b": 1, "a": None},
        "user": {"name": "é"},
        "uid": str(uuid4()),
    }
    empty = {"path": [], "tags": {}, "user": {}}
    copy.start()
    copy.land([{"id": 0, **rich}, {"id": 1, **empty}, {"id": 2}, {"id": 3, **rich}])
    assert copy.clean()["totals"]["matched"] == 4
    first = min(copy.rows(), key=lambda row: row["id"])
    assert (first["price"], first["at"].astimezone(UTC).date()) == (
        Decimal("1.01"),
        datetime(2026, 1, 1).date(),
    )

    def edit(rows):
        by_id = {row["id"]: row | {"uid": row["uid"] and uuid_bytes(row["uid"])} for row in rows}
        by_id[0]["path"][0]["x"], by_id[1]["path"] = 1e-300, None
        return [*by_id.values()]

    copy.tamper(edit)
    assert problems(copy.verify()) == [("changed", 0, 0, 1)]


def uuid_bytes(value):
    return bytes.fromhex(str(value).replace("-", ""))


def test_rows_of_earlier_schemas_match_but_a_later_row_needs_its_column(copy):
    ratio = NestedField(3, "ratio", FloatType())
    copy.create(Schema(NestedField(1, "id", IntegerType()), PLAIN.fields[1], ratio))
    copy.start()
    copy.land(events(range(5), ratio=0.1, extra="left out"))
    copy.stop()
    with copy.table().update_schema() as update:
        update.add_column("extra", StringType()).rename_column("v", "w")
        update.update_column("id", LongType()).update_column("ratio", DoubleType())
    copy.start(EVOLVING)
    copy.land([{"id": 5, "ratio": 0.1, "extra": "kept", "later": []}])
    copy.land([{"id": number, "extra": "kept", "later": [1]} for number in (6, 7)])
    report = copy.clean()
    assert report["totals"]["matched"] == 8 and "earlier schema" in str(report["notes"])

    copy.tamper(planted(lost=1, doubled=2, changed=7, later=None))
    assert problems(copy.verify()) == [
        ("missing", 0, 1, 1),
        ("doubled", 0, 2, 2),
        ("changed", 0, 7, 7),
    ]


def test_upserts_must_show_the_last_change_of_each_key(copy):
    copy.start(UPSERTS | EVOLVING)
    copy.land([{"id": number, "v": "old"} for number in range(8)])
    copy.send([{"id": number, "v": "new", "tags": []} for number in range(6)])
    copy.send([None], key=b"6")
    copy.land([None], key=b"7")
    copy.land([{"id": 5, "v": "elsewhere", "tags": ["a"]}], 1)
    assert any(file.content == DataFileContent.POSITION_DELETES for file in copy.live())
    assert copy.clean()["accounted"] == {"superseded": 8}

    def edit(rows):
        rows = planted(lost=0, doubled=1, changed=2, v="nev")(rows)
        return [*planted(changed=3, v="old")(rows), {"id": 6, "v": "old"}]

    copy.tamper(edit)
    found = [("missing", 8), ("doubled", 9), ("changed", 10), ("reordered", 11), ("reordered", 14)]
    assert problems(copy.verify()) == [(kind, 0, at, at) for kind, at in found]


def test_routed_change_events_and_a_dropped_table(copy):
    cdc = {"iceberg.tables.cdc-field": "op", "iceberg.tables.default-id-columns": "id"}
    copy.start(DYNAMIC | cdc)
    for name in "abc":
        copy.send(events([1, 2], op="I", to=f"db.{name}"))
    copy.land([{"id": 1, "op": "D", "to": "db.a"}, None], key=b"1")
    assert copy.clean()["accounted"] == {"superseded": 1, "filtered": 1}
    copy.stop()
    copy.tamper(planted(lost=2), "db.b")
    copy.catalog.drop_table("db.c")
    report = copy.verify()
    assert problems(report) == [("missing", 0, 3, 3), ("missing", 0, 4, 5)]
    assert [finding["where"] for finding in report["findings"]] == ["db.b", "db.c"]


def test_a_range_retention_and_other_writers_are_accounted_for(copy):
    copy.start()
    for hour, ids in enumerate([(1, 2, 3), (3, 4, 5), (5, 6)], 1):
        copy.send(events(ids), timestamp=hour * 3_600_000)
    copy.land()
    second = {"since": "1970-01-01T02:00:00Z", "until": "1970-01-01T03:00:00Z"}
    report = copy.clean(**second)
    assert (report["totals"]["matched"], report["other_rows"]) == (3, {"outside": 5})

    copy.table().append(pa.Table.from_pylist(events([77]), copy.table().schema().as_arrow()))
    report = copy.clean()
    assert report["other_rows"] == {"foreign": 1} and "another writer" in str(report["notes"])

    client.delete_records(copy.bootstrap, copy.name, 0, 2)
    report = copy.clean()
    assert (report["totals"]["matched"], report["other_rows"]) == (6, {"outside": 3})

    copy.tamper(planted(lost=6, doubled=4))
    assert problems(copy.verify(**second)) == [("doubled", 0, 4, 4)]


@pytest.mark.parametrize("mode", [{}, UPSERTS], ids=["appends", "upserts"])
def test_a_table_that_is_ahead_of_the_group_raises_no_alarm(copy, mode, monkeypatch):
    copy.start(mode)
    copy.land(events(range(4)))

    def open_late(settings, open_catalog=audit.open_as_it_is):
        copy.land([*events([0]), {"id": 1, "v": "later"}])
        copy.stop()
        return open_catalog(settings)

    monkeypatch.setattr(audit, "open_as_it_is", open_late)
    assert copy.clean()["totals"]["matched"] == 4


def test_a_branch_and_damaged_files(copy):
    copy.create(PLAIN)
    copy.start({"iceberg.tables.default-commit-branch": "audit"})
    copy.land(events(range(3)))
    copy.land(events(range(3, 6)))
    assert copy.rows() == [] and copy.clean()["totals"]["matched"] == 6
    table = copy.table()
    files = sorted(
        live_files(table, table.snapshot_by_name("audit")), key=lambda f: f.sequence_number
    )
    copy.put(files[0].path, b"PAR1" + bytes(files[0].file_size_in_bytes - 4))
    table.io.delete(files[-1].path)
    report = copy.verify()
    assert problems(report) == [("missing", 0, 0, 5)]
    assert sorted(gap["why"].split()[-1] for gap in report["unchecked"]) == ["gone", "unreadable"]


@pytest.mark.slow
def test_a_table_that_the_sink_has_compacted(copy):
    upkeep = {"compaction.enabled": "true", "upkeep.interval.ms": "1000"}
    copy.config["iceberg.tables.default-partition-by"] = "bucket(id, 2)"
    copy.start(UPSERTS | {f"tailrace.iceberg.{key}": value for key, value in upkeep.items()})
    for start in range(0, 100, 8):
        copy.land(events(range(start, start + 10), round=start))
    eventually(
        lambda: any(s.summary.operation == Operation.REPLACE for s in copy.table().snapshots())
    )
    assert copy.clean()["totals"]["matched"] == 106


def test_equality_deletes_apply_to_earlier_files_only(copy, monkeypatch):
    """As Tabular's sink upserts: a commit deletes by key, and adds the new rows."""
    copy.config |= UPSERTS
    copy.create(PLAIN)
    details = manifest_entries._details

    def commit(rows, deleted):
        data = copy.upload(pa.Table.from_pylist(rows, PLAIN.as_arrow()))
        keys = pa.table({"id": deleted}, PLAIN.select("id").as_arrow())
        deletes = copy.upload(keys, content=DataFileContent.EQUALITY_DELETES.value)
        copy.commit(Change(Operation.OVERWRITE, [data, deletes]))

    monkeypatch.setattr(manifest_entries, "_details", lambda m, *_: details(m, None, [1], None))
    first, second = events(range(4)), [{"id": 1, "v": "new"}]
    copy.send(first + second)
    copy.send([None], key=b"2")
    copy.send(events([9]))
    commit(first, [0, 1, 2, 3])
    commit(second + events([9]), [1, 2, 9])
    set_group_offsets(copy.bootstrap, f"connect-{copy.name}", {(copy.name, 0): 7})
    assert copy.ids() == [0, 1, 3, 9] and copy.clean()["totals"]["matched"] == 5
    commit([], [3])
    assert problems(copy.verify()) == [("missing", 0, 3, 3)]

    monkeypatch.setattr(scan, "MAX_EQUALITIES", 2)
    report = copy.verify()
    assert (report["verdict"], report["findings"]) == ("incomplete", [])
    assert "equality deletes" in report["unchecked"][0]["why"]


async def test_what_the_java_sink_has_yet_to_commit_is_said(kafka, minio, bucket, unique, tmp_path):
    java = JavaSink(kafka.bootstrap, unique("java"), minio, bucket, tmp_path)
    java.whole_round()
    java.whole_round()
    report = await verified(java.config, kafka.bootstrap)
    assert (report["verdict"], report["totals"]["matched"]) == ("ok", 20)

    java.answer()
    first = min(live_files(java.table, java.table.current_snapshot()), key=lambda f: f.partition)
    java.change(Change(Operation.DELETE, [], removed=[first]))
    report = await verified(java.config, kafka.bootstrap)
    assert problems(report) == [("missing", 0, 0, 9)]
    [gap] = report["unchecked"]
    assert (gap["first"], gap["last"]) == (20, 29) and "Java sink" in gap["why"]


@pytest.mark.parametrize("has_key", [False, True], ids=["appends", "upserts"])
def test_a_transfer_with_its_table_of_bad_rows(copy, has_key):
    del copy.config["iceberg.tables"]
    copy.start(
        {
            "connector.class": "transfer",
            "target": "iceberg",
            "target.database": "db",
            "table.name": "t",
            "parser": "json",
            "parser.fields": "id:int64:key, v:utf8",
            "parser.system.columns": str(not has_key),
        }
    )
    two_lines = b"\n".join(map(orjson.dumps, events([4, 5])))
    copy.land([*events(range(4)), two_lines, b"{", None, {"id": 0, "v": "new"}])
    report = copy.clean()
    assert report["accounted"] == {"bad": 1, "filtered": 1} | ({"superseded": 1} if has_key else {})

    copy.tamper(planted(lost=1, doubled=2, changed=5, v="v6"))
    copy.tamper(lambda rows: [], "db.t_unparsed")
    found = [("missing", 1), ("doubled", 2), ("changed", 4), ("missing", 5)]
    assert problems(copy.verify()) == [(kind, 0, at, at) for kind, at in found]

    with copy.table().update_schema() as update:
        update.rename_column("v", "w")
    report = copy.verify()
    assert report["totals"]["changed"] == 0
    assert any("column v of table db.t was altered" in gap["why"] for gap in report["unchecked"])
