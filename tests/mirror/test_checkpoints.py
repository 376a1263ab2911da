"""Checkpoints, group offset sync and heartbeats between real brokers."""

import itertools
import os
import random
import struct
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from tailrace.agents.mirror import passage, translator, trim, ways
from tailrace.agents.mirror.checkpoints import Checkpointer
from tailrace.agents.plan import make_plan
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.worker import WorkerSettings
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.testing.sandbox import Kafka
from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.server import free_port
from tailrace.wire import log
from tailrace.wire.topics import ensure_own_topic
from tests.support import kafka as client
from tests.support.checkpointed import Flow, rows
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cleaning_kafka():
    settings = {
        "log.cleaner.backoff.ms": 100,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    }
    with Kafka(settings) as server:
        yield server


@pytest.fixture
def flow(kafka, cleaning_kafka, unique):
    return Flow(kafka, cleaning_kafka, unique("flow"))


@pytest.fixture
async def checkpointer(flow):
    with ExitStack() as stack:
        yield flow.checkpointer(stack)


def start_cleaning(bootstrap, topic):
    cleaning = {
        "cleanup.policy": "compact",
        "segment.ms": "50",
        "min.cleanable.dirty.ratio": "0",
        "delete.retention.ms": "0",
    }
    entries = [
        ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in cleaning.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    client.admin(bootstrap).incremental_alter_configs([resource])[resource].result()


@contextmanager
def barred(bootstrap, topic):
    admin, rule = client.admin(bootstrap), ("TOPIC", topic, "LITERAL", "User:*", "*", "ALL", "DENY")

    def is_listed():
        return topic in admin.list_topics(timeout=30).topics

    [done] = admin.create_acls([AclBinding(*rule)]).values()
    done.result()
    try:
        eventually(lambda: not is_listed())
        yield
    finally:
        [done] = admin.delete_acls([AclBindingFilter(*rule)]).values()
        done.result()
        eventually(is_listed)


def mapped_runs(flow):
    latest = {m.key(): m.value() for m in client.read_to_end(flow.target, offset_map.TOPIC)}
    mine = (value for key, value in latest.items() if value and flow.copy.encode() in key)
    return [run for value in mine for run in offset_map.decode(value).runs.tolist()]


@pytest.mark.slow
async def test_both_ways_stay_exact_with_cleaners_on_both_sides_and_a_trimmed_map(
    cleaning_kafka, unique, monkeypatch
):
    flow = Flow(cleaning_kafka, cleaning_kafka, unique("flow"))
    client.create_topic(flow.target, flow.copy, config={"cleanup.policy": "compact"})

    def key_of(number):
        return number if number % 7 == 0 and not 30 < number < 70 else -1

    def clean_until(bootstrap, topic, gone):
        start_cleaning(bootstrap, topic)

        def is_clean():
            flow.produce([next(later)])  # Only a closed segment is cleaned.
            return gone not in flow.numbers(bootstrap, topic).values()

        eventually(is_clean)

    later = itertools.count(1000)
    flow.produce(range(30), key_of, transaction="commit")
    clean_until(flow.source, flow.topic, 27)
    with flow.task("Source"):
        for start in range(30, 90, 5):
            flow.produce(range(start, start + 5), key_of)
            flow.await_copy(start + 4)
        clean_until(flow.target, flow.copy, 88)
        flow.produce([last := next(later)])
        flow.await_copy(last)
    before = len(mapped_runs(flow))
    monkeypatch.setattr(trim, "SWEEP_FROM", 1)
    with flow.cluster() as cluster:
        await trim.Trimmer(cluster, flow.mirror_group).trim()
    assert len(mapped_runs(flow)) < before
    eventually(lambda: 88 not in flow.numbers(flow.source, flow.topic).values())
    source, target = (
        {number: at for at, number in flow.numbers(*side).items() if key_of(number) >= 0}
        for side in ((flow.source, flow.topic), (flow.target, flow.copy))
    )
    numbers = [0, 14, 28, 70, 77, 84]
    for number in numbers:
        flow.commit(source[number], f"-out-{number:02}")
        flow.commit(target[number], f"-back-{number:02}", on_target=True)
    for expected, back in ((target, False), (source, True)):
        found = [(row["to_offset"], row["exact"]) for row in rows(await flow.fail_over(back=back))]
        assert found == [(expected[number], True) for number in numbers]


@pytest.mark.parametrize("is_own", [True, False])
async def test_trimming_drops_what_retention_and_deletion_have(flow, is_own):
    for numbers in (range(3), range(3, 6), range(6, 9))[: 2 + is_own]:
        flow.mirror(numbers)
    client.delete_records(flow.target, flow.copy, 0, flow.offset_of(4, on_target=True))
    with flow.cluster() as cluster:
        trimmer = trim.Trimmer(cluster, flow.mirror_group if is_own else "another")
        await trimmer.trim()
        assert min(mapped_runs(flow))[0] in (3, 4)
        flow.commit(5)
        [row] = rows(await flow.fail_over())
        assert (row["to_offset"], row["exact"]) == (flow.offset_of(5, on_target=True), True)
        with barred(flow.target, flow.copy):
            await trimmer.trim()
            await trimmer.trim()
        client.delete_topic(flow.target, flow.copy)
        await trimmer.trim()
        assert mapped_runs(flow)
        await trimmer.trim()
        assert not mapped_runs(flow)


async def test_a_large_map_of_one_partition_is_trimmed_in_shares(flow, monkeypatch):
    flow.mirror(range(2000))
    client.delete_records(flow.target, flow.copy, 0, 1000)
    tp, label, sizes = TopicPartition(flow.copy, 0), offset_map.Label(), []
    pairs = [
        (offset_map.key("large", tp, str(first)), value)
        for at in range(2000)
        for first, value in offset_map.encode([2 * at, at, 1], label)
    ]
    prune = trim.prune

    async def in_small_parts(cluster, topic, start):
        messages = [m for m in client.read_to_end(flow.target, topic) if m.offset() >= start]
        for at in range(0, len(messages), 100):
            part = messages[at : at + 100]
            yield [(m.key(), m.value() or b"") for m in part], part[-1].offset() + 1

    def counting(entries, *given, **named):
        sizes.append(len(entries))
        return prune(entries, *given, **named)

    with flow.cluster() as cluster:
        await log.write(cluster, offset_map.TOPIC, pairs)
        monkeypatch.setattr(trim, "SHARE_BYTES", 600 * trim._memory_for(pairs[0][1]))
        monkeypatch.setattr(trim, "prune", counting)
        monkeypatch.setattr(log, "read_from", in_small_parts)
        for _ in range(2):
            await trim.Trimmer(cluster, "large").trim()
    left = sorted(at for source, at, length in mapped_runs(flow) if (source, length) == (2 * at, 1))
    assert (left[-1000:], len(left) < 1003, max(sizes) <= 700) == (
        list(range(1000, 2000)),
        True,
        True,
    )


async def test_runs_that_a_crash_has_lost_are_counted_across_a_cleaners_and_retentions_holes(flow):
    client.create_topic(flow.target, flow.copy, config={"cleanup.policy": "compact,delete"})
    later = itertools.count(1000)

    def is_clean():
        flow.produce([next(later)])
        return 24 not in flow.numbers(flow.target, flow.copy).values()

    with flow.task("Source"):
        for start in range(0, 40, 5):
            flow.produce(range(start, start + 5), lambda n: -1 if 15 <= n < 26 else n)
            flow.await_copy(start + 4)
        # The mirror still runs, and so has written none but its first run.
        client.delete_records(flow.target, flow.copy, 0, flow.offset_of(11, on_target=True))
        start_cleaning(flow.target, flow.copy)
        eventually(is_clean)
        assert len(mapped_runs(flow)) == 1
        numbers = [11, 14, 25, 28, 39]
        homes = [flow.offset_of(number, on_target=True) for number in numbers]
        for number, home in zip(numbers, homes, strict=True):
            flow.commit(number, f"-out-{number}")
            flow.commit(home, f"-back-{number}", on_target=True)
        for expected, back in ((homes, False), (numbers, True)):
            found = rows(await flow.fail_over(back=back))
            assert [(at["to_offset"], at["exact"]) for at in found] == [(n, True) for n in expected]


@pytest.mark.parametrize("keeps_names", [True, False])
async def test_a_topic_is_not_taken_for_one_way_for_want_of_a_right(
    kafka, cleaning_kafka, unique, keeps_names
):
    flow = Flow(cleaning_kafka, kafka, unique("flow"))
    flow.copy = flow.topic
    out = (
        {"replication.policy.class": "IdentityReplicationPolicy"}
        if keeps_names
        else renaming(flow.topic)
    )
    flow.mirror(range(3), settings=out)
    flow.commit(2)
    with Flow(kafka, cleaning_kafka, unique("flow")).cluster() as source, ExitStack() as stack:
        await ensure_own_topic(source, POSITIONS_TOPIC, log.COMPACTED)
        with barred(flow.source, POSITIONS_TOPIC):
            [problem] = await flow.checkpointer(stack, out).sync()
            assert f"no right to read topic {POSITIONS_TOPIC}" in problem
            assert flow.synced() < 0
            # A mirror that lacks the right too keeps any other from copying back.
            flow.mirror([3], settings=out)
            assert await flow.checkpointer(stack, out).sync() == []
    assert flow.synced() == 2


async def test_a_topic_that_was_two_way_stays_so_when_its_mirror_loses_the_right_to_tell(
    kafka, cleaning_kafka, unique
):
    flow = Flow(cleaning_kafka, kafka, unique("flow"))
    flow.copy = flow.topic
    out = {"replication.policy.class": "IdentityReplicationPolicy"}
    back = out | {
        "name": f"{flow.topic}-back",
        "source.cluster.bootstrap.servers": flow.target,
        "target.cluster.bootstrap.servers": flow.source,
    }
    flow.mirror(range(3), settings=out)
    client.produce(flow.target, flow.topic, [b"3"])
    with flow.task("Source", back):
        eventually(lambda: 3 in flow.numbers(flow.source, flow.topic).values())
    flow.mirror([4], settings=out)
    flow.commit(2)
    with barred(flow.source, POSITIONS_TOPIC), ExitStack() as stack:
        flow.mirror([5], settings=out)
        [problem] = await flow.checkpointer(stack, out).sync()
    assert (f"no right to read topic {POSITIONS_TOPIC}" in problem, flow.synced() < 0) == (
        True,
        True,
    )


async def test_a_copy_that_may_not_be_described_keeps_no_other_from_its_checkpoints(
    flow, kafka, cleaning_kafka
):
    other = Flow(kafka, cleaning_kafka, f"{flow.topic}-other")
    both, hidden = {"topics": f"{flow.topic}.*"}, f"{flow.topic}.{other.topic}"
    flow.mirror(range(3), settings=both)
    for each in (flow, other):
        each.commit(0)
    with barred(flow.target, hidden), ExitStack() as stack:
        [problem] = await flow.checkpointer(stack, both).sync()
    assert (f"no right to describe topic {hidden}" in problem, flow.synced()) == (True, 0)


def renaming(name):
    return {
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": ".*",
        "transforms.route.replacement": name,
    }


async def test_a_copy_that_transforms_leave_empty_is_not_translated(flow):
    merging = renaming(merged := f"{flow.topic}-all") | {"tailrace.merged.topics": merged}
    flow.produce(range(5))
    with flow.task("Source", merging):
        eventually(lambda: len(flow.numbers(flow.target, merged)) == 5)
    flow.commit(3)
    flow.commit(0, "-back", on_target=True)
    by_time = {
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.TimestampRouter",
    }
    for settings, back in ((merging, False), (merging, True), (by_time, False)):
        [row] = rows(await flow.fail_over(settings, back=back, apply=True))
        assert (row["result"], row["reason"]) == ("untranslated", ways.BYPASSED)
    [row] = rows(await flow.fail_over(back=True))
    assert (row["to_offset"], row["exact"]) == (0, False)


async def test_groups_resume_exactly_after_either_log_has_lost_its_end(
    kafka, cleaning_kafka, unique
):
    outward = Flow(cleaning_kafka, kafka, unique("cut"))
    inward = Flow(kafka, cleaning_kafka, unique("cut"))
    sizes = {}
    for flow, topic in ((outward, outward.topic), (inward, inward.copy)):
        with flow.task("Source"):
            for numbers in (range(3), range(3, 6)):
                flow.produce(numbers)
                flow.await_copy(numbers[-1])
                segment = next((cleaning_kafka.folder / "data" / f"{topic}-0").glob("*.log"))
                sizes.setdefault(segment, segment.stat().st_size)
    cleaning_kafka.kill()
    for segment, size in sizes.items():
        os.truncate(segment, size)
        for snapshot in segment.parent.glob("*.snapshot"):
            snapshot.unlink()
    cleaning_kafka.start()
    for flow in (outward, inward):
        flow.produce(range(10, 15))
    outward.commit(outward.offset_of(5, on_target=True) + 1, "-back-00", on_target=True)
    assert [at["reason"] for at in rows(await outward.fail_over(back=True))] == [passage.TRUNCATED]
    for flow in (outward, inward):
        with flow.task("Source") as task:
            [held] = eventually(lambda task=task: task.holds or False)
        flow.mirror([15], [16], settings={"tailrace.resolved": held.way_out.token})
        source = flow.numbers(flow.source, flow.topic)
        homes = {n: at for at, n in flow.numbers(flow.target, flow.copy).items()}
        for at, number in source.items():
            flow.commit(at, f"-out-{at:02}")
            flow.commit(homes[number], f"-back-{at:02}", on_target=True)
        for expected, back in (([homes[n] for n in source.values()], False), (source, True)):
            found = rows(await flow.fail_over(back=back))
            assert [(at["to_offset"], at["exact"]) for at in found] == [(n, True) for n in expected]


async def test_lagging_groups_resume_exactly_on_a_compacted_target_with_aborted_batches(flow):
    rng = random.Random(1)
    client.create_topic(flow.target, flow.copy)
    with flow.task("Source"):
        for step in range(6):
            numbers = range(step * 20, step * 20 + 20)
            # Later records replace all of the middle commits, and some of the others.
            keys = (lambda n: -1) if step in (1, 2) else lambda n: rng.choice([-1, n])
            if step == 4:
                flow.produce([-1, -2], transaction="abort")
            flow.produce(numbers, keys, transaction="commit" if step > 3 else None)
            flow.await_copy(numbers[-1])
            if step in (1, 3):
                aborted = [{"key": b"k", "value": b"-3"}] * 3
                client.produce(flow.target, flow.copy, aborted, transaction="abort")
    start_cleaning(flow.target, flow.copy)
    flow.mirror([120], [121])
    eventually(lambda: not set(range(20, 60)) & {*flow.numbers(flow.target, flow.copy).values()})
    source, target = flow.numbers(flow.source, flow.topic), flow.numbers(flow.target, flow.copy)
    offsets = [0, 7, 20, 33, 59, 60, 71, 80, 82, 90, 103, 104, 117, 124, max(source) + 1]
    for offset in offsets:
        flow.commit(offset, f"-{offset}")
    with ExitStack() as stack:
        assert await flow.checkpointer(stack).sync() == []
    for offset in offsets:
        unread = [n for at, n in source.items() if at >= offset and n in target.values()]
        resumes_at = flow.synced(f"-{offset}")
        assert resumes_at >= 0
        assert [n for at, n in target.items() if at >= resumes_at] == unread, offset


async def test_runs_that_are_not_in_the_map_are_counted_without_other_writers_records(
    flow, checkpointer
):
    with flow.task("Source"):
        for step in range(3):
            flow.produce(range(step * 5, step * 5 + 5))
            flow.await_copy(step * 5 + 4)
            others = ("abort", "commit", None)[step]
            client.produce(flow.target, flow.copy, [b"-1"] * 2, transaction=others)
        flow.produce([15])
        flow.await_copy(15)
        for offset in (5, 8, 12, 15):
            flow.commit(offset)
            assert await checkpointer.sync() == []
            assert flow.numbers(flow.target, flow.copy)[flow.synced()] == offset


async def test_a_search_leaps_over_what_lies_between_an_anchor_and_the_answer(
    flow, checkpointer, monkeypatch
):
    fetched, layout_of = [], translator.layout_of
    monkeypatch.setattr(translator, "layout_of", lambda raw: fetched.append(raw) or layout_of(raw))
    with flow.task("Source"):
        flow.produce([0])
        flow.await_copy(0)
        client.produce(flow.target, flow.copy, [b"-1"] * 80)
        client.produce(flow.source, flow.topic, [b"%100000d" % n for n in range(1, 121)])
        flow.await_copy(120)
        flow.commit(115)
        assert await checkpointer.sync() == []
    assert flow.synced() == flow.offset_of(115, on_target=True)
    assert 0 < sum(map(len, fetched)) < 60


def test_a_quiet_compacted_partitions_runs_reach_the_map(flow, monkeypatch):
    client.create_topic(flow.target, flow.copy, config={"cleanup.policy": "compact"})
    monkeypatch.setattr(offset_map, "MAX_AGE", 0.3)

    with flow.task("Source"):
        for number in range(2):
            flow.produce([number])
            flow.await_copy(number)
        eventually(lambda: sum(length for *_, length in mapped_runs(flow)) == 2)


def test_java_reads_the_checkpoints_and_the_heartbeats(cleaning_kafka, unique, tmp_path):
    flow = Flow(cleaning_kafka, cleaning_kafka, unique("flow"))

    def beats(topic):
        return [m for m in client.read_to_end(flow.target, topic) if flow.topic.encode() in m.key()]

    with flow.task("Heartbeat"):
        eventually(lambda: bool(beats("heartbeats")))
    with flow.task("Source", {"heartbeats.replication.enabled": "true"}):
        flow.produce(range(10))
        flow.await_copy(9)
        eventually(lambda: bool(beats(f"{flow.topic}.heartbeats")))
    flow.commit(7, metadata="kept")
    with flow.task("Checkpoint") as task:
        eventually(lambda: bool(task.error or flow.emitted()))
    assert (task.error, task.trace) == (None, None)
    jars = classpath("org.apache.kafka:connect-mirror-client:4.0.0")
    compiler = [java(), "-jar", classpath("org.eclipse.jdt:ecj:3.43.0"), "-21", "-proc:none"]
    program = Path(__file__).with_name("ReadCheckpoints.java")
    subprocess.run([*compiler, "-cp", jars, "-d", tmp_path, program], check=True)
    beat = beats(f"{flow.topic}.heartbeats")[0]
    arguments = ["ReadCheckpoints", flow.target, flow.topic, flow.topic]
    arguments += [beat.key().hex(), beat.value().hex()]
    printed = subprocess.check_output([java(), "-cp", f"{jars}:{tmp_path}", *arguments], text=True)
    [at] = (at for at, n in flow.numbers(flow.target, flow.copy).items() if n == 7)
    # The test's client commits metadata with a closing NUL.
    *lines, heartbeat = printed.replace("\0", "").splitlines()
    assert lines == [f"{flow.copy}-0 {at} kept", "true", "1"]
    source, target, stamp = heartbeat.split()
    assert (source, target) == (flow.topic, "target")
    assert abs(int(stamp) - beat.timestamp()[1]) < 600_000


async def test_a_checkpoint_is_written_once_also_after_a_restart_and_mended(flow):
    flow.mirror(range(5))
    flow.commit(3)
    flow.commit(1, "-left-out")
    config = flow.config("Checkpoint", {"groups.exclude": ".*-left-out"})
    plan = make_plan(config, WorkerSettings.parse({"bootstrap.servers": flow.target})[0])
    with ExitStack() as stack:
        first, second = (Checkpointer(plan.settings, plan.worker, stack) for _ in range(2))
        await first.emit()
        await second.emit()
        assert flow.emitted() == [(3, 3)]
        [stale] = client.read_to_end(flow.target, flow.checkpoints)
        flow.commit(1000)
        await second.emit()
        client.produce(
            flow.target, flow.checkpoints, [{"key": stale.key(), "value": stale.value()}]
        )
        await second.emit()
    assert flow.emitted() == [(3, 3), (1000, 5), (3, 3), (1000, 5)]


async def test_a_round_reads_only_what_is_new(flow, checkpointer, monkeypatch):
    flow.mirror(range(5))
    flow.commit(3)
    await checkpointer.sync()
    monkeypatch.setattr(log, "read_between", None)
    flow.commit(4)
    assert await checkpointer.sync() == []
    assert flow.synced() == 4


async def test_sync_never_lowers_an_offset_and_leaves_a_group_with_members(flow, checkpointer):
    flow.mirror(range(10))
    flow.commit(3)
    flow.commit(6, on_target=True)
    assert await checkpointer.sync() == []
    assert flow.synced() == 6
    flow.commit(8)
    with flow.member(on_target=True):
        assert await checkpointer.sync() == []
        assert flow.synced() == 6
    await checkpointer.sync()
    assert flow.synced() == 8


async def test_retention_on_either_side_moves_a_group_to_what_is_left(flow, checkpointer):
    flow.produce(range(10))
    client.delete_records(flow.source, flow.topic, 0, 4)
    flow.mirror([10])
    flow.commit(2)
    assert await checkpointer.sync() == []
    assert flow.synced() == 0
    client.delete_records(flow.target, flow.copy, 0, 3)
    assert await checkpointer.sync() == []
    assert flow.synced() == 3


@pytest.mark.parametrize("side", ["source", "target"])
async def test_a_recreated_topic_is_reported_and_not_translated(flow, checkpointer, side):
    flow.mirror(range(5))
    bootstrap, topic = (flow.source, flow.topic) if side == "source" else (flow.target, flow.copy)
    client.delete_topic(bootstrap, topic)
    client.create_topic(bootstrap, topic)
    client.produce(bootstrap, topic, [b"0"] * 9)
    flow.commit(3)
    [problem] = await checkpointer.sync()
    assert f"{flow.copy} partition 0 gets no checkpoints: it or its source was recreated" in problem
    assert flow.synced() < 0


def test_heartbeats_come_from_the_first_task_only(flow):
    def beats(alias):
        key = b"".join(struct.pack(">h", len(n)) + n.encode() for n in (flow.topic, alias))
        return [m.value() for m in client.read_to_end(flow.target, "heartbeats") if m.key() == key]

    often = {"emit.heartbeats.interval.seconds": "0.1", "source.cluster.bootstrap.servers": ""}
    with (
        flow.task("Heartbeat", often | {"target.cluster.alias": "idle"}, index=1) as second,
        flow.task("Heartbeat", often) as first,
    ):
        eventually(lambda: len(beats("target")) > 2)
    version, stamp = struct.unpack(">hq", beats("target")[-1])
    assert (version, beats("idle"), first.error, second.error) == (0, [], None, None)
    assert abs(stamp / 1000 - time.time()) < 600


def test_an_unreachable_source_shows_in_status_and_does_not_fail_the_task(flow):
    address = f"127.0.0.1:{free_port()}"
    with flow.task("Checkpoint", {"source.cluster.bootstrap.servers": address}) as task:
        eventually(lambda: address in (task.trace or ""))
    assert task.error is None


@pytest.mark.parametrize(
    ("follows", "topic"), [("true", "a_checkpoints_internal"), ("false", "a.checkpoints.internal")]
)
def test_the_checkpoints_topic_honours_the_separator_switch(follows, topic):
    config = {
        "name": "c",
        "connector.class": "checkpoints",
        "source.cluster.alias": "a",
        "source.cluster.bootstrap.servers": "127.0.0.1:1",
        "replication.policy.separator": "_",
        "replication.policy.internal.topic.separator.enabled": follows,
    }
    assert make_plan(config, WorkerSettings.parse({})[0]).settings.checkpoints_topic == topic
