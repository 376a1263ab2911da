"""Transfers into Kafka and Object Storage."""

import gzip

import pytest

from tests.support import kafka as client
from tests.support.s3 import s3_client
from tests.support.verify import problems
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, numbered
from tests.transfer.sql.support import only
from tests.transfer.targets.files import ObjectStorage
from tests.transfer.targets.streams import DataStreams, Kafka
from tests.transfer.test_delivery import VALUES
from tests.transfer.verify.proofs import assert_clean


@only(Kafka, DataStreams)
@pytest.mark.parametrize(
    ("keys", "bad"), [({}, 0), (DEBEZIUM, 1), (DEBEZIUM | {"target.serializer": "json"}, 2)]
)
async def test_messages_raise_no_alarm(proof, keys, bad):
    for op, name in (("c", "a"), ("u", UNAVAILABLE), ("d", None)):
        proof.change(op, 1, name=name)
    proof.kafka.append(proof.tp, [b"{"], headers=[[("h", b"1"), ("h", None)]])
    await proof.deliver(keys | {"target.topic.partitions": "2"})
    assert_clean(await proof.verify(keys), **({"bad": bad} if bad else {}))
    assert (await proof.verify(keys, {0: 1}))["verdict"] == "ok"


@only(Kafka)
@pytest.mark.parametrize("policy", ["delete", "compact"])
async def test_lost_doubled_reordered_and_changed_messages_are_found(proof, policy):
    rows = [(0, 0), (1, 1), (2, 2), (2, 3), (4, 4), (5, 5)]
    proof.send(*({"id": key, "amount": amount} for key, amount in rows))
    await proof.deliver(UPSERTS)
    sent = [
        {"key": m.key(), "value": m.value()} for m in proof.target.messages(f"out.{proof.topic}")
    ]
    changed = sent[5] | {"value": sent[5]["value"].replace(b"5}", b"6}")}
    bootstrap, topic = proof.target.server.bootstrap, f"bad.{proof.topic}"
    client.create_topic(bootstrap, topic, config={"cleanup.policy": policy})
    client.produce(bootstrap, topic, [*(sent[n] for n in (1, 1, 3, 2, 4)), changed])
    found = problems(await proof.verify(UPSERTS | {"target.topic.prefix": "bad"}))
    if policy == "compact":
        assert [offset for _, _, offset, _ in found] == [0, 3, 5]
    else:
        kinds = {0: "missing", 1: "doubled", 3: "reordered", 5: "changed"}
        assert found == [(kind, 0, offset, offset) for offset, kind in kinds.items()]


@only(ObjectStorage)
@pytest.mark.parametrize("kind", ["json", "csv", "parquet", "raw"])
async def test_files_raise_no_alarm(proof, kind):
    rows = [{f"c_{name}": [*values, None][n] for name, values in VALUES.items()} for n in range(3)]
    fields = ",".join(f"c_{name}:{name}" for name in VALUES)
    keys = {"target.format": kind, "target.compression": "gzip", "target.folder": "a/b"}
    keys |= {} if kind == "raw" else {"parser": "json", "parser.fields": fields}
    for _ in range(2):
        proof.send(*rows, b"bad\nlines")
        proof.kafka.now += 86_400
        await proof.deliver(keys)
    assert_clean(await proof.verify(keys), **({} if kind == "raw" else {"bad": 2}))
    assert (await proof.verify(keys, since="2023-11-15T00:00:00Z"))["verdict"] == "ok"


@only(ObjectStorage)
async def test_lost_doubled_and_changed_rows_and_a_damaged_file_are_found(proof):
    keys, target = APPENDS | {"target.compression": "gzip"}, proof.target
    proof.send(*numbered(range(5)))
    await proof.deliver(keys)
    [name] = target.names()
    lines = gzip.decompress(target.body(name)).splitlines(keepends=True)
    body = gzip.compress(b"".join([*lines[1:4], lines[2], lines[4].replace(b":4,", b":5,", 1)]))
    s3_client(target.server).put_object(Bucket=target.bucket, Key=name, Body=body)
    assert problems(await proof.verify(keys)) == [
        ("missing", 0, 0, 0),
        ("doubled", 0, 2, 2),
        ("missing", 0, 4, 4),
        ("unexpected", None, None, None),
    ]
    s3_client(target.server).put_object(Bucket=target.bucket, Key=name, Body=body[:-9])
    assert (await proof.verify(keys))["findings"][-1]["where"] == name
