"""What the Iceberg agent writes: routes, schemas, partitions, files and their metrics."""

import random
import uuid
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import transforms, types
from pyiceberg.expressions import EqualTo
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema

from tailrace.core.budget import Budget
from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Drain
from tailrace.targets.iceberg.buffers import Buffers
from tests.support import iceberg, s3
from tests.support.iceberg_sink import DYNAMIC, INTERVAL, P0, Lake, tick_until

IDS = pa.schema([("id", pa.int64())])
EVOLVE = {"iceberg.tables.evolve-schema-enabled": "true"}


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return Lake(minio, bucket, tmp_path)


def parquet(lake, file):
    key = file.file_path.removeprefix(f"s3://{lake.bucket}/")
    return pq.ParquetFile(pa.BufferReader(s3.read_object(lake.minio, lake.bucket, key)))


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


async def test_a_new_table_takes_its_schema_from_the_first_batch(lake):
    lake.config["iceberg.tables.auto-create-props.owner"] = "shop"
    full = {"id": 1, "a b": 1.5, "ok": True, "x.y": "é", "s": {"n": 1}, "l": [{"k": "v"}]}
    lake.send([None, {"id": 0, "never": None, "empty": {}}, b"null", full])
    await lake.drain()
    assert by_id(lake.rows()) == [dict.fromkeys(full) | {"id": 0}, full]
    assert (lake.table().properties["owner"], lake.floor()) == ("shop", 4)
    [file] = lake.files()
    assert parquet(lake, file).metadata.row_group(0).column(0).compression == "ZSTD"


async def test_tombstones_and_gaps_alone_move_the_position(lake):
    lake.send([None, None, {"id": 2}])
    lake.kafka.remove(P0, [2])
    await lake.drain()
    assert (lake.floor(), iceberg.metadata_locations(lake.database)) == (3, {})


async def test_with_no_route_field_every_table_gets_every_record(lake):
    lake.config["iceberg.tables"] = "db.a, x.y.b"
    lake.send_ids([0, 1])
    await lake.drain()
    assert lake.ids("db.a") == lake.ids("x.y.b") == [0, 1]


async def test_a_regex_must_match_the_whole_value(lake):
    lake.config |= {
        "iceberg.tables": "db.a,db.b",
        "iceberg.tables.route-field": "m.kind",
        "iceberg.table.db.a.route-regex": "x|y",
        "iceberg.table.db.b.route-regex": "y|7",
    }
    lake.send([{"id": n, "m": {"kind": kind}} for n, kind in enumerate(["x", "y", 7, "x", "xy"])])
    with pytest.raises(Fatal, match=r"offset 4.*matches no table's route-regex"):
        await lake.drain()
    assert [row["id"] for row in lake.rows("db.a")] == [0, 1, 3]
    assert lake.ids("db.b") == [1, 2]


@pytest.mark.parametrize(
    "to", [None, "", "t", "db..t", "../../x.y", "db.a/b", "db.t\n", "db.t?x", "db." + "t" * 300]
)
async def test_a_record_with_no_legal_table_stops_the_task(lake, to):
    lake.config |= DYNAMIC
    lake.send([{"id": 0, "to": "DB.T"}, {"id": 1, "to": "db.t"}, {"id": 2, "to": to}])
    with pytest.raises(Fatal, match=r"offset 2.*route field"):
        await lake.drain()
    assert (lake.ids(), lake.floor()) == ([0, 1], 2)
    assert list(iceberg.metadata_locations(lake.database)) == ["db.t"]


async def test_a_missing_table_stops_the_task_without_auto_create(lake):
    lake.config["iceberg.tables.auto-create-enabled"] = "false"
    with pytest.raises(Fatal, match=r"table db\.t does not exist"):
        await lake.drain()
    lake.create(IDS)
    lake.config |= DYNAMIC
    lake.send([{"id": 0, "to": "db.t"}, {"id": 1, "to": "db.other"}])
    with pytest.raises(Fatal, match=r"offset 1.*route field names does not exist"):
        await lake.drain()
    assert lake.ids() == [0]


