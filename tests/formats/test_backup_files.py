"""The backup format, and reading an archive of it in order. No servers."""

import io
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.agents.plan import make_plan
from tailrace.agents.restore import merge, reader, survey
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.formats.files import backup
from tailrace.service.restore import restore
from tests.support.archive import s3_config
from tests.support.backups import (
    NEW_YEAR_MS,
    Objects,
    backup_file,
    random_rows,
    read_back,
    records_of,
    rows_of,
)

TP = TopicPartition("t", 0)
ROWS = random_rows(random.Random(0), 200, times=[-1])


def plan(keys, worker=None):
    config = s3_config({"format.output.type": "backup", **keys})
    return make_plan(config, WorkerSettings.parse(worker or {})[0])


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(backup, "GROUP_BYTES", 8000)
    monkeypatch.setattr(reader, "STEP_BYTES", 10_000)
    monkeypatch.setattr(merge, "SHARE_BYTES", 3000)
    monkeypatch.setattr(survey, "TAIL_BYTES", 100)


@pytest.mark.parametrize("seed", range(12))
async def test_interleaved_and_overlapping_files_give_each_record_once(seed, small_groups):
    chance = random.Random(seed)
    rows = random_rows(chance, 300, times=[-1, 0, 2**62])
    buckets = chance.choice([1, 2, 9])
    shares = {}
    for at, row in enumerate(rows):
        shares.setdefault((at // 110, chance.randrange(buckets)), []).append(row)
    files = [*shares.values(), rows[chance.randrange(150) : chance.randrange(151, 300)]]
    codec = ["zstd", "gzip", "snappy", "none"][seed % 4]
    store = Objects({str(chance.random()): backup_file(TP, each, codec=codec) for each in files})
    assert await read_back(store) == rows

    low, resumed, high = sorted(row[0] for row in chance.sample(rows, 3))
    offsets = {"from-offset": low, "until-offset": high}
    assert await read_back(store, offsets, resumed) == [r for r in rows if resumed <= r[0] < high]
    early, late = NEW_YEAR_MS + 2000, NEW_YEAR_MS + 7000
    times = {"from-time": "2020-01-01T01:00:02+01:00", "until-time": late}
    assert await read_back(store, times) == [row for row in rows if early <= row[1] < late]


async def test_a_range_reads_only_its_row_groups(small_groups):
    rows = [(n, NEW_YEAR_MS + n, None, random.Random(n).randbytes(2000), []) for n in range(200)]
    for options in ({"from-offset": 190}, {"from-time": NEW_YEAR_MS + 190}):
        store = Objects({"a": backup_file(TP, rows)})
        assert await read_back(store, options) == rows[190:]
        assert store.bytes_read < len(store.objects["a"]) / 4


async def test_files_published_behind_the_listing_leave_no_hole():
    class Growing(Objects):
        async def read(self, *range_):
            self.objects |= late
            return await super().read(*range_)

    late = {"a": backup_file(TP, ROWS[1:150:2]), "c": backup_file(TP, ROWS[180:])}
    assert await read_back(Growing({"b": backup_file(TP, ROWS[:100:2])})) == ROWS[:99]


def test_common_tools_read_it(tmp_path, small_groups):
    path = tmp_path / "t.parquet"
    path.write_bytes(backup_file(TopicPartition("t", 2), ROWS))
    query = 'SELECT topic, partition, "offset", epoch_ms(timestamp), key, value, headers FROM '
    assert duckdb.sql(f"{query}'{path}'").fetchall() == [
        ("t", 2, at, None if time < 0 else time, k, v, [{"key": n, "value": t} for n, t in headers])
        for at, time, k, v, headers in ROWS
    ]
    assert len(pq.read_table(path, page_checksum_verification=True)) == len(ROWS)
    assert pq.read_metadata(path).row_group(0).column(5).compression == "ZSTD"


def test_an_open_file_streams_and_keeps_no_view_of_a_batch():
    encoder = backup.BackupFiles().open()
    rows = [(n, 1, None, random.Random(n).randbytes(100_000), []) for n in range(100)]
    before, records = pa.total_allocated_bytes(), records_of(TP, rows)
    for n in range(99):
        encoder.write(records.between(n, n + 1))
        del encoder.output[:]
        assert encoder.nbytes < 1.2 * backup.GROUP_BYTES
    del records
    assert pa.total_allocated_bytes() - before < 2 * backup.GROUP_BYTES


async def test_no_damaged_byte_gives_other_records():
    data, chance = backup_file(TP, ROWS[:30], codec="none"), random.Random(1)
    noticed = 0
    for at in chance.sample(range(len(data)), 150):
        flipped = data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]
        try:
            assert await read_back(Objects({"a": flipped})) == ROWS[:30]
        except Fatal as error:
            assert "memory://a" in str(error)
            noticed += 1
    assert noticed > 100


def other_parquet():
    pq.write_table(pa.table({"a": [1]}), sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize("data", [b"", b"notes", other_parquet()], ids=["empty", "text", "table"])
async def test_a_foreign_object_is_named_or_passed_over(data):
    store = Objects({"a": backup_file(TP, ROWS), "folder/": b"", "other": data})
    with pytest.raises(Fatal, match="memory://other is not a backup file"):
        await read_back(store)
    assert await read_back(store, {"skip-foreign": True}) == ROWS


async def test_a_cut_off_file_and_a_later_format_are_never_passed_over(monkeypatch):
    with pytest.raises(Fatal, match="memory://a is damaged"):
        await read_back(Objects({"a": backup_file(TP, ROWS)[:-9]}), {"skip-foreign": True})
    monkeypatch.setattr(backup, "FORMAT", 2)
    with pytest.raises(Fatal, match="memory://a has format version 2"):
        await read_back(Objects({"a": backup_file(TP, ROWS)}), {"skip-foreign": True})


async def test_the_lives_of_a_recreated_topic_are_not_mixed():
    later = random_rows(random.Random(5), 50)
    store = Objects({"a": backup_file(TP, ROWS, "aa"), "b": backup_file(TP, later, "bb")})
    with pytest.raises(Fatal, match=r"--topic-id: .*aa \(200 records, 2020-01-01T"):
        await read_back(store)
    assert await read_back(store, {"topic-id": "bb"}) == later


async def test_two_records_for_one_offset_are_refused():
    changed = [*ROWS[:7], (*ROWS[7][:3], b"other", ROWS[7][4])]
    store = Objects({"a": backup_file(TP, ROWS), "b": backup_file(TP, changed)})
    with pytest.raises(Fatal, match=f"offset {ROWS[7][0]} of .*memory://a, memory://b"):
        await read_back(store)


def test_no_converter_applies():
    made = plan({"key.converter": "json"}, {"value.converter": "json", "header.converter": "json"})
    converted, failures = made.pipeline(records_of(TP, ROWS))
    assert (rows_of(converted), failures) == (ROWS, [])
    assert "key.converter" in made.notes


@pytest.mark.parametrize(
    "keys",
    [
        {"errors.tolerance": "all"},
        {"errors.deadletterqueue.topic.name": "letters"},
        {"format.output.fields": "key,value"},
        {"file.name.template": "{{key}}"},
        {"transforms": "f", "transforms.f.type": "org.apache.kafka.connect.transforms.Filter"},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_settings_that_lose_something_are_refused(keys):
    with pytest.raises(InvalidConfig) as refusal:
        plan(keys)
    assert list(refusal.value.problems) == [next(iter(keys))]


@pytest.mark.parametrize(
    "options",
    [
        {"from-time": "yesterday"},
        {"from-time": "1577836800"},
        {"from-time": "202601311200"},
        {"until-time": "20260131120000"},
        {"until-time": "1577836800000000"},
        {"until-offset": "5", "from-offset": "5"},
        {"until-time": "2020-01-01", "from-time": "2020-01-02"},
        {"partition": "-1"},
        {"topic": " "},
        {"to": "a/b"},
        {"to": "__tailrace-positions"},
        {"preview": "true"},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(InvalidConfig) as refusal:
        restore(plan({}), options)
    assert list(refusal.value.problems) == [next(iter(options))]


def test_other_formats_cannot_be_restored():
    with pytest.raises(InvalidConfig, match="only backup files"):
        restore(plan({"format.output.type": "jsonl"}), {})
