"""Confluent's partitioners."""

import json
import random
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core import plugins
from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import JSON, TIMESTAMP, Schema
from tests.support.archive import NEW_YEAR_MS, ORIGIN, batch, s3_config, s3_settings
from tests.support.archive_world import make_world

BY_FIELD = {"timestamp.extractor": "RecordField", "timestamp.field": "at"}
FIRST_DAY = "year=2020/month=01/day=01"


def bound(name, keys):
    partitioner = plugins.load("partitioner", name, "partitioner.class")
    return partitioner, partitioner.settings.parse(keys)[0]


def folders(name, keys, records):
    partitioner, settings = bound(name, keys)
    return partitioner.folders(settings, records).cast(pa.string()).to_pylist()


def of_json(*values):
    texts = [None if v is None else json.dumps(v, separators=(",", ":")) for v in values]
    column = pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))
    return replace(batch(range(len(values))), value=column)


def of_structs(fields, *rows):
    schema = Schema("struct", True, fields=tuple(fields.items()))
    return replace(
        batch(range(len(rows))), value=Mixed.of(Data(pa.array(rows, schema.arrow), schema))
    )


def at(*times):
    millis = [round(datetime.fromisoformat(time).timestamp() * 1000) for time in times]
    return batch(range(len(times)), millis)


def time_based(pattern, duration=1, zone="UTC"):
    keys = {"path.format": pattern, "partition.duration.ms": str(duration), "timezone": zone}
    return keys | {"timestamp.extractor": "record"}


def test_default():
    name = "io.confluent.connect.storage.partitioner.DefaultPartitioner"
    assert folders(name, {}, batch([0, 1])) == ["partition=3"] * 2


def test_fields_are_alike_with_a_schema_without_one_and_as_bytes():
    rows = [{"a": "x", "b": {"c": 7}, "d": True}, {"a": None, "b": None, "d": False}, None]
    inner = Schema("struct", True, fields=(("c", Schema("int32")),))
    typed = of_structs({"a": Schema("string", True), "b": inner, "d": Schema("boolean")}, *rows)
    raw = batch(range(3), values=[row and json.dumps(row).encode() for row in rows])
    for records in (of_json(*rows), typed, raw):
        found = folders("field", {"partition.field.name": "a, b.c,d"}, records)
        assert found == ["a=x/b.c=7/d=true", "a=null/b.c=null/d=false", "a=null/b.c=null/d=null"]
        with pytest.raises(Rejected, match=r"has no field b\.typo") as rejected:
            folders("field", {"partition.field.name": "b.typo"}, records)
        assert rejected.value.rows == [0]
        with pytest.raises(Rejected, match="field b is not a string"):
            folders("field", {"partition.field.name": "b"}, records)
    assert folders("field", {"partition.field.name": '"x.y"'}, of_json({"x.y": 1})) == ['"x.y"=1']


@pytest.mark.parametrize("delimiter", ["/", "_"])
def test_values_neither_leave_their_folder_nor_share_one(delimiter):
    pieces = ["/", "..", "=", "%", "%2F", "null", "\\", "\n", "é", "_b=", "/b=", "", "%6Eull"]
    seeded = random.Random(1)
    texts = ["".join(seeded.choices(pieces, k=seeded.randint(1, 3))) for _ in range(200)]
    texts += [None, "null"] * 20
    pairs = list(dict.fromkeys(tuple(seeded.choices(texts, k=2)) for _ in range(3000)))
    keys = {"partition.field.name": "a,b", "directory.delim": delimiter}
    found = folders("field", keys, of_json(*({"a": a, "b": b} for a, b in pairs)))
    for pair, folder in zip(pairs, found, strict=True):
        assert folder.count("/") == (delimiter == "/") and folder.isprintable()
        shown = folder.removeprefix("a=").split(f"{delimiter}b=")
        assert tuple(None if text == "null" else unquote(text) for text in shown) == pair


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("'year'=YYYY/'month'=MM/'day'=dd/", "year=2021/month=01/day=02"),
        ("xxxx-'W'ww-e D yy C G", "2020-W53-6 2 21 20 AD"),
        ("MMM MMMM EEE EEEE a", "Jan January Sat Saturday AM"),
        ("H k K h m s S SSSS", "0 24 0 12 4 5 6 6780"),
        ("Z ZZ ZZZ 'o''clock'", "+0545 +05:45 Asia/Kathmandu o'clock"),
    ],
)
def test_joda_patterns(pattern, expected):
    keys = time_based(pattern, zone="Asia/Kathmandu")
    assert folders("time-based", keys, at("2021-01-02T00:04:05.678+05:45")) == [expected]


def test_periods_follow_the_wall_clock_through_its_changes():
    def shown(zone, hours, *times):
        return folders("TimeBased", time_based("dd HH:mm", hours * 3_600_000, zone), at(*times))

    twice = ("2020-11-01T01:30-07:00", "2020-11-01T01:30-08:00")
    assert shown("America/Los_Angeles", 1, *twice) == ["01 01:00"] * 2
    assert shown("Europe/Berlin", 2, "2020-03-29T03:30+02:00") == ["29 03:00"]
    assert shown("America/Sao_Paulo", 24, "2018-11-04T12:00-02:00") == ["04 01:00"]
    around = ("2010-03-14T03:30:59Z", "2010-03-14T03:31:00Z")
    assert shown("America/St_Johns", 1, *around) == ["14 00:00", "14 02:00"]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/New_York"])
