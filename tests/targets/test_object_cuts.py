"""Which file each record goes to, and what the file is called."""

import itertools
import json
import random
from datetime import datetime

import pytest

from tailrace.core.errors import Fatal, InvalidConfig, Rejected
from tailrace.core.positions import Pending, TopicPartition
from tailrace.targets.objects.cut import MAX_FILES, Cut
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.names import File, Label
from tests.support.archive import HOUR_MS, NEW_YEAR_MS, ORIGIN, batch, s3_settings

CLOCK = datetime.fromisoformat("2024-03-01T01:30:00+02:00")
PLAIN = "{{topic}}-{{partition}}-{{start_offset}}"
HOURLY = {
    "file.name.template": "{{timestamp:unit=HH}}/" + PLAIN,
    "file.name.timestamp.source": "EVENT",
}


def new_cut(keys):
    return Cut(s3_settings(keys).naming(), ORIGIN, CLOCK)


def take(cut, records):
    return cut.take(records, Labels.of(cut.naming, records))


def files(cut, *batches):
    found = {}
    for records in batches:
        taken, numbers = take(cut, records)
        for offset, number in zip(taken.offsets.tolist(), numbers.tolist(), strict=True):
            found.setdefault(cut.name(number), []).append(offset)
    return found


def at_hours(*hours, start=10):
    return batch(range(start, start + len(hours)), [NEW_YEAR_MS + h * HOUR_MS for h in hours])


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "t-3-42"),
        ({"file.compression.type": "none"}, "t-3-42"),
        ({"file.compression.type": "GZIP"}, "t-3-42.gz"),
        ({"file.compression.type": "snappy"}, "t-3-42.snappy"),
        ({"output_compression": "zstd"}, "t-3-42.zst"),
        ({"file.compression.type": "gzip", "file.name.template": PLAIN}, "t-3-42"),
        (
            {
                "file.name.template": "{{ topic }}/{{partition:padding=true}}"
                "{{start_offset:padding=true}}-{{start_offset:padding=false}}"
            },
            "t/000000000300000000000000000042-42",
        ),
        ({"aws.s3.prefix": "p/"}, "p/t-3-00000000000000000042.gz"),
        (
            {
                "aws_s3_prefix": "{{utc_date}}/{{local_date}}/{{partition:padding=true}}/",
                "file.compression.type": "none",
            },
            "2024-02-29/2024-03-01/3/t-3-00000000000000000042",
        ),
        (
            {
                "aws.s3.prefix": "{{timestamp:unit=YYYY}}/{{timestamp:unit=HH}}/",
                "timestamp.source": "event",
                "timestamp.timezone": "-01:00",
            },
            "2019/23/t-3-00000000000000000042.gz",
        ),
    ],
)
def test_names(keys, name):
    assert files(new_cut(keys), batch([42])) == {name: [42]}


