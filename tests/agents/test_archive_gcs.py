"""The archive agent against fake-gcs-server."""

import random

import pytest

from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.targets.gcs.session import CHUNK_UNIT
from tailrace.targets.gcs.store import GcsStore
from tailrace.testing import FakeKafka
from tests.support.gcs import GcsProxy, gcs_config, lose_answer, refusal

TP = TopicPartition("t", 0)
SMALL = [b"one", b"two"]
LARGE = [random.Random(n).randbytes(100_000) for n in range(9)]
either_size = pytest.mark.parametrize("values", [SMALL, LARGE], ids=["one request", "resumable"])


@pytest.fixture
def proxy(gcs):
    with GcsProxy(gcs) as server:
        yield server


@pytest.fixture
def config(proxy, gcs_bucket, monkeypatch):
    monkeypatch.setattr(GcsStore, "part_size", CHUNK_UNIT)
    keys = {"format.output.fields.value.encoding": "none", "file.name.prefix": "raw/"}
    return gcs_config(proxy.endpoint, gcs_bucket, keys)


def holding(values, keys=None):
    kafka = FakeKafka()
    kafka.append(TP, values, keys=keys)
    return kafka


async def archive(kafka, config):
    """Returns how often the task had to start from its position."""
    for restarts in range(3):
        try:
            async with kafka.task(config) as task:
                await task.consume()
                await task.put(Drain())
            return restarts
        except Transient:
            continue
    pytest.fail("the task never finished")


@either_size
@pytest.mark.parametrize("may_read", [True, False], ids=["reader", "write only"])
async def test_a_crash_before_the_commit_doubles_nothing(
    config, proxy, gcs, gcs_bucket, values, may_read
):
    def crash_once(step):
        if step == "before commit":
            kafka.on_step = lambda step: None
            kafka.append(TP, [b"later"])
            raise Transient(step)

    if not may_read:
        proxy.always = {"get": refusal(403), "list": refusal(403)}
    kafka = holding(values)
    kafka.on_step = crash_once
    assert await archive(kafka, config)
    assert gcs.objects(gcs_bucket) == {
        "raw/t-0-0": b"\n".join(values),
        f"raw/t-0-{len(values)}": b"later",
    }


@either_size
async def test_lost_answers_and_long_throttling_lose_nothing(
    config, proxy, gcs, gcs_bucket, values
):
    proxy.once = {kind: [*[refusal(429)] * 3, lose_answer] for kind in ("put", "start", "finish")}
    config["gcs.retry.backoff.max.attempts"] = "1"
    # The emulator, unlike GCS, forgets an upload as soon as it is complete.
    assert await archive(holding(values), config) == (values is LARGE)
    assert gcs.objects(gcs_bucket) == {"raw/t-0-0": b"\n".join(values)}


@either_size
async def test_anothers_object_is_not_replaced(config, gcs, gcs_bucket, values):
    await archive(holding([b"theirs"]), config | {"name": "another"})
    with pytest.raises(Fatal, match=f"gs://{gcs_bucket}/raw/t-0-0 already exists"):
        await archive(holding(values), config)
    assert gcs.objects(gcs_bucket) == {"raw/t-0-0": b"theirs"}


@either_size
async def test_a_file_named_by_key_is_replaced(config, gcs, gcs_bucket, values):
    config["file.name.template"] = "{{key}}"
    kafka = holding([b"old"], [b"k"])
    await archive(kafka, config)
    kafka.append(TP, [b"".join(values)], keys=[b"k"])
    assert await archive(kafka, config) == 0
    assert gcs.objects(gcs_bucket) == {"raw/k": b"".join(values)}
