"""How holds and approvals are stored. Faust is never started."""

import random

import faust
import pytest

from tailrace.agents import run as runs
from tailrace.agents.plan import plan_of
from tailrace.config.worker import WorkerSettings
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import TopicPartition
from tailrace.service import connectors
from tailrace.service.holds import MAX_APPROVALS, Choice, Resolving
from tailrace.service.repairs import resolve
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import Hold, pack, unpack
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report

WORKER, _ = WorkerSettings.parse({"bootstrap.servers": "127.0.0.1:1"})
MIRROR = {
    "name": "a",
    "connector.class": "mirror",
    "source.cluster.alias": "east",
    "source.cluster.bootstrap.servers": "127.0.0.1:1",
}


def gap(index, extra=""):
    tp = TopicPartition(f"orders-{index // 4}", index % 4)
    cause = f"{tp} has lost offsets {index * 7919} to {index * 104_729} to retention{extra}"
    return Held(tp, cause, "raise retention.ms", WayOut.of("go on without them", index))


def cut(text, length):
    return text[:length]


def test_thousands_of_holds_fit_in_a_small_row():
    holds = [gap(index) for index in range(2000)]
    packed = pack(holds, cut)
    assert len(packed) < 100_000
    expected = {(*held.partition, held.cause, held.fix, *held.way_out, None) for held in holds}
    assert set(unpack(packed)) == expected


def test_holds_that_do_not_repeat_are_cut_short():
    noise = random.Random(1).randbytes
    packed = pack([gap(index, noise(900).hex()) for index in range(2000)], cut)
    assert len(packed) < 300_000
    assert 100 < len(unpack(packed)) < 2000


def test_rows_from_before_holds_still_open():
    report = Report.decode(b'{"format":1,"state":"RUNNING","run":"r","trace":null}')
    assert (report.held, unpack(report.holds)) == (0, [])
    assert Spec.decode(b'{"format":1,"name":"a","replay":""}').resolved == []


@pytest.fixture
async def cluster():
    return Cluster(faust.App("holds"), WORKER)


async def test_holds_are_scrubbed_and_end_with_their_task(cluster, monkeypatch):
    async def run_task(app, plan, index, budget, stop, report, report_holds, *_, **__):
        report_holds([Held(TopicPartition("t", 0), "open-sesame is refused", "drop open-sesame")])
        await run.pack_holds()
        seen.append(run.report)
        raise ZeroDivisionError

    monkeypatch.setattr(runs, "run_task", run_task)
    cluster.scrubber.learn({"password": "open-sesame"}, ["password"])
    seen, run = [], runs.Run(cluster, None, Spec(name="a", tasks=1, config=MIRROR), 0)
    await run.running
    await run.pack_holds()
    (hold,) = unpack(seen[0].holds)
    assert (seen[0].held, "refused" in hold.cause, "sesame" in str(hold)) == (1, True, False)
    assert (run.report.state, run.report.held, run.report.holds) == ("FAILED", 0, "")


def test_approvals_join_the_users_own():
    spec = Spec(name="a", state="RUNNING", config=MIRROR | {"tailrace.resolved": "x, y"})
    plan = plan_of(spec.model_copy(update={"resolved": ["z"]}), WORKER)
    assert plan.settings.resolved == ("x", "y", "z")


@pytest.fixture
async def service(cluster, monkeypatch):
    """With a running mirror that has one approval, and with changes stored at once."""

    async def submit(_, spec):
        spec = spec.model_copy(update={"revision": spec.revision + 1})
        cluster.specs._index(f'["a",{spec.revision}]'.encode(), spec.encode())
        return spec

    async def catch_up(_):
        pass

    monkeypatch.setattr(connectors, "submit", submit)
    monkeypatch.setattr(cluster, "catch_up", catch_up)
    await submit(cluster, Spec(name="a", state="RUNNING", tasks=1, config=MIRROR, resolved=["z"]))
    return connectors.Connectors(cluster)


async def test_a_hold_with_no_way_out_is_refused_with_its_fix(cluster, service):
    holds = [gap(0), Held(TopicPartition("shut", 0), "it may not be read", "grant Read")]
    report = Report(state="RUNNING", run="", held=5, holds=pack(holds, cut))
    cluster.workers = ("http://w:1",)
    cluster.statuses._index(b'["a",0,"http://w:1"]', report.encode())
    assert (await service.holds("a"))["unlisted"] == 3
    with pytest.raises(connectors.Conflict, match=r"may not be read\. Fix: grant Read"):
        await resolve(cluster, "a", Choice("shut"), dry_run=False)

    reply = await resolve(cluster, "a", Choice(), dry_run=True)
    assert [hold["topic"] for hold in reply["approved"] + reply["remaining"]] == [
        "orders-0",
        "shut",
    ]
    assert cluster.specs["a"].resolved == ["z"]
    await resolve(cluster, "a", Choice(), dry_run=False)
    assert cluster.specs["a"].resolved == ["z", holds[0].way_out.token]
    assert (await service.holds("a"))["holds"] == []


async def test_approvals_outlive_a_config_but_not_their_connector(service):
    await service.patch("a", {"topics": "other"})
    assert (await service.plan("a")).settings.resolved == ("z",)
    await service.delete("a")
    await service.put("a", MIRROR)
    assert (await service.plan("a")).settings.resolved == ()


def test_a_choice_shows_all_that_its_tokens_approve():
    holds = [Hold("t", index, "", "", "", token) for index, token in enumerate(["x", "x", "y", ""])]
    assert Resolving.of(holds, Choice("t", 0)) == (holds[:2], [])
    assert Resolving.of(holds, Choice("u")) == ([], [])
    everything = Resolving.of(holds, Choice())
    assert everything == (holds[:3], holds[3:])
    kept = everything.tokens_after(["x", *map(str, range(MAX_APPROVALS))])
    assert (len(kept), kept[0], set(kept[-2:])) == (MAX_APPROVALS, "2", {"x", "y"})