def test_hourly_folders_show_the_local_hour(zone):
    millis = np.random.default_rng(1).integers(0, 4 * 10**12, 500).tolist()
    keys = {"timezone": zone, "timestamp.extractor": "Record", "directory.delim": "x"}
    times = (datetime.fromtimestamp(each // 1000, ZoneInfo(zone)) for each in millis)
    expected = [f"{time:year=%Yxmonth=%mxday=%dxhour=%H}" for time in times]
    assert folders("HourlyPartitioner", keys, batch(range(500), millis)) == expected


def test_the_wall_clock_comes_from_the_cut():
    clock, records = datetime(2019, 12, 31, 23, 30, tzinfo=UTC), batch([0])
    partitioner, settings = bound("daily", {"timezone": "Europe/Berlin"})
    assert partitioner.of_clock(settings, clock) == FIRST_DAY
    assert partitioner.times(settings, records) is None
    java = "io.confluent.connect.storage.partitioner.TimeBasedPartitioner$RecordTimestampExtractor"
    partitioner, settings = bound("daily", {"timestamp.extractor": java})
    assert partitioner.of_clock(settings, clock) is None
    assert partitioner.times(settings, records).tolist() == [NEW_YEAR_MS]


def test_times_in_fields():
    partitioner, settings = bound("daily", BY_FIELD)
    texts = ["2020-01-01T01:00:00+01:00", "2020-01-01T00:00", "2020-01-01"]
    numbers = [NEW_YEAR_MS, NEW_YEAR_MS + 0.5]
    for records in (
        of_json(*({"at": value} for value in [*texts, *numbers]), None),
        of_structs({"at": Schema("string")}, *({"at": text} for text in texts), None),
        of_structs({"at": Schema("int64", name=TIMESTAMP)}, {"at": NEW_YEAR_MS}),
        of_structs({"at": Schema("int64", name="timestamp-micros")}, {"at": NEW_YEAR_MS * 1000}),
    ):
        assert set(partitioner.times(settings, records)) == {NEW_YEAR_MS}
    assert folders("daily", BY_FIELD, of_json({"at": -1})) == ["year=1969/month=12/day=31"]


@pytest.mark.parametrize("bad", [None, "soon", "", "2020-13-01", True, [], 10**400, -(10**18)])
def test_a_record_with_no_usable_time_is_rejected_alone(bad):
    with pytest.raises(Rejected, match="field at") as rejected:
        folders("daily", BY_FIELD, of_json({"at": 0}, {"at": bad}))
    assert rejected.value.rows == [1]


def test_a_record_with_no_timestamp_is_rejected():
    with pytest.raises(Rejected, match="no timestamp"):
        folders("daily", {"timestamp.extractor": "Record"}, batch([0], [-1]))


@pytest.mark.parametrize(
    ("name", "keys", "problem"),
    [
        ("field", {"partition.field.name": ""}, "partition.field.name: is required"),
        ("field", {"partition.field.name": "a..b"}, "is not a field"),
        ("time-based", {"path.format": "YYYY"}, "partition.duration.ms: is required"),
        ("time-based", time_based("hour=HH"), "quote literal letters"),
        ("time-based", time_based("../YYYY"), "only dots"),
        ("time-based", time_based("HH z"), "write Z"),
        ("time-based", time_based("MMM") | {"locale": "de"}, "only be English"),
        ("hourly", {"timezone": "Mars"}, "neither a zone"),
        ("hourly", {"timestamp.extractor": "com.acme.Own"}, "Wallclock"),
        ("hourly", {"directory.delim": "/../"}, "should be a slash"),
    ],
)
def test_wrong_settings(name, keys, problem):
    with pytest.raises(InvalidConfig, match=problem):
        bound(name, keys)


def test_under_aivens_keys_the_value_is_opened_only_if_it_is_needed():
    def columns(extractor):
        keys = {"partitioner.class": "hourly", "partitioner.timestamp.extractor": extractor}
        return set(s3_settings(keys | {"format.output.fields": "key"}).columns())

    assert (columns("Record"), columns("RecordField")) == ({"key"}, {"key", "value"})


def test_long_values_are_shortened_and_stay_apart():
    records = of_json({"a": "x" * 500}, {"a": "x" * 501})
    assert [*map(len, set(folders("field", {"partition.field.name": "a"}, records)))] == [162] * 2


async def test_a_sink_escapes_a_value_once(monkeypatch):
    world = make_world(monkeypatch)
    world.kafka.append(ORIGIN, [b'{"a":"../x%"}', b'{"a":"null"}', None, b'{"a":""}'])
    keys = {"partitioner.class": "field", "partitioner.partition.field.name": "a"}
    await world.drain(s3_config(keys))
    found = {name.rpartition("/")[0] for name in world.objects}
    assert found == {"a=..%2Fx%25", "a=%6Eull", "a=null", "a="}


@pytest.mark.parametrize(("name", "idle"), [("default", 4), ("field", 3), ("time-based", 1)])
def test_keys_of_other_partitioners_are_reported(name, idle):
    keys = {"partition.field.name": "a", "path.format": "HH", "partition.duration.ms": "1"}
    partitioner = plugins.load("partitioner", name, "partitioner.class")
    _, notes = partitioner.settings.parse(keys | {"locale": "en"})
    assert [*notes.values()] == ["it is for another partitioner"] * idle
