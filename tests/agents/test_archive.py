"""The archive agent against MinIO."""

import json
import random
import socket
from contextlib import suppress

import pytest

from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.objects import patience
from tailrace.targets.s3 import store as s3
from tailrace.testing import FakeKafka
from tests.support.archive import DECODERS, s3_config
from tests.support.archive_world import World
from tests.support.s3 import list_keys, proxied, read_objects, s3_client

TP = TopicPartition("t", 0)
RAW = {
    "format.output.fields": "value",
    "format.output.fields.value.encoding": "none",
    "file.compression.type": "none",
}
SMALL = [b"one", b"two"]
LARGE = [random.Random(n).randbytes(1 << 19) for n in range(11)]
either_size = pytest.mark.parametrize("values", [SMALL, LARGE], ids=["one put", "multipart"])


@pytest.fixture
def config(minio, bucket):
    return s3_config(
        {
            "aws.s3.bucket.name": bucket,
            "aws.s3.endpoint": minio.endpoint,
            "aws.access.key.id": minio.access_key,
            "aws.secret.access.key": minio.secret_key,
            "aws.s3.backoff.max.retries": "1",
        }
    )


@pytest.fixture
async def proxy(minio, config):
    async with proxied(minio) as proxy:
        config["aws.s3.endpoint"] = proxy.endpoint
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0)


@pytest.fixture
def objects(minio, bucket):
    return lambda: read_objects(minio, bucket)


def holding(values):
    kafka = FakeKafka()
    kafka.append(TP, values)
    return kafka


async def archive(kafka, config):
    async with kafka.task(config) as task:
        await task.consume()
        await task.put(Drain())


async def crash_before_commit(kafka, config):
    def crash(step):
        if step == "before commit":
            raise Transient(step)

    kafka.on_step = crash
    with pytest.raises(Transient, match="before commit"):
        await archive(kafka, config)
    kafka.on_step = lambda step: None


async def test_by_default_values_are_base64_in_gzip_under_a_plain_name(config, objects, caplog):
    kafka = holding(SMALL)
    for _ in range(2):
        await archive(kafka, config | {"name": "warned-once"})
    assert {name: DECODERS["gzip"](body) for name, body in objects().items()} == {
        "t-0-0": b"b25l\ndHdv"
    }
    assert caplog.text.count("names do not end in .gz") == 1


@pytest.mark.parametrize(
    ("codec", "suffix"), [("none", ""), ("gzip", ".gz"), ("snappy", ".snappy"), ("zstd", ".zst")]
)
async def test_jsonl_files_are_split_by_count(config, objects, caplog, codec, suffix):
    kafka = holding([b'{"n": %d}' % n for n in range(5)])
    keys = {"format.output.type": "jsonl", "file.compression.type": codec, "file.max.records": "3"}
    await archive(kafka, config | keys)
    assert {
        name: [json.loads(line)["value"]["n"] for line in DECODERS[codec](body).split(b"\n")]
        for name, body in objects().items()
    } == {f"t-0-0{suffix}": [0, 1, 2], f"t-0-3{suffix}": [3, 4]}
    assert kafka.positions[TP].offset == 5
    assert "names do not end" not in caplog.text


@pytest.mark.parametrize(
    ("keys", "seconds"), [({}, 60), ({"tailrace.flush.interval.ms": "5000"}, 5)]
)
async def test_a_quiet_topic_is_published_at_the_interval(config, objects, keys, seconds):
    async with holding(SMALL).task(config | RAW | keys) as task:
        await task.consume()
        await task.tick(seconds - 1)
        assert not objects()
        await task.tick(1)
        assert objects() == {"t-0-0": b"one\ntwo"}


async def test_odd_characters_in_a_name_stay_as_they_are(config, objects):
    await archive(holding([None]), config | RAW | {"aws.s3.prefix": "a b/é+%2F?x=#{y}/"})
    assert objects() == {f"a b/é+%2F?x=#{{y}}/t-0-{0:020}": b""}


@either_size
async def test_a_replay_recognises_its_own_object(config, objects, open_uploads, caplog, values):
    kafka = holding(values)
    await crash_before_commit(kafka, config | RAW)
    kafka.remove(TP, [0])
    kafka.append(TP, [b"later"])
    await archive(kafka, config | RAW)
    assert objects() == {"t-0-0": b"\n".join(values), f"t-0-{len(values)}": b"later"}
    assert not open_uploads() and "Overwriting" not in caplog.text


@either_size
async def test_an_object_from_elsewhere_is_not_replaced(config, objects, open_uploads, values):
    await archive(holding([b"from an earlier topic"]), config | RAW)
    kafka = holding(values)
    with pytest.raises(Fatal, match=r"s3://bucket-\w+/t-0-0 already exists.*Move it away"):
        await archive(kafka, config | RAW)
    assert objects() == {"t-0-0": b"from an earlier topic"}
    assert kafka.positions[TP].offset == 0 and not open_uploads()