async def test_the_limit_on_tables_holds_across_restarts(lake):
    lake.config |= DYNAMIC | {"tailrace.iceberg.max.tables": "2"}
    lake.send([{"id": number, "to": f"db.t{number}"} for number in range(5)])
    for _ in range(2):
        with pytest.raises(Fatal, match=r"offset 2.*tailrace\.iceberg\.max\.tables"):
            await lake.drain()
    assert sorted(iceberg.metadata_locations(lake.database)) == ["db.t0", "db.t1"]


async def test_a_rejected_batch_leaves_nothing_in_any_route(lake):
    lake.config |= DYNAMIC
    lake.create(IDS, "db.b")
    routed = [(0, "a"), (1, "b"), (2, "a"), ("x", "b"), (4, "a")]
    lake.send([None, *({"id": number, "to": f"db.{to}"} for number, to in routed)])
    with pytest.raises(Fatal, match=r"partition 0.*offset 4"):
        await lake.drain()
    assert (lake.ids("db.a"), lake.ids("db.b"), lake.floor()) == ([0, 2], [1], 4)


async def test_unknown_members_are_logged_once_and_a_new_column_is_picked_up(lake, caplog):
    lake.create(IDS)
    async with lake.task([P0]) as task:
        for number in range(2):
            lake.send_ids([number], extra="x")
            await task.consume()
        assert "table db.t has no column for the member 'extra'" in task.problem
        lake.table().update_schema().add_column("extra", types.StringType()).commit()
        await task.tick(INTERVAL)
        await tick_until(lambda: lake.floor() == 2, task)
        lake.send_ids([2], extra="y", empty=[])
        await task.consume()
        assert task.problem is None
        await task.put(Drain())
    assert [row["extra"] for row in by_id(lake.rows())] == [None, None, "y"]
    assert caplog.text.count("no column for the member 'extra'") == 1


@pytest.mark.parametrize("evolve", [False, True])
async def test_tables_with_the_same_columns_keep_their_own_rows_and_members(lake, evolve):
    lake.config |= DYNAMIC | (EVOLVE if evolve else {})
    for number in range(20):
        lake.send_ids([number], to="db.a")
        lake.send_ids([-number], to="db.b", **({"late": 1} if number == 12 else {}))
    lake.send_ids([20.5], to="db.b")
    async with lake.task([P0]) as task:
        for _ in range(20):
            await task.consume(limit=2)
        assert task.problem is None if evolve else "table db.b" in task.problem
        lake.send_ids([21], to="db.a")
        with pytest.raises(Fatal, match=r"offset 40: column id .* with a fraction"):
            await task.consume()
    assert lake.rows("db.a") == [{"id": number, "to": "db.a"} for number in range(20)]
    assert lake.ids("db.b") == list(range(-19, 1))
    assert [row["id"] for row in lake.rows("db.b") if row.get("late")] == [-12] * evolve


async def test_members_whose_paths_clash_create_no_table(lake):
    lake.send([{"a.b": 1, "a": {"b": 2}}])
    with pytest.raises(Fatal, match=r"offset 0: .* would have the path of another"):
        await lake.drain()


async def test_evolution_adds_columns_at_any_depth(lake):
    lake.config |= EVOLVE
    item = pa.struct([("a", pa.int64())])
    nested = [("s", item), ("l", pa.list_(item)), ("m", pa.map_(pa.string(), item))]
    lake.create(pa.schema([pa.field("id", pa.int32(), nullable=False), *nested]))
    wide = {"a": 1, "b": "x"}
    lake.send([{"id": 0, "s": {"a": 1}, "new": []}])
    lake.send([{"id": 1, "s": wide, "l": [wide], "m": {"k": wide}, "new": [2]}])
    async with lake.task() as task:
        await task.consume(limit=1)
        await task.consume()
        await task.put(Drain())
    assert by_id(lake.rows()) == [
        {"id": 0, "s": {"a": 1, "b": None}, "l": None, "m": None, "new": None},
        {"id": 1, "s": wide, "l": [wide], "m": [("k", wide)], "new": [2]},
    ]
    column = lake.table().schema().find_field("id")
    assert (column.required, column.field_type) == (True, types.IntegerType())


