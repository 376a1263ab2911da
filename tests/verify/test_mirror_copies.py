"""Copies that the test writes itself, under positions stored as MirrorMaker 2 stores them."""

import time

import pytest

from tailrace.agents.verify import mirror
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import stored_by_java as java
from tests.support import kafka as client
from tests.support.verify import problems, verified

COMPACT = {"cleanup.policy": "compact"}
IDENTITY = "org.apache.kafka.connect.mirror.IdentityReplicationPolicy"
EPOCH = 1_700_000_000_000


def record(n, **changes):
    fields = {"key": b"%d" % n, "value": b"secret-%d" % n, "headers": [("h", b"%d" % n)]}
    return fields | {"timestamp": EPOCH + n} | changes


RECORDS = [record(n) for n in range(60)]


def with_changed(at, **changes):
    return [*RECORDS[:at], record(at, **changes), *RECORDS[at + 1 :]]


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka.bootstrap, target_kafka.bootstrap, unique("a"))


class Flow:
    def __init__(self, source, target, alias):
        self.source, self.target, self.alias = source, target, alias
        self.topic = f"{alias}-t"
        self.copy = f"{alias}.{self.topic}"
        self.config = {
            "name": alias,
            "connector.class": "mirror",
            "source.cluster.alias": alias,
            "source.cluster.bootstrap.servers": source,
            "topics": self.topic,
            "heartbeats.replication.enabled": "false",
        }

    def write(self, sources, copies, claims=None, source_config=None, copy_config=None):
        sides = (
            (self.source, self.topic, sources, source_config),
            (self.target, self.copy, copies, copy_config),
        )
        for (bootstrap, topic, partitions, config), size in zip(sides, (7, 11), strict=True):
            client.create_topic(bootstrap, topic, len(partitions), config)
            records = [r | {"partition": p} for p, some in enumerate(partitions) for r in some]
            batching = {"batch.num.messages": size, "compression.type": "lz4"}
            client.produce(bootstrap, topic, records, config=batching)
        client.create_topic(self.target, f"mm2-offsets.{self.alias}.internal")
        self.claim(claims or [*map(len, sources)])

    def claim(self, ends):
        places = (
            (java.Place(java.DEDICATED_NAME, self.alias, TopicPartition(self.topic, index)), end)
            for index, end in enumerate(ends)
            if end
        )
        pairs = [java.position(place, end - 1) for place, end in places]
        records = [{"key": key, "value": value} for key, value in pairs]
        client.produce(self.target, f"mm2-offsets.{self.alias}.internal", records)

    async def verify(self, **options):
        return await verified(self.config, self.target, **options)


async def test_each_planted_fault_is_found_at_its_offset(flow):
    cases = [
        (RECORDS, None),
        (RECORDS[:20] + RECORDS[23:], ("missing", 20, 22)),
        (RECORDS[1:], ("missing", 0, 0)),
        (RECORDS[:-1], ("missing", 59, 59)),
        ([], ("missing", 0, 59)),
        (RECORDS[:40] + RECORDS[30:], ("doubled", 30, 39)),
        (RECORDS + RECORDS[-1:], ("doubled", 59, 59)),
        (RECORDS[:5] + RECORDS[6:30] + RECORDS[5:6] + RECORDS[30:], ("reordered", 5, 5)),
        (with_changed(9, value=b"secret-8"), ("changed", 9, 9)),
        (with_changed(0, value=None), ("changed", 0, 0)),
        (with_changed(59, key=b""), ("changed", 59, 59)),
        (with_changed(9, headers=[("H", b"9")]), ("changed", 9, 9)),
        (with_changed(9, timestamp=EPOCH), ("changed", 9, 9)),
    ]
    copies = [*(copy for copy, _ in cases), [*RECORDS[:9], record(99), *RECORDS[9:]]]
    flow.write([RECORDS] * len(copies), copies)
    report = await flow.verify()
    planted = [(fault[0], index, *fault[1:]) for index, (_, fault) in enumerate(cases) if fault]
    assert problems(report) == [*planted, ("unexpected", None, None, None)]
    assert (report["verdict"], report["unchecked"]) == ("problems", [])
    assert "secret" not in str(report)
    assert (await flow.verify(partition=0))["verdict"] == "ok"
    report = await flow.verify(partition="1,5", since=EPOCH + 21, until=EPOCH + 28)
    assert problems(report) == [("missing", 1, 21, 22)]
    assert [(each["start"], each["end"]) for each in report["partitions"]] == [(21, 28)] * 2


async def test_one_changed_byte_is_found_among_batches_that_are_otherwise_the_same(flow):
    flow.write([[]], [[]], claims=[60])
    batching = {"batch.num.messages": 10, "linger.ms": 1000}
    client.produce(flow.source, flow.topic, RECORDS, config=batching)
    client.produce(
        flow.target, flow.copy, with_changed(39, headers=[("h", b"38")]), config=batching
    )
    assert problems(await flow.verify()) == [("changed", 0, 39, 39)]


