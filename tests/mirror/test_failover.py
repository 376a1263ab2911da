"""Failover and failback between real brokers."""

import socket
from contextlib import ExitStack

import orjson
import pytest
from click.testing import CliRunner
from confluent_kafka import TopicPartition as At

from tailrace.agents.mirror.rewind import resume_point
from tailrace.app.cli import main
from tailrace.core.errors import Transient
from tailrace.core.positions import TopicPartition
from tailrace.service import failover
from tailrace.service.connectors import Conflict
from tailrace.targets.kafka import mirrormaker, translation
from tailrace.testing.sandbox import Worker
from tailrace.testing.sandbox.server import free_port
from tests.support import kafka as client
from tests.support.checkpointed import Flow, rows
from tests.support.waiting import eventually

SOURCE = "source.cluster.bootstrap.servers"


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("flow"))


@pytest.fixture
def down():
    return {SOURCE: f"127.0.0.1:{free_port()}"}


async def emit(flow, settings=()):
    with ExitStack() as stack:
        return await flow.checkpointer(stack, settings).emit()


def picked(reply, *fields):
    return [tuple(row[field] for field in fields) for row in rows(reply)]


def test_the_command_shows_and_applies_a_failover(flow, unique, down):
    flow.mirror(range(5), range(5, 10))
    flow.produce(range(10, 13))
    for group in ("", " & co"):
        flow.commit(7, group)
    resumes_at, name = flow.offset_of(7, on_target=True), flow.config("Source")["name"]
    with Worker(flow.target, unique("cluster")) as worker:

        def run(*arguments):
            return CliRunner().invoke(main, ["--url", worker.url, "failover", *arguments])

        def create(kind, state, settings=()):
            config = flow.config(kind, settings)
            new = {"name": config["name"], "config": config, "initial_state": state}
            assert worker.request("POST", "/connectors", new)[0] == 201
            return config["name"]

        create("Source", "STOPPED")
        shown = run(name)
        row = f"{flow.topic} {flow.copy} 0 7 {resumes_at} live 3 (10-12) pending yes"
        assert (shown.exit_code, shown.stdout.splitlines()[1].split()) == (0, row.split())
        assert "connector.class=checkpoints" in shown.stderr
        assert flow.synced() < 0
        for result in ("committed", "unchanged"):
            applied = run(name, "--apply", "--group", flow.topic + " & co", "-o", "json")
            assert picked(orjson.loads(applied.stdout), "result") == [(result,)]
        assert (flow.synced(" & co"), flow.synced() < 0) == (resumes_at, True)
        unknown = run(name, "--apply", "--group", "nobody")
        assert (unknown.exit_code, "group nobody has no offsets" in unknown.stderr) == (3, True)
        assert run("missing").exit_code == 1
        assert "neither a mirror" in run(create("Heartbeat", "STOPPED")).stderr
        for query, body in (("?groups=a", None), ("", {"group": "a"}), ("?back=yes", None)):
            assert worker.request("POST", f"/connectors/{name}/failover{query}", body)[0] == 400

        checkpoints = create("Checkpoint", "RUNNING", {"sync.group.offsets.enabled": "false"})
        eventually(lambda: len(flow.emitted()) >= 2)
        assert worker.request("PATCH", f"/connectors/{checkpoints}/config", down)[0] == 200
        for either in (name, checkpoints):
            applied = run(either, "--apply")
            assert (applied.exit_code, "the source is down" in applied.stderr) == (0, True)
            assert "3 (10-12), last known" in applied.stdout
        assert flow.synced() == resumes_at