async def test_case_variants_are_one_column(lake):
    lake.config |= EVOLVE | {"iceberg.tables.schema-case-insensitive": "true"}
    lake.send([{"id": 0}, {"ID": 1}, {"Id": 2, "Name": "a"}, {"id": 3, "NAME": "b"}])
    async with lake.task() as task:
        await task.consume(limit=2)
        await task.consume()
        await task.put(Drain())
    assert by_id(lake.rows()) == [{"id": n, "Name": v} for n, v in enumerate([None, None, *"ab"])]


async def test_partition_by_makes_its_time_column_a_timestamp(lake):
    lake.config["iceberg.table.db.t.partition-by"] = "Days(at), truncate(who.name, 1)"
    times = ["2024-01-02T03:04:05.260514+00:00", 1704153600000, "2024-01-02T23:30:00-01:00", None]
    lake.send([{"id": n, "at": at, "who": {"name": "/x"}} for n, at in enumerate(times)])
    await lake.drain()
    folders = {file.file_path.split("/data/")[1].rpartition("/")[0] for file in lake.files()}
    days = ("2024-01-02", "2024-01-03", "null")
    assert folders == {f"at_day={day}/who.name_trunc=%2F" for day in days}
    assert lake.ids_where("\"at\" = '2024-01-02 03:04:05.260514+00'") == [0]
    assert lake.ids_where("\"at\" >= '2024-01-03 00:00:00+00'") == [2]


@pytest.mark.parametrize("terms", ["absent", "truncate(ok, 2)", "day(ok)", "l"])
async def test_a_partition_by_that_does_not_fit_creates_no_table(lake, terms):
    lake.config["iceberg.tables.default-partition-by"] = terms
    lake.send_ids([0], ok=True, l=[1])
    lake.config["errors.tolerance"] = "all"
    with pytest.raises(Fatal, match=r"cannot create table db\.t: partition-by"):
        await lake.drain()
    assert iceberg.metadata_locations(lake.database) == {}


UUID = uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
#: A type, a value as JSON, the same as a literal of a filter, and another value.
SAMPLES = [
    (types.BooleanType(), True, True, False),
    (types.IntegerType(), -7, -7, 30),
    (types.LongType(), -(2**40), -(2**40), 5),
    (types.FloatType(), 1.5, 1.5, -2.0),
    (types.DoubleType(), -0.25, -0.25, 8.0),
    (types.DecimalType(9, 2), "-14.20", Decimal("-14.20"), "3.00"),
    (types.DecimalType(38, 2), "-14.20", Decimal("-14.20"), "3.00"),
    (types.DateType(), "1969-12-31", date(1969, 12, 31), "2024-01-02"),
    (types.TimeType(), "22:31:08", time(22, 31, 8), "01:00:00"),
    (types.TimestampType(), "1969-12-31T23:59:59", datetime(1969, 12, 31, 23, 59, 59), 0),
    (types.TimestamptzType(), "2017-11-16T22:31:08Z", "2017-11-16T22:31:08+00:00", 0),
    (types.StringType(), "é" * 300, "é" * 300, "a"),
    (types.UUIDType(), str(UUID), UUID, str(uuid.UUID(int=1))),
    (types.BinaryType(), "AAECAw==", b"\0\1\2\3", "/w=="),
    (types.FixedType(4), "AAECAw==", b"\0\1\2\3", "/wAAAA=="),
]


@pytest.mark.parametrize(
    "name", ["identity", "bucket[16]", "truncate[2]", "year", "month", "day", "hour", "void"]
)
async def test_partition_values_and_bounds_find_a_row_of_every_type(lake, name):
    transform = transforms.parse_transform(name)
    samples = {n: s for n, s in enumerate(SAMPLES, 2) if transform.can_transform(s[0])}
    columns = [types.NestedField(n, f"c{n}", sample[0]) for n, sample in samples.items()]
    lake.create(
        Schema(types.NestedField(1, "id", types.LongType()), *columns),
        partition_spec=PartitionSpec(
            *(PartitionField(n, 1000 + n, transform, f"p{n}") for n in samples)
        ),
    )
    for number, place in enumerate((1, 3)):
        lake.send_ids([number], **{f"c{n}": sample[place] for n, sample in samples.items()})
    lake.send_ids([2])
    await lake.drain()
    assert lake.ids() == [0, 1, 2]
    table = lake.table()
    first = lake.files()[0].file_path
    for n, (kind, _, literal, _) in samples.items():
        text = "".join(rf"\x{b:02x}" for b in literal) if isinstance(literal, bytes) else literal
        # DuckDB's own transforms go wrong for UUIDs, negative decimals and times before 1970.
        if name in ("identity", "void"):
            assert lake.ids_where(f"c{n} = '{text}'") == [0], kind
        # pyiceberg's planner compares a UUID partition value with bytes, and never finds it.
        if (name, kind) != ("identity", types.UUIDType()):
            planned = table.scan(EqualTo(f"c{n}", literal)).plan_files()
            assert [task.file.file_path for task in planned] == [first], kind