async def test_records_beyond_the_claim_retention_and_identical_records_raise_no_alarm(flow):
    alike = [record(0)] * 60
    copies = [RECORDS[:50], RECORDS, RECORDS, alike[:50], []]
    flow.write([RECORDS, RECORDS, RECORDS, alike, []], copies, claims=[40, 60, 60, 40, 0])
    client.delete_records(flow.source, flow.topic, 1, 10)
    client.delete_records(flow.target, flow.copy, 2, 15)
    report = await flow.verify()
    assert (report["verdict"], report["totals"]["matched"]) == ("ok", 40 + 50 + 45 + 40)
    assert (report["accounted"], report["other_rows"]) == ({"expired": 15}, {"outside": 30})


async def test_a_partition_with_no_claim_that_can_be_tested_is_incomplete(flow):
    flow.write([RECORDS] * 4, [RECORDS] * 4, claims=[60, 0, 70, 5])
    client.delete_records(flow.source, flow.topic, 3, 10)
    report = await flow.verify()
    assert (report["verdict"], report["totals"]["matched"]) == ("incomplete", 60)
    causes = {gap["partition"]: gap["why"] for gap in report["unchecked"]}
    assert "no position" in causes[1] and "beyond the end" in causes[2] and "5 to 9" in causes[3]


async def test_a_topic_that_is_named_and_cannot_be_read_is_said(flow):
    flow.write([RECORDS], [RECORDS])
    flow.config["topics"] += f",{flow.alias}-absent"
    report = await flow.verify()
    assert report["verdict"] == "incomplete" and "-absent" in report["unchecked"][0]["why"]


async def test_aborted_records_count_on_neither_side(flow):
    flow.write([[], []], [[], []], claims=[17, 17])
    for partition in (0, 1):
        client.produce(flow.source, flow.topic, RECORDS[:5], partition, transaction="abort")
        client.produce(flow.source, flow.topic, RECORDS[5:15], partition, transaction="commit")
    client.produce(flow.target, flow.copy, RECORDS[5:9], 0, transaction="abort")
    client.produce(flow.target, flow.copy, RECORDS[5:15], 0, transaction="commit")
    client.produce(flow.target, flow.copy, RECORDS[:15], 1)
    report = await flow.verify()
    assert (report["totals"]["matched"], report["totals"]["unexpected"]) == (20, 5)
    assert (await flow.verify(partition=0))["verdict"] == "ok"


async def test_a_compacted_copy_may_lack_all_but_the_last_of_a_key(flow):
    changes = [
        *(record(n, key=b"%d" % (n % 10)) for n in range(30)),
        record(30, key=b"0", value=None),
    ]
    copies = [changes[21:30], changes[:25] + changes[26:], changes[:30]]
    flow.write([changes] * 3, copies, copy_config=COMPACT)
    report = await flow.verify()
    assert problems(report) == [("missing", 1, 25, 25), ("missing", 2, 30, 30)]
    assert report["partitions"][0]["accounted"] == {"compacted": 22}


async def test_where_compaction_is_not_known_only_what_it_could_explain_is_unchecked(
    flow, monkeypatch
):
    async def refused(cluster, topics):
        return dict.fromkeys(topics)

    monkeypatch.setattr(mirror, "compaction", refused)
    sources = [RECORDS, *([record(n, key=key) for n in range(9)] for key in (b"k", None))]
    flow.write(sources, [some[:3] + some[4:] for some in sources])
    report = await flow.verify()
    assert problems(report) == [("missing", 0, 3, 3), ("missing", 2, 3, 3)]
    assert [(gap["partition"], gap["first"]) for gap in report["unchecked"]] == [(1, 3)]


async def test_a_copy_may_hold_what_the_compacted_source_has_dropped(flow):
    flow.write([RECORDS[::2]] * 2, [RECORDS, RECORDS[:8] + RECORDS[9:]], source_config=COMPACT)
    assert (await flow.verify(partition=0))["other_rows"] == {"compacted": 30}
    assert [each[1:] for each in problems(await flow.verify())] == [(1, 4, 4)]


async def test_others_may_write_to_a_copy_that_keeps_its_name(flow):
    flow.copy, flow.config["replication.policy.class"] = flow.topic, IDENTITY
    mixed = [each for n in range(60) for each in (record(n + 100), record(n))]
    flow.write([RECORDS] * 2, [mixed, mixed[:-2]])
    report = await flow.verify()
    assert (problems(report), report["other_rows"]) == ([("missing", 1, 59, 59)], {"foreign": 119})


async def test_append_times_are_not_compared(flow):
    flow.write([RECORDS], [RECORDS], copy_config={"message.timestamp.type": "LogAppendTime"})
    report = await flow.verify()
    assert report["verdict"] == "ok" and "sets its own timestamps" in report["notes"][0]


async def test_a_start_at_the_end_of_the_log_is_said_and_is_no_alarm(flow):
    flow.config["source.consumer.auto.offset.reset"] = "latest"
    flow.write([RECORDS], [RECORDS[20:]])
    report = await flow.verify()
    assert (report["verdict"], report["totals"]["unchecked"]) == ("incomplete", 20)
    assert (await flow.verify(since=EPOCH + 20))["verdict"] == "ok"
    ago = round(time.time() - EPOCH / 1000) - 3600
    assert (await flow.verify(since=f"{ago}s"))["totals"]["records"] == 0