async def test_a_source_that_hangs_leaves_checkpoints_that_are_translated_afresh(flow, monkeypatch):
    flow.mirror(range(5))
    flow.produce(range(5, 9))
    flow.commit(8)
    await emit(flow)
    assert flow.emitted() == [(8, 5)]
    flow.mirror([9])
    monkeypatch.setattr(failover, "FIRST_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hanging = {SOURCE: f"127.0.0.1:{silent.getsockname()[1]}"}
        reply = await flow.fail_over(hanging, apply=True)
        with pytest.raises(Transient, match="a failback needs the source"):
            await flow.fail_over(hanging, back=True)
    assert (reply["source_up"], reply["problems"]) == (False, [])
    assert picked(reply, "basis", "exact", "result") == [("checkpoint", True, "committed")]
    assert flow.synced() == flow.offset_of(8, on_target=True)


async def test_with_the_source_down_and_no_checkpoints_it_says_what_to_do(flow, down):
    with pytest.raises(Conflict, match=r"no checkpoint connector.*--to-datetime"):
        await flow.fail_over(down, has_checkpoints=False)


async def test_checkpoints_of_another_log_are_never_used(flow, down):
    flow.mirror(range(5))
    flow.commit(3, "-stale")
    await emit(flow)
    for bootstrap, topic in ((flow.source, flow.topic), (flow.target, flow.copy)):
        client.delete_topic(bootstrap, topic)
        client.create_topic(bootstrap, topic)
    flow.mirror(range(9), settings={"name": f"{flow.topic}-again"})
    flow.commit(2, "-new")
    await emit(flow)
    key, value = mirrormaker.checkpoint(f"{flow.topic}-old", TopicPartition(flow.copy, 0), 4, 4, "")
    others = [{"key": key, "value": value}, {"key": b"junk", "value": b"junk"}]
    client.produce(flow.target, flow.checkpoints, others)
    reply = await flow.fail_over(down, apply=True)
    assert picked(reply, "result") == [("committed",), ("untranslated",), ("untranslated",)]
    assert ["another log" in reply["problems"][0], "recreated" in reply["problems"][1]] == [
        True
    ] * 2
    assert (flow.synced("-new"), flow.synced("-stale") < 0) == (2, True)


async def test_members_and_higher_offsets_on_the_target_are_left_alone(flow):
    flow.mirror(range(9))
    for group in ("-busy", "-further"):
        flow.commit(3, group)
    flow.commit(6, "-further", on_target=True)
    with flow.member("-busy", on_target=True), flow.member("-further"):
        reply = await flow.fail_over(apply=True)
    assert picked(reply, "result", "current_offset") == [("refused", None), ("kept", 6)]
    assert [group["still_active"] for group in reply["groups"]] == [False, True]
    [problem], [warning] = reply["problems"], reply["warnings"]
    assert f"{flow.topic}-busy is refused" in problem
    assert f"{flow.topic}-further is still active on the source" in warning
    await flow.fail_over(apply=True, lower=True)
    assert [flow.synced("-busy"), flow.synced("-further")] == [3, 3]


async def test_a_failback_reads_what_never_arrived_and_what_the_copy_deleted(flow):
    flow.produce([-1, -2], transaction="abort")
    flow.mirror(range(5), range(5, 10), range(10, 15))
    flow.produce(range(15, 18))
    for group in ("-done", "-idle", "-midway"):
        flow.commit(flow.offset_of(1), group)
    client.delete_records(flow.target, flow.copy, 0, 3)
    await flow.fail_over(apply=True)
    client.produce(flow.target, flow.copy, [b"100"] * 4)
    flow.commit(flow.offset_of(100, on_target=True), "-done", on_target=True)
    flow.commit(flow.offset_of(7, on_target=True), "-midway", on_target=True)
    reply = await flow.fail_over(back=True, apply=True)
    assert picked(reply, "to_offset", "exact", "result") == [
        (flow.offset_of(15), True, "committed"),
        (flow.offset_of(1), True, "unchanged"),
        (flow.offset_of(7), True, "committed"),
    ]
    with flow.consumer(flow.source, "-done") as consumer:
        assert consumer.committed([At(flow.topic, 0)], 30)[0].offset == flow.offset_of(15)


def reversed_keys(flow):
    return {
        "name": f"{flow.topic}-reverse",
        "source.cluster.alias": "target",
        "target.cluster.alias": flow.topic,
        SOURCE: flow.target,
        "target.cluster.bootstrap.servers": flow.source,
    }


async def test_the_other_flows_checkpoints_take_only_a_groups_own_progress_back(flow):
    flow.produce([-1], transaction="abort")
    flow.mirror(range(9))
    for group in ("", "-synced"):
        flow.commit(2, group, on_target=True)

    def on_source(group):
        with flow.consumer(flow.source, group) as consumer:
            return consumer.committed([At(flow.topic, 0)], 30)[0].offset

    with ExitStack() as stack:
        checkpointer = flow.checkpointer(stack, reversed_keys(flow))
        with flow.member(on_target=True) as member:
            assert await checkpointer.sync() == []
            assert on_source("") < 0
            member.commit(offsets=[At(flow.copy, 0, 6)], asynchronous=False)
        flow.commit(4, "-synced", on_target=True)
        assert await checkpointer.sync() == []
        await checkpointer.emit()
    assert (on_source(""), on_source("-synced") < 0) == (flow.offset_of(6), True)
    dead = reversed_keys(flow) | {SOURCE: f"127.0.0.1:{free_port()}"}
    assert picked(await flow.fail_over(dead), "to_offset") == [(flow.offset_of(6),)]


async def test_two_way_under_one_name_skips_neither_clusters_records(flow, down):
    flow.copy = flow.topic
    client.create_topic(flow.target, flow.topic)
    out = {"replication.policy.class": "IdentityReplicationPolicy"}
    back = out | reversed_keys(flow)
    sides = (flow.source, flow.topic), (flow.target, flow.topic)

    def write(side, numbers):
        client.produce(*sides[side], [b"%d" % number for number in numbers])

    def await_everywhere(*numbers):
        eventually(lambda: all({*numbers} <= {*flow.numbers(*side).values()} for side in sides))

    with flow.task("Source", out), flow.task("Source", back):
        write(0, range(3))
        await_everywhere(2)
        write(1, range(100, 103))
        await_everywhere(102)
    flow.commit(flow.offset_of(102, on_target=True) + 1, "-caught-up", on_target=True)
    reply = await flow.fail_over(out, back=True)
    assert picked(reply, "exact") == [(True,)]
    assert rows(reply)[0]["to_offset"] > flow.offset_of(102)
    write(0, range(3, 6))
    write(1, range(103, 106))
    with flow.task("Source", out), flow.task("Source", back):
        await_everywhere(5, 105)
    # The other mirror has stopped, and so never passes over this copy.
    with flow.task("Source", out):
        write(0, [6])
        await_everywhere(6)
    write(0, [7])
    write(1, [106])
    logs = [flow.numbers(*side) for side in sides]
    for side in (0, 1):
        offsets = [*logs[side], max(logs[side]) + 1]
        for offset in offsets:
            flow.commit(offset, f"-{side}-{offset:02}", on_target=bool(side))
        chosen = out | {"groups": f"{flow.topic}-{side}-.*"}
        reply = await flow.fail_over(chosen, back=bool(side))
        assert (reply["problems"], picked(reply, "from_offset")) == ([], [(n,) for n in offsets])
        for offset, resumes_at, is_exact in picked(reply, "from_offset", "to_offset", "exact"):
            read = {number for at, number in logs[side].items() if at < offset}
            unread = {*logs[1 - side].values()} - read
            first = min(at for at, number in logs[1 - side].items() if number in unread)
            ahead = {number for at, number in logs[1 - side].items() if at >= resumes_at}
            assert ahead == {number for at, number in logs[1 - side].items() if at >= first}
            assert ahead == unread or not is_exact, (side, offset)
        assert {None, translation.MIXED} <= {reason for (reason,) in picked(reply, "reason")}
        if not side:
            await emit(flow, chosen)
            later = await flow.fail_over(chosen | down)
            assert picked(later, "to_offset") == picked(reply, "to_offset")


async def test_a_rewind_goes_on_after_the_last_own_record_that_is_left(flow):
    flow.produce([-1, -2], transaction="abort")
    with flow.task("Source"):
        for start in (0, 5, 10):
            flow.produce(range(start, start + 5))
            flow.await_copy(start + 4)
            client.produce(flow.target, flow.copy, [b"-1"] * 2)
    copy = TopicPartition(flow.copy, 0)
    at = {number: offset for offset, number in flow.numbers(flow.target, flow.copy).items()}
    with flow.cluster() as target:
        for end, last in ((at[5], 4), (at[10], 9), (at[-1], 14)):
            point = await resume_point(target, flow.mirror_group, copy, end)
            assert point == (flow.offset_of(last) + 1, at[last] + 1)
        assert await resume_point(target, flow.mirror_group, copy, 0) is None
        assert await resume_point(target, "another", copy, at[10]) is None