async def test_a_uuid_lands_in_the_bucket_that_the_specification_gives(lake):
    spec = PartitionSpec(PartitionField(1, 1000, transforms.BucketTransform(1000), "p"))
    lake.create(Schema(types.NestedField(1, "id", types.UUIDType())), partition_spec=spec)
    lake.send_ids([str(UUID)])
    await lake.drain()
    assert [file.partition[0] for file in lake.files()] == [1488055340 % 1000]


async def test_files_keep_their_spec_when_the_table_changes_it(lake):
    lake.config["iceberg.tables.default-partition-by"] = "a"
    lake.send_ids([0], a=1, b=2)
    async with lake.task() as task:
        await task.consume()
        lake.table().update_spec().remove_field("a").add_identity("b").commit()
        await task.put(Drain())
    lake.send_ids([1], a=1, b=2)
    await lake.drain()
    assert [file.spec_id for file in lake.files()] == [0, 1]
    assert lake.ids_where("b = 2") == lake.ids_where("a = 1") == [0, 1]


async def test_metrics_hold_for_long_text_early_times_and_lists(lake):
    lake.config["iceberg.tables.write-props.write.parquet.row-group-size-bytes"] = "1"
    columns = [("text", pa.string()), ("edge", pa.string()), ("at", pa.timestamp("us"))]
    lake.create(pa.schema([*IDS, *columns, ("l", pa.list_(pa.int64()))]))
    lake.send_ids([0], text="m", edge="\ud7ff" * 20, at=-1, l=[])
    lake.send_ids([1], text="z" * 5000, l=[1, 2])
    async with lake.task() as task:
        await task.consume(limit=1)
        await task.consume()
        await task.put(Drain())
    [file] = lake.files()
    assert len(file.split_offsets) == 2
    assert dict(file.null_value_counts) == {1: 0, 2: 0, 3: 1, 4: 1}
    assert file.upper_bounds[4] == (-1000).to_bytes(8, "little", signed=True)
    assert lake.ids_where("text > 'y'") == [1]
    assert lake.ids_where(f"edge = '{chr(0xD7FF) * 20}'") == [0]


async def test_files_roll_at_the_target_size_in_offset_order(lake):
    lake.config |= {
        "iceberg.tables.auto-create-props.write.target-file-size-bytes": "20000",
        "iceberg.tables.write-props.write.parquet.compression-codec": "GZIP",
    }
    rng = random.Random(1)
    lake.send([{"id": n, "kind": "x", "noise": rng.randbytes(20).hex()} for n in range(6000)])
    async with lake.task() as task:
        for _ in range(30):
            await task.consume(limit=200)
        await task.put(Drain())
        assert lake.kafka.budget.used == 0
    files = [parquet(lake, file) for file in lake.files()]
    assert len(files) > 3
    assert [n for file in files for n in file.read()["id"].to_pylist()] == list(range(6000))
    _, kind, noise = (files[0].metadata.row_group(0).column(n) for n in range(3))
    assert (kind.compression, kind.has_dictionary_page) == ("GZIP", True)
    assert not noise.has_dictionary_page
    assert lake.table().scan("id == 4000").count() == 1
    assert len(list(lake.table().scan("id == 4000").plan_files())) == 1


