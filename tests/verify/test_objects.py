"""Verifying object sinks, on real Kafka, MinIO and the GCS emulator."""

import asyncio
import gzip
import json
from functools import partial

import pytest

from tailrace.agents.verify.objects import sheets
from tailrace.service.letters import letter_box
from tailrace.targets.objects import remote
from tests.delivery.jobs import s3_keys
from tests.support import kafka as client
from tests.support import s3
from tests.support.archive import NEW_YEAR_MS
from tests.support.gcs import gcs_config
from tests.support.topics import set_configs
from tests.support.verify import problems
from tests.support.verify_objects import (
    Archive,
    event,
    spoil_avro,
    spoil_backup,
    spoil_parquet,
    spoil_text,
)
from tests.support.waiting import eventually

COUNT = 24
ALL = "key,value,offset,timestamp,headers"
PLACE = "{{topic}}-{{partition}}-{{start_offset}}"
HOUR = "{{timestamp:unit=yyyy}}{{timestamp:unit=HH}}/"
PLAIN = {"value.converter": "json", "value.converter.schemas.enable": "false"}
SCHEMA = {
    "type": "struct",
    "fields": [{"field": "n", "type": "int32"}, {"field": "x", "type": "double", "optional": True}],
}


def aiven(kind, codec="none", fields="value", **keys):
    shape = {"format.output.type": kind, "file.compression.type": codec}
    return shape | {"format.output.fields": fields} | keys


def confluent(kind, **keys):
    return {"connector.class": "confluent-s3", "format.class": kind, "flush.size": "1000"} | keys


def typed(number):
    payload = {"n": number, "x": number / 2 if number % 2 else None}
    return event(number, value=json.dumps({"schema": SCHEMA, "payload": payload}).encode())


TYPED = {"value.converter": "json", "value.converter.schemas.enable": "true"}
RAW = {"format.output.fields.value.encoding": "none"}
ARRAY = {"separator": b",\n", "opener": b"[\n", "closer": b"\n]"}
#: The keys, how to spoil a file, and what the records are.
FORMATS = {
    "csv": (aiven("csv", "snappy", ALL), partial(spoil_text, codec="snappy"), event),
    "csv-raw": (aiven("csv", **RAW), partial(spoil_text, codec="none"), event),
    "json": (aiven("json", "zstd"), partial(spoil_text, codec="zstd", **ARRAY), event),
    "jsonl": (aiven("jsonl", "gzip", ALL), partial(spoil_text, codec="gzip"), event),
    "parquet": (aiven("parquet", "zstd", ALL), spoil_parquet, event),
    "avro": (aiven("avro", "gzip", ALL, **TYPED), partial(spoil_avro, codec="gzip"), typed),
    "backup": ({"format.output.type": "backup"}, spoil_backup, event),
    "confluent-json": (confluent("json"), partial(spoil_text, codec="none", closer=b"\n"), event),
    "confluent-bytes": (
        confluent(
            "bytearray", **{"s3.compression.type": "gzip", "format.bytearray.separator": "#"}
        ),
        partial(spoil_text, codec="gzip", separator=b"#", closer=b"#"),
        event,
    ),
    "confluent-avro": (confluent("avro", **{"avro.codec": "deflate"}), spoil_avro, event),
    "confluent-parquet": (confluent("parquet", **TYPED), spoil_parquet, typed),
}
BY_EVENT = {"file.name.timestamp.source": "event"}
ROUTER = {
    "transforms": "r",
    "transforms.r.type": "org.apache.kafka.connect.transforms.TimestampRouter",
    "transforms.r.timestamp.format": "yyyyMMddHH",
}
NAMINGS = {
    "wall-clock": aiven("jsonl", **{"file.name.template": HOUR + PLACE, "file.max.records": "5"}),
    "event-time": aiven("csv", **BY_EVENT, **{"file.name.template": HOUR + PLACE}),
    "by-key": aiven("avro", **{"file.name.template": "{{key}}/" + PLACE, "file.max.records": "3"}),
    "prefix": aiven(
        "jsonl",
        fields="key,value",
        **{"aws.s3.prefix": "{{utc_date}}/", "file.name.template": "{{key}}/" + PLACE},
    ),
    "schemas": aiven("parquet", **TYPED, **{"file.max.records": "4"}),
    "routed": aiven("jsonl", **ROUTER),
    "by-field": confluent(
        "json",
        **{"partitioner.class": "field", "partition.field.name": "land", "flush.size": "7"},
        **{"behavior.on.null.values": "ignore"},
    ),
    "side-files": confluent(
        "json",
        **{"partitioner.class": "hourly", "behavior.on.null.values": "write"},
        **{"store.kafka.keys": "true", "store.kafka.headers": "true"},
    ),
}