async def test_a_conflict_is_recognised_before_a_large_body_is_read(config, objects):
    kafka = holding(LARGE[:9])
    await crash_before_commit(kafka, config | RAW)
    await archive(kafka, config | RAW)
    assert kafka.positions[TP].offset == 9


@either_size
async def test_a_role_that_may_only_write_can_start_and_replay(
    config, proxy, objects, caplog, values
):
    proxy.answer = lambda request: request.method in ("GET", "HEAD") and (403, "AccessDenied")
    kafka = holding(values)
    await crash_before_commit(kafka, config | RAW)
    await archive(kafka, config | RAW)
    assert objects() == {"t-0-0": b"\n".join(values)}
    assert kafka.positions[TP].offset == len(values) and "Overwriting" in caplog.text


@pytest.mark.parametrize("is_rewound", [False, True], ids=["new connector", "rewound, then killed"])
async def test_a_role_that_may_only_write_replaces_no_older_object(
    config, proxy, objects, is_rewound
):
    proxy.answer = lambda request: request.method in ("GET", "HEAD") and (403, "AccessDenied")
    await archive(holding([b"kept nowhere else"]), config | RAW)
    kafka = holding(SMALL)
    if is_rewound:
        kafka.positions[TP] = Position(1).rewound_to(0)
        world = World()
        world.kafka = kafka
        await world.crash_after_announcing(config | RAW)
    for _ in ("first try", "restart"):
        with pytest.raises(Fatal, match="t-0-0 already exists, and we may not read"):
            await archive(kafka, config | RAW)
    assert objects() == {"t-0-0": b"kept nowhere else"}


async def test_a_role_that_may_only_write_outlasts_a_lost_answer(config, proxy, objects):
    # aiohttp repeats a request once by itself, unseen.
    faults = ["lose answer"] * 2
    proxy.answer = lambda request: (
        (403, "AccessDenied") if request.method in ("GET", "HEAD") else faults and faults.pop()
    )
    await archive(holding(SMALL), config | RAW)
    assert objects() == {"t-0-0": b"one\ntwo"} and not faults


@either_size
@pytest.mark.usefixtures("impatient")
async def test_a_failed_completion_commits_nothing(config, proxy, objects, open_uploads, values):
    proxy.answer = lambda request: "If-None-Match" in request.headers and (409, "Conflict")
    kafka = holding(values)
    with pytest.raises(Transient, match="Conflict"):
        await archive(kafka, config | RAW)
    assert kafka.positions[TP].offset == 0 and not objects() and not open_uploads()
    proxy.answer = lambda request: None
    await archive(kafka, config | RAW)
    assert objects() == {"t-0-0": b"\n".join(values)}


@either_size
@pytest.mark.parametrize("name", ["t-0-0", "k"])
async def test_a_write_whose_answer_is_lost_ends_as_one_object(
    config, proxy, objects, open_uploads, values, name
):
    kafka, keys, header = FakeKafka(), {}, "If-None-Match"
    if name == "k":
        keys, header = {"file.name.template": "{{key}}"}, "If-Match"
        kafka.append(TP, [b"older"], keys=[b"k"])
        await archive(kafka, config | RAW | keys)
    kafka.append(TP, [b"".join(values)], keys=[b"k"])
    faults = ["lose answer"]
    proxy.answer = lambda request: header in request.headers and faults and faults.pop()
    # A store may have forgotten the upload that it has completed. Then the task starts again.
    with suppress(Transient):
        await archive(kafka, config | RAW | keys)
    await archive(kafka, config | RAW | keys)
    assert objects() == {name: b"".join(values)} and not faults and not open_uploads()
    assert kafka.positions[TP].offset == (2 if name == "k" else 1)


async def test_brief_throttling_is_ridden_out(config, proxy, objects):
    refusals = [(503, "SlowDown")]
    proxy.answer = lambda request: request.method == "PUT" and refusals and refusals.pop()
    await archive(holding(SMALL), config | RAW)
    assert objects() == {"t-0-0": b"one\ntwo"} and not refusals


@either_size
async def test_an_outage_shows_and_costs_no_second_reading(config, proxy, objects, values):
    async with holding(values).task(config | RAW | {"aws.s3.backoff.delay.ms": "1"}) as task:
        shown = []

        def refuse_until_shown(request):
            shown.extend([task.problem] if task.problem else [])
            return not shown and (503, "SlowDown")

        proxy.answer = refuse_until_shown
        await task.consume()
        await task.put(Drain())
        assert "SlowDown" in shown[0] and task.problem is None
    assert objects() == {"t-0-0": b"\n".join(values)}