async def test_a_backlog_over_many_partitions_stays_within_the_budget(lake):
    lake.config["iceberg.tables.default-partition-by"] = "day"
    lake.kafka.budget = Budget(100_000)
    noise = random.Random(1).randbytes
    lake.send([{"id": n, "day": n // 100, "pad": noise(50).hex()} for n in range(4000)])
    async with lake.task() as task:
        for _ in range(20):
            await task.consume(limit=200)
            assert lake.kafka.budget.used < 75_000
        assert lake.floor() > 0, "the list of uploaded files must not grow until the interval ends"
        await task.put(Drain())
    assert lake.ids() == list(range(4000))
    assert lake.ids_where("day = 7") == list(range(700, 800))


async def test_small_shares_wait_compressed_and_keep_their_order(lake):
    lake.config |= DYNAMIC | {"iceberg.tables.default-partition-by": "part"}
    lake.kafka.budget = Budget(400_000)
    rows = [{"id": n, "to": f"db.t{n % 2}", "part": n % 3, "pad": "x" * 500} for n in range(3000)]
    lake.send(rows)
    async with lake.task() as task:
        for _ in range(15):
            await task.consume(limit=200)
        await task.put(Drain())
        assert lake.kafka.budget.used == 0
    for number in range(2):
        files = [task.file for task in lake.table(f"db.t{number}").scan().plan_files()]
        found = {file.partition[0]: parquet(lake, file).read().to_pylist() for file in files}
        own = rows[number::2]
        assert len(files) == 3
        assert found == {n: [row for row in own if row["part"] == n] for n in range(3)}


async def test_a_busy_task_reads_for_as_long_as_its_last_uploads_took(lake, monkeypatch):
    lake.config["iceberg.control.commit.interval-ms"] = "1000"
    flush = Buffers.flush

    async def slowly(buffers):
        lake.kafka.now += 20
        return await flush(buffers)

    lake.send_ids(range(3))
    async with lake.task([P0]) as task:
        await task.consume(limit=1)
        with monkeypatch.context() as patch:
            patch.setattr(Buffers, "flush", slowly)
            await task.put(Drain())
        await task.consume(limit=1)
        await tick_until(lambda: len(lake.kafka.messages["__tailrace-control-iceberg"]) > 1, task)
        assert lake.kafka.budget.used > 0, "it has answered, and its rows are still in memory"
        await task.tick(2)
        await tick_until(lambda: lake.floor() == 2, task)


async def test_nan_is_one_partition_and_the_two_zeros_are_two(lake):
    lake.config["iceberg.tables.write-props.write.parquet.row-group-size-bytes"] = "1"
    lake.send([{"id": n, "x": [0.0, "NaN", -0.0][n % 3]} for n in range(12)])
    lake.create(pa.schema([*IDS, ("x", pa.float64())])).update_spec().add_identity("x").commit()
    async with lake.task() as task:
        for _ in range(2):
            await task.consume(limit=6)
        await task.put(Drain())
    assert sorted(repr(file.partition[0]) for file in lake.files()) == ["-0.0", "0.0", "nan"]
    assert lake.ids_where("isnan(x)") == [1, 4, 7, 10]


async def test_large_rows_do_not_gather_in_one_page(lake):
    lake.config["iceberg.tables.write-props.write.parquet.compression-codec"] = "uncompressed"
    lake.send([{"text": f"{number}" + "x" * 1_100_000} for number in range(3)])
    await lake.drain()
    [file] = lake.files()
    content = lake.table().io.new_input(file.file_path).open().read()
    # Within a page, only a length stands between two values.
    assert content.count(b"x" + (1_100_001).to_bytes(4, "little")) == 0
    assert [len(row["text"]) for row in lake.rows()] == [1_100_001] * 3


async def test_a_failed_upload_claims_nothing(lake):
    lake.create(IDS, properties={"write.data.path": "s3://no-such-bucket/data"})
    lake.send_ids([0])
    with pytest.raises(Transient, match=r"upload a data file of table db\.t"):
        await lake.drain()
    assert (lake.rows(), lake.kafka.positions) == ([], {})


async def test_a_table_cannot_send_files_to_the_workers_disk(lake, tmp_path):
    lake.create(IDS, properties={"write.data.path": str(tmp_path / "data")})
    lake.send_ids([0])
    with pytest.raises(Fatal, match="only S3"):
        await lake.drain()
    assert not (tmp_path / "data").exists()
