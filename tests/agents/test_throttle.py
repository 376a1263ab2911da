"""Rate limits: the slices and their times on a made-up clock, and then on a broker."""

import random
import time
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from tailrace.agents import throttle
from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.testing.records import Record, from_batch, to_batch
from tailrace.wire.batches import HEADER, RawBatch, read_batches
from tailrace.wire.columns import to_records
from tailrace.wire.outgoing import copies
from tests.support import kafka as client
from tests.support.archive import s3_config
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

RECORDS, BYTES = "tailrace.rate.limit.records", "tailrace.rate.limit.bytes"
WORKER = WorkerSettings.parse({})[0]


@pytest.fixture
def clock(monkeypatch):
    async def sleep(seconds):
        clock.now += max(0, seconds)

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(throttle, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(throttle, "_opens", lambda raw: True)
    return clock


def fetched(*batches, start=0, trailing=0):
    """Each batch is its first offset, last offset, count of records and size."""
    headers = np.zeros(len(batches), HEADER)
    for name, column in zip(
        ("base", "last", "records", "size"), zip(*batches, strict=True), strict=True
    ):
        headers[name] = column
    end = batches[-1][1] + 1 + trailing
    return RawBatch(TopicPartition("t", 0), start, end, 0, np.empty(0, np.uint8), headers)


async def ends_and_times(limit, raw, clock):
    timed = [(piece, clock.now) async for piece in limit.slices(raw)]
    assert (timed[0][0].start, timed[-1][0].end) == (raw.start, raw.end)
    assert all(one.end == other.start for (one, _), (other, _) in pairwise(timed))
    return [(piece.end, at) for piece, at in timed]


@pytest.mark.parametrize(
    ("records", "size", "share", "rate"),
    [
        (10, None, 1, 10),
        (None, 5000, 1, 100),
        (10, 250, 1, 5),
        (400, None, 0.25, 100),
        (0.5, None, 1, 0.5),
    ],
)
async def test_one_large_batch_comes_evenly(clock, records, size, share, rate):
    limit = throttle.Throttle(records, size)
    limit.share = share
    timed = await ends_and_times(limit, fetched((0, 1999, 2000, 100_000)), clock)
    assert all(at == pytest.approx(end / rate) for end, at in timed)
    assert max(b[0] - a[0] for a, b in pairwise(timed)) <= max(1, rate / 10)


async def test_small_batches_stay_whole(clock):
    raw = fetched(*((n, n + 6, 7, 100) for n in range(0, 700, 7)), trailing=1)
    *timed, last = await ends_and_times(throttle.Throttle(300, None), raw, clock)
    assert {end % 7 for end, _ in timed} == {0} and last == (701, pytest.approx(700 / 300))


async def test_offsets_without_records_cost_nothing(clock):
    raw = fetched((0, 99, 100, 1), (10**9, 10**9 + 9999, 10, 1), start=90)
    timed = await ends_and_times(throttle.Throttle(10, None), raw, clock)
    assert timed[-1][1] == pytest.approx(2) and len(timed) < 30


@pytest.mark.parametrize("seed", range(5))
async def test_slices_hold_each_committed_record_once(clock, seed):
    """Among compacted gaps and aborted batches, as a sink and as a mirror opens them."""
    rng, offset, data, aborted, committed = random.Random(seed), 0, b"", [], []
    for producer in range(40):
        offsets = sorted(rng.sample(range(offset, offset + 40), rng.choice([1, 3, 40])))
        data += to_batch([Record(n, n, None, b"%d" % n, []) for n in offsets], 0, producer)
        if rng.random() < 0.3:
            aborted.append((producer, offsets[0]))
        else:
            committed += offsets
        offset += 40
    start, end = rng.randrange(40), offset - rng.randrange(80)
    raw = read_batches(TopicPartition("t", 0), start, data, aborted).until(end)
    limit = throttle.Throttle(rng.choice([1, 25, 700]), None)
    await ends_and_times(limit, raw, clock)
    opened, copied, mapped = [], [], []
    async for piece in limit.slices(raw):
        opened += (n for each in to_records(piece, ("value",)) for n in each.offsets.tolist())
        for batch in (batch for batches, _ in copies(piece, 1 << 20) for batch in batches):
            copied += (int(each.value) for each in from_batch(b"".join(batch.sealed())))
            mapped += map(int, batch.offsets)
    assert opened == copied == mapped == [n for n in committed if start <= n < end]


async def test_idle_time_buys_no_burst(clock):
    limit, clock.now = throttle.Throttle(10, None), 3600
    timed = await ends_and_times(limit, fetched((0, 99, 100, 1)), clock)
    assert sum(at == pytest.approx(3600, abs=0.01) for _, at in timed) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [(RECORDS, each) for each in ("0", "-1", "nan", "inf", "many")]
    + [(BYTES, each) for each in ("0", "-5MB", "10 parsecs", "1e400", "9" * 400)],
)
def test_a_limit_that_is_none_is_refused(name, text):
    with pytest.raises(InvalidConfig, match=name):
        make_plan(s3_config({name: text}), WORKER)


def test_sizes_have_units_and_publish_has_no_limit():
    assert make_plan(s3_config({BYTES: " 10mb "}), WORKER).settings.bytes_per_second == 10**7
    with pytest.raises(InvalidConfig, match=f"{RECORDS}: only a connector that reads Kafka"):
        make_plan({"name": "p", "connector.class": "publish", "topic": "t", RECORDS: "5"}, WORKER)


def test_two_tasks_share_a_limit_and_drain_in_the_middle_of_a_fetch(kafka, unique, monkeypatch):
    topic, sink = unique("limit"), MemorySink().install(monkeypatch)
    client.create_topic(kafka.bootstrap, topic, 2)
    for partition in (0, 1):
        client.produce(kafka.bootstrap, topic, [b"1"] * 10_000, partition, {"linger.ms": 100})
    config = {"name": topic, "connector.class": "memory", "topics": topic}
    began = time.monotonic()
    with ExitStack() as stack:
        limited = config | {RECORDS: "50"}
        tasks = [stack.enter_context(RunningTask(kafka.bootstrap, limited, n)) for n in (0, 1)]
        eventually(lambda: len(sink.rows) >= 150 and len(sink.ends) == 2)
    assert len(sink.rows) <= 50 * (time.monotonic() - began)
    assert [task.error for task in tasks] == [None, None]
    assert sum(client.group_offsets(kafka.bootstrap, f"connect-{topic}").values()) == len(sink.rows)
    with RunningTask(kafka.bootstrap, config):
        eventually(lambda: len(sink.rows) == 20_000)
    assert len({(row["partition"], row["offset"]) for row in sink.rows}) == 20_000