async def test_only_uploads_that_an_earlier_owner_left_are_discarded(
    config, minio, bucket, open_uploads
):
    def begin(name):
        return s3_client(minio).create_multipart_upload(Bucket=bucket, Key=name)["UploadId"]

    # The task's clock is years from the store's, so the name that was left is not its own.
    years = "{{timestamp:unit=yyyy}}/{{topic}}-{{partition}}-{{start_offset}}"
    begin("clock")
    year = open_uploads()[0]["Initiated"].year
    begin(f"{year}/t-0-0")
    others = {f"{year}/t-1-0", f"{year}/t2-0-0", f"{year - 1}/t-0-0", f"old/{year}/t-0-0"}
    for name in others:
        begin(name)
    async with holding(SMALL).task(config | RAW | {"file.name.template": years}) as task:
        await task.tick(86_400 * 365 * 200)
        live = begin(f"{year}/t-0-0")
        await task.consume()
        await task.put(Drain())
    assert not list_keys(minio, bucket, f"{year}/")
    left = [upload["Key"] for upload in open_uploads() if upload["UploadId"] != live]
    assert sorted(left) == sorted({"clock", *others}) and len(open_uploads()) == len(left) + 1


@pytest.mark.parametrize(
    ("values", "method", "keys", "right"),
    [
        (LARGE, "GET", {}, "s3:ListBucketMultipartUploads"),
        (SMALL, "DELETE", {}, "s3:AbortMultipartUpload"),
        (SMALL, "GET", {}, None),
        (SMALL, "DELETE", {"tailrace.sweep.uploads": "false"}, None),
    ],
)
async def test_a_right_that_cleaning_up_needs_is_named(
    config, proxy, minio, bucket, caplog, values, method, keys, right
):
    s3_client(minio).create_multipart_upload(Bucket=bucket, Key="t-0-0")
    proxy.answer = lambda request: request.method == method and (403, "AccessDenied")
    async with holding(values).task(config | RAW | keys) as task:
        await task.consume()
        await task.put(Drain())
        assert task.problem is None
    assert right in caplog.text if right else "not cleaned up" not in caplog.text
    assert list_keys(minio, bucket) == ["t-0-0"]


@either_size
@pytest.mark.usefixtures("impatient")
async def test_a_body_damaged_on_its_way_is_not_stored(config, proxy, objects, values):
    proxy.tamper = lambda body: body.replace(values[0][:3], b"???")
    with pytest.raises(Transient, match="BadDigest"):
        await archive(holding(values), config | RAW)
    assert not objects()


@either_size
async def test_encryption_is_asked_for(config, proxy, values):
    # This MinIO has no key service, so it refuses.
    with pytest.raises(Fatal, match="NotImplemented"):
        await archive(holding(values), config | RAW | {"aws.s3.sse.algorithm": "aws:kms"})
    assert proxy.headers[2]["x-amz-server-side-encryption"] == "aws:kms"


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({}, "offset 1: value"),
        (
            {
                "value.converter": "string",
                "file.name.timestamp.source": "event",
                "file.name.template": "{{topic}}-{{partition}}-{{start_offset}}"
                "-{{timestamp:unit=yyyy}}",
            },
            "offset 1: the record has no timestamp",
        ),
    ],
)
async def test_a_bad_record_stops_the_task_after_those_before_it(config, objects, keys, reason):
    kafka = FakeKafka()
    # aiokafka's batch builder would turn a timestamp of -1 into the present time.
    kafka.append(TP, [b"1", b"{", b"3"], timestamps=[0, -2, 0])
    jsonl = {"format.output.type": "jsonl", "format.output.fields": "offset,value"}
    for _ in range(2):
        with pytest.raises(Fatal, match=f"topic t partition 0 {reason}"):
            await archive(kafka, config | jsonl | {"file.compression.type": "none"} | keys)
        assert [json.loads(body)["offset"] for body in objects().values()] == [0]
    assert kafka.positions[TP].offset == 1


@pytest.mark.parametrize(
    "name", ["aws.s3.bucket.name", "aws.access.key.id", "aws.secret.access.key"]
)
async def test_a_wrong_bucket_or_key_is_named_at_the_start(config, name):
    with pytest.raises(Fatal, match=f"check {name}") as raised:
        async with FakeKafka().task(config | {name: "mistyped"}):
            pass
    assert config["aws.secret.access.key"] not in str(raised.value)
    assert ("mistyped" in str(raised.value)) == (name == "aws.s3.bucket.name")


async def test_an_unreachable_store_is_transient_and_named(config):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Transient, match=endpoint):
            await archive(FakeKafka(), config | {"aws.s3.endpoint": endpoint})


async def test_a_store_that_never_answers_is_transient(config, monkeypatch):
    monkeypatch.setattr(s3, "CALL_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Transient, match=f"{endpoint}.*no answer"):
            await archive(FakeKafka(), config | {"aws.s3.endpoint": endpoint})


async def test_with_no_key_pair_the_workers_credentials_are_used(
    config, minio, bucket, monkeypatch
):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", config.pop("aws.access.key.id"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", config.pop("aws.secret.access.key"))
    await archive(holding(SMALL), config)
    assert list_keys(minio, bucket) == ["t-0-0"]