@pytest.fixture
def archive(request, kafka, unique):
    """Makes a topic of some records, and the config of a sink with a bucket of its own."""

    def make(keys, records, store="s3", topic_config=None):
        name = unique("archive")
        server = request.getfixturevalue("gcs" if store == "gcs" else "minio")
        server.create_bucket(name)
        if store == "gcs":
            config = gcs_config(server.endpoint, name, {"file.name.prefix": "top/"})
        elif "format.class" in keys:
            config = {k: v for k, v in s3_keys(server, name).items() if not k.startswith("aws.s3")}
            config |= {"s3.bucket.name": name, "s3.region": server.region}
            config |= {"store.url": server.endpoint}
        else:
            config = s3_keys(server, name)
        client.create_topic(kafka.bootstrap, name, config=topic_config)
        client.produce(kafka.bootstrap, name, records, config={"linger.ms": 1000})
        return Archive(kafka.bootstrap, config | {"name": name, "topics": name} | keys)

    return make


def assert_ok(report, matched):
    assert (report["findings"], report["unchecked"]) == ([], [])
    assert (report["verdict"], report["totals"]["matched"]) == ("ok", matched)


@pytest.mark.parametrize(
    ("name", "store"),
    [
        *((name, "s3") for name in FORMATS),
        ("jsonl", "gcs"),
        *(
            pytest.param(name, "gcs", marks=pytest.mark.slow)
            for name in FORMATS
            if name != "jsonl" and "confluent" not in name
        ),
    ],
)
async def test_each_fault_is_found_in_each_format(archive, monkeypatch, name, store):
    keys, spoil, record = FORMATS[name]
    sink = archive(keys, map(record, range(COUNT)), store).copy()
    assert_ok(await sink.verify(), COUNT)

    # From here on it counts as a large object, which is read in ranges.
    monkeypatch.setattr(sheets, "READ_BYTES", 0)
    monkeypatch.setattr(remote, "READ_BYTES", 512)
    ((path, body),) = (await sink.objects()).items()
    await sink.put(path, spoil(body))
    report = await sink.verify()
    found = {kind: (first, last) for kind, _, first, last in problems(report)}
    assert found.pop("reordered") in [(11, 11), (12, 12), (11, 12)]
    assert found == {"missing": (3, 3), "doubled": (7, 7), "changed": (16, 16)}
    assert all(finding["where"].endswith(path) for finding in report["findings"])

    await sink.put(path, body[: len(body) * 2 // 3])
    report = await sink.verify()
    assert report["verdict"] == "problems"
    assert report["totals"]["matched"] < COUNT


@pytest.mark.parametrize("name", NAMINGS)
async def test_interleaved_files_with_tombstones_and_a_lost_one(archive, minio, name):
    record = typed if name == "schemas" else event
    records = [record(n) | ({"value": None} if n % 5 == 4 else {}) for n in range(COUNT)]
    sink = archive(NAMINGS[name], records).copy()
    report = await sink.verify()
    ignored = COUNT // 5 if name == "by-field" else 0
    assert_ok(report, COUNT - ignored)
    assert report["accounted"] == ({"filtered": ignored} if ignored else {})
    late = await sink.verify(since=NEW_YEAR_MS + 3 * 3_600_000 + 10)
    assert (late["verdict"], late["partitions"][0]["start"]) == ("ok", 11)

    objects = await sink.objects()
    assert len(objects) > 2
    s3.s3_client(minio).delete_object(Bucket=sink.config["name"], Key=sorted(objects)[1])
    report = await sink.verify()
    assert {kind for kind, *_ in problems(report)} == {"missing"}


async def test_a_file_under_another_keys_name_is_wrong(archive):
    keys = aiven("jsonl", **{"file.name.template": "{{key}}/" + PLACE})
    sink = archive(keys, [event(0), event(1)]).copy()
    (first, one), (second, other) = (await sink.objects()).items()
    await sink.put(first, other)
    await sink.put(second, one)
    assert problems(await sink.verify()) == [("changed", 0, 0, 0), ("changed", 0, 1, 1)]


async def test_overlapping_foreign_and_damaged_objects(archive):
    sink = archive(aiven("jsonl", "gzip", **{"file.max.records": "8"}), map(event, range(COUNT)))
    objects, topic = await sink.copy().objects(), sink.config["topics"]
    await sink.put(f"{topic}-notes.txt", b"not an archive")
    report = await sink.verify()
    assert_ok(report, COUNT)
    assert report["notes"] == ["not read, as their names are not this connector's: 1 objects"]

    lines = gzip.decompress(objects[f"{topic}-0-8.gz"]).split(b"\n")
    await sink.put(f"{topic}-0-10.gz", gzip.compress(b"\n".join(lines[2:5])))
    await sink.put(f"{topic}-0-99.gz", objects[f"{topic}-0-0.gz"])
    await sink.put(f"{topic}-0-16.gz", objects[f"{topic}-0-16.gz"][:-8] + bytes(8))
    report = await sink.verify()
    assert ("doubled", 0, 10, 12) in problems(report)
    strays = [f for f in report["findings"] if f["first"] is None]
    assert [(f["problem"], f["count"], f["where"].partition("-0-")[2]) for f in strays] == [
        ("changed", 1, "16.gz cannot be read to its end"),
        ("unexpected", 8, "99.gz"),
    ]


async def test_json_as_java_writes_it_is_equal_unless_tailrace_wrote_it(archive):
    value = '{"b":1.50,"a":["\\u00e9/🙂",1e2,0.1234567890123456789]}'.encode()
    sink = archive(aiven("jsonl", **PLAIN), [value]).copy()
    (path,) = await sink.objects()
    javas = '{"value":{"a":["é\\/\\uD83D\\uDE42",100.0,0.12345678901234568],"b":1.5}}'.encode()
    await sink.put(path, javas, is_ours=False)
    assert_ok(await sink.verify(), 1)
    await sink.put(path, javas)
    assert problems(await sink.verify()) == [("changed", 0, 0, 0)]
    await sink.put(path, javas.replace(b"1.5", b"1.6"), is_ours=False)
    assert problems(await sink.verify()) == [("changed", 0, 0, 0)]


async def test_filters_dead_letters_transactions_and_retention_raise_no_alarm(archive, kafka):
    drop = "org.apache.kafka.connect.transforms."
    keys = aiven("jsonl", **PLAIN) | {
        "errors.tolerance": "all",
        "transforms": "drop",
        "transforms.drop.type": drop + "Filter",
        "transforms.drop.predicate": "null",
        "predicates": "null",
        "predicates.null.type": drop + "predicates.RecordIsTombstone",
    }
    sink = archive(keys, [b"1", b"1", b"{bad", None, b"1", b"2"])
    topic = sink.config["topics"]
    sink.config["errors.deadletterqueue.topic.name"] = f"{topic}-letters"
    sink.config["errors.deadletterqueue.topic.replication.factor"] = "1"
    client.produce(kafka.bootstrap, topic, [b"3"], transaction="abort")
    eventually(lambda: len(client.read_to_end(kafka.bootstrap, topic)) == 6)
    client.produce(kafka.bootstrap, topic, [b"4"])
    report = await sink.copy().verify()
    assert_ok(report, 5)
    assert report["accounted"] == {"dead_letter": 1, "filtered": 1}
    client.delete_records(kafka.bootstrap, topic, 0, 4)
    assert_ok(await sink.verify(), 3)


async def test_a_replayed_letter_must_be_in_the_replays_file(archive, minio):
    sink = archive(aiven("csv", **PLAIN, **{"errors.tolerance": "all"}), [b"1", b"{bad", b"2"])
    bucket = sink.config["name"]
    sink.config["errors.deadletterqueue.topic.name"] = f"{bucket}-letters"
    async with letter_box(sink.copy().running().plan) as box:
        sink.config |= {"value.converter": "string", "tailrace.replay": str(await box.goal())}
    with sink.running():
        (name,) = eventually(lambda: s3.list_keys(minio, bucket, f"{bucket}-replay-") or False)
    assert_ok(await sink.verify(), 3)
    s3.s3_client(minio).delete_object(Bucket=bucket, Key=name)
    assert problems(await sink.verify()) == [("missing", 0, 1, 1)]


async def test_raw_values_that_hold_line_ends(archive):
    sink = archive(aiven("csv", **RAW), [b"a\nb", None, b"\n", b"c\nd\ne", b"f"]).copy()
    assert_ok(await sink.verify(), 5)
    ((path, body),) = (await sink.objects()).items()
    await sink.put(path, body.replace(b"d", b"D"))
    assert problems(await sink.verify()) == [("changed", 0, 3, 3)]


async def test_the_last_record_of_each_key(archive, minio):
    sink = archive(aiven("jsonl", **{"file.name.template": "{{key}}"}), map(event, range(3))).copy()
    stale = await sink.objects()
    client.produce(sink.bootstrap, sink.config["topics"], map(event, range(3, 9)))
    await sink.copy().put("readme", b"someone else's")
    report = await sink.verify()
    assert_ok(report, 3)
    assert report["accounted"] == {"superseded": 6}

    await sink.put("k%2F0", stale["k%2F0"])
    await sink.put("k%2F1", b"{}")
    s3.s3_client(minio).delete_object(Bucket=sink.config["name"], Key="k%2F2")
    expected = [("reordered", 0, 6, 6), ("changed", 0, 7, 7), ("missing", 0, 8, 8)]
    assert problems(await sink.verify()) == expected


async def test_a_time_range_reads_only_its_files_and_a_role_may_lack_the_right(archive, minio):
    records = [event(n, timestamp=NEW_YEAR_MS + n) for n in range(COUNT)]
    sink = archive(aiven("jsonl", **{"file.max.records": "4"}), records).copy()
    read = []
    async with s3.proxied(minio) as proxy:
        keys = {"aws.s3.endpoint": proxy.endpoint}
        proxy.answer = lambda request: read.append(request.path.rpartition("-0-")[2])
        assert_ok(await sink.verify(keys, since=NEW_YEAR_MS + 9, until=NEW_YEAR_MS + 14), 5)
        assert sorted(name for name in read if name.isdigit()) == ["12", "8"]

        for right, is_listing in ("s3:GetObject", False), ("s3:ListBucket", True):
            proxy.answer = lambda request, is_listing=is_listing: (
                (403, "AccessDenied") if ("list-type" in request.query) == is_listing else None
            )
            report = await sink.verify(keys)
            assert (report["verdict"], report["findings"]) == ("incomplete", [])
            assert report["totals"]["matched"] == 0
            assert any(right in gap["why"] for gap in report["unchecked"])


async def test_files_that_do_not_show_where_records_end_are_not_passed(archive):
    sink = archive(confluent("bytearray", **{"format.bytearray.separator": ""}), [b"a"]).copy()
    report = await sink.verify()
    assert report["verdict"] == "incomplete"
    assert "where their records end" in report["unchecked"][0]["why"]


@pytest.mark.parametrize("template", [PLACE, "{{key}}"])
async def test_a_running_connector_raises_no_alarm(archive, template):
    sink = archive(aiven("jsonl", **{"file.name.template": template}), [event(0)]).copy()
    writer, topic = client.producer(sink.bootstrap), sink.config["topics"]

    async def flow():
        for number in range(1, 1 << 30):
            writer.produce(topic, **event(number))
            await asyncio.sleep(0.002)

    flowing, counts = asyncio.create_task(flow()), set()
    try:
        with sink.running():
            while len(counts) < 4:
                report = await sink.verify()
                assert (report["verdict"], report["findings"]) == ("ok", [])
                counts.add(report["totals"]["records"])
    finally:
        flowing.cancel()


@pytest.mark.slow
async def test_a_topic_that_was_compacted_after_it_was_archived(archive, kafka):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    config |= {"min.compaction.lag.ms": str(1 << 50)}
    records = [{"key": f"k{n * n % 17}", "value": b"%d" % (n % 3)} for n in range(60)]
    sink = archive(aiven("csv", **{"file.max.records": "25"}), records, topic_config=config).copy()
    topic = sink.config["topics"]
    set_configs(kafka.bootstrap, topic, {"min.compaction.lag.ms": "0"})

    def is_compacted():
        client.produce(kafka.bootstrap, topic, [{"key": "last", "value": b"0"}])
        return client.read_to_end(kafka.bootstrap, topic)[0].offset() > 0

    eventually(is_compacted)
    report = await sink.copy().verify()
    assert (report["verdict"], report["findings"]) == ("ok", [])
    assert report["other_rows"]["compacted"] >= 51