@pytest.mark.parametrize(
    ("source", "zone", "timestamp", "shown"),
    [
        ("wallclock", "UTC", 0, "2024022923"),
        ("wallclock", "Asia/Kathmandu", 0, "2024030105"),
        ("event", "Z", NEW_YEAR_MS - 1, "2019123123"),
        ("event", "America/New_York", NEW_YEAR_MS, "2019123119"),
        ("event", "+05:30", NEW_YEAR_MS + HOUR_MS // 2, "2020010106"),
        ("event", "GMT-0030", NEW_YEAR_MS, "2019123123"),
        ("event", "UTC+2", NEW_YEAR_MS, "2020010102"),
        ("event", "UTC", 2**63 - 1, "+292278994081707"),
    ],
)
def test_time_in_names(source, zone, timestamp, shown):
    units = "".join(f"{{{{timestamp:unit={unit}}}}}" for unit in ("yyyy", "MM", "dd", "HH"))
    keys = {
        "file.name.template": f"{units}/{PLAIN}",
        "file.name.timestamp.source": source,
        "file.name.timestamp.timezone": zone,
    }
    assert list(files(new_cut(keys), batch([0], [timestamp]))) == [f"{shown}/t-3-0"]


def test_a_limit_counts_records_across_batches_and_gaps():
    cut = new_cut({"file.max.records": "3"})
    assert files(cut, batch([0]), batch([2]), batch([3, 8, 9, 10]), batch([20, 21])) == {
        "t-3-0": [0, 2, 3],
        "t-3-8": [8, 9, 10],
        "t-3-20": [20, 21],
    }


def test_interleaved_buckets_get_one_file_each_and_share_a_start_offset():
    assert files(new_cut(HOURLY), at_hours(1, 0, 1), at_hours(0, 2, 25, start=13)) == {
        "01/t-3-10": [10, 12, 15],
        "00/t-3-10": [11, 13],
        "02/t-3-10": [14],
    }


def test_with_a_limit_each_change_of_bucket_starts_a_file():
    assert files(new_cut(HOURLY | {"file.max.records": "2"}), at_hours(0, 1, 1, 1, 0)) == {
        "00/t-3-10": [10],
        "01/t-3-11": [11, 12],
        "01/t-3-13": [13],
        "00/t-3-14": [14],
    }


def test_with_a_prefix_the_template_still_groups():
    assert files(new_cut(HOURLY | {"aws.s3.prefix": "p"}), at_hours(0, 1, 0)) == {
        f"pt-3-{10:020}.gz": [10, 12],
        f"pt-3-{11:020}.gz": [11],
    }


def test_event_time_rejects_a_record_with_no_timestamp():
    records = batch([0, 1], [5, -1])
    Labels.of(s3_settings().naming(), records)
    with pytest.raises(Rejected, match="no timestamp") as raised:
        Labels.of(s3_settings(HOURLY).naming(), records)
    assert raised.value.rows == [1]


def test_a_cut_ends_at_a_file_boundary_when_it_has_many_files():
    cut = new_cut({"file.max.records": "2"})
    _, numbers = take(cut, batch(range(2 * MAX_FILES + 9)))
    assert numbers.tolist() == [offset // 2 for offset in range(2 * MAX_FILES)]
    assert cut.is_complete and cut.reached == 2 * MAX_FILES


def test_a_limit_on_bytes_keeps_one_file_open_for_each_bucket():
    hours, sizes = (0, 1, 0, 0, 1, 1, 1), (10, 10, 10, 1, 500, 0, 0)
    times = [NEW_YEAR_MS + hour * HOUR_MS for hour in hours]
    records = batch(range(10, 17), times, values=[b"x" * size for size in sizes])
    cut = new_cut(HOURLY | {"file.max.bytes": "60"})
    assert files(cut, records.between(0, 13), records.between(13, 17)) == {
        "00/t-3-10": [10, 12],
        "01/t-3-10": [11],
        "00/t-3-13": [13],
        "01/t-3-14": [14],
        "01/t-3-15": [15, 16],
    }


@pytest.mark.parametrize("limit", ["0", "3"])
@pytest.mark.parametrize(
    "keys", [{}, HOURLY, {"aws.s3.prefix": "{{timestamp:unit=HH}}/", "timestamp.source": "event"}]
)
def test_an_inherited_cut_keeps_each_surviving_record_under_its_name(keys, limit):
    rng = random.Random(1)
    naming = s3_settings(keys | {"file.max.records": limit}).naming()
    records = at_hours(*(rng.randrange(3) for _ in range(60)))
    first = Cut(naming, ORIGIN, CLOCK)
    before = files(first, records.between(0, 30), records.between(30, 50))
    pending = first.announcement()

    compacted = records.take(sorted(rng.sample(range(3, 60), 30)))
    second = Cut.inherit(
        naming, ORIGIN, Pending(pending.end, json.loads(json.dumps(pending.detail)))
    )
    after = files(second, compacted.between(0, 22), compacted.between(22, 70))

    survivors = {name: [o for o in kept if o in compacted.offsets] for name, kept in before.items()}
    assert after == {name: kept for name, kept in survivors.items() if kept}
    assert second.is_complete and second.reached == 50 and second.id == first.id


def test_a_record_that_an_announced_cut_has_no_file_for_is_not_dropped():
    first = new_cut(HOURLY)
    take(first, at_hours(0, 0))
    second = Cut.inherit(s3_settings(HOURLY).naming(), ORIGIN, first.announcement())
    with pytest.raises(Rejected, match="no file") as raised:
        take(second, at_hours(0, 1))
    assert (raised.value.rows, second.reached) == ([1], 0)


def test_an_inherited_cut_that_retention_has_overtaken_takes_nothing():
    first = new_cut({})
    take(first, batch([0, 1]))
    second = Cut.inherit(s3_settings().naming(), ORIGIN, first.announcement())
    assert files(second, batch([8, 9])) == {}
    assert second.is_complete and second.reached == 8


def test_an_announcement_from_a_later_release_is_refused():
    with pytest.raises(Fatal, match="format version 3"):
        Cut.inherit(s3_settings().naming(), ORIGIN, Pending(5, {"format": 3}))


def test_no_accepted_template_gives_two_files_one_name():
    topics, numbers = ["1", "11", "t", "t1", "1t", "t-1", "1-t", "t-1-1"], [1, 11, 111]
    accepted = 0
    for variables in itertools.permutations(["topic", "partition", "start_offset"]):
        for separators in itertools.product(["", "1", "-", "{{timestamp:unit=HH}}"], repeat=2):
            pairs = zip(variables, (*separators, ""), strict=True)
            template = "".join(f"{{{{{variable}}}}}{after}" for variable, after in pairs)
            keys = {"file.name.template": template, "topics": ",".join(topics)}
            try:
                naming = s3_settings(keys).naming()
            except InvalidConfig:
                continue
            accepted += 1
            names = [
                naming.name(
                    TopicPartition(topic, partition), CLOCK, File(start, 0), start, Label(topic)
                )
                for topic, partition, start in itertools.product(topics, numbers, numbers)
            ]
            assert len(set(names)) == len(names), template
    assert accepted == 6
