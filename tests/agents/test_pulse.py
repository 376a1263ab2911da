"""Figures from counters, what is sent of them, and how those of several workers add up."""

import asyncio
import math
from types import SimpleNamespace

from prometheus_client import REGISTRY

from tailrace.agents import lag_watch
from tailrace.agents.lag_meter import Lag
from tailrace.agents.lag_report import LagReport
from tailrace.agents.pulse import Rates
from tailrace.agents.pulse_post import changes_since
from tailrace.core import metrics
from tailrace.core.positions import TopicPartition
from tailrace.tables.pulses import Figures, LagSummary, Pulse, Pulses
from tailrace.tables.series import KEPT_SECONDS, STEP_SECONDS, STEPS
from tailrace.tables.specs import Spec
from tests.support.waiting import eventually

NOW = 1_800_000_000


def pulse(worker="a", time=NOW, **connectors):
    sizes = {"memory_used": 0, "memory_limit": 1, "is_whole": True}
    return Pulse(worker=worker, version="1", time=time, interval=5, connectors=connectors, **sizes)


def test_rates_cover_a_step_and_a_freed_counter_is_no_fall(unique):
    name, rates, seen = unique("rates"), Rates(), []
    for at, records in ((0, 0), (5, 50), (10, 150), (15, 0), (20, 0)):
        metrics.RECORDS_READ.labels(name).inc(records)
        seen.append(rates.figures(at, {})[name].records_per_second)
    assert seen == [0, 10, 20, 15, 0]

    metrics.LAG.labels(name, "t", 0).set(1)
    metrics.keep_only(name.__ne__)
    assert not [s for m in REGISTRY.collect() for s in m.samples if name in s.labels.values()]
    metrics.RECORDS_READ.labels(name).inc()
    assert rates.figures(25, {})[name].records_per_second == 0


def test_idle_connectors_add_nothing_to_a_pulse():
    idle = {f"idle-{n}": Figures(last_commit=n, lag=LagSummary(records=0)) for n in range(500)}
    first, second = (pulse(busy=Figures(records_per_second=rate), **idle) for rate in (7, 0))
    change = changes_since(first, second).pack()
    assert len(change) < 200
    pulses = Pulses()
    for data in (first.pack(), change):
        pulses.take(Pulse.unpack(data), NOW)
    assert pulses.heard["a"].connectors == second.connectors

    pulses.take(changes_since(second, pulse(**idle)), NOW)
    assert "busy" not in pulses.totals(NOW)


def test_junk_and_newer_formats_are_ignored():
    newer = pulse().model_copy(update={"format": 99}).pack()
    assert [Pulse.unpack(data) for data in (b"", b"junk", pulse().pack()[:20], newer)] == [None] * 4


def test_workers_add_up_whatever_their_clocks_say():
    pulses, late = Pulses(), NOW - 9000
    old = Figures(records_per_second=1, skipped=2, last_commit=NOW - 60, lag=LagSummary(records=9))
    new = Figures(records_per_second=4, skipped=1, last_commit=late - 3, lag=LagSummary(records=5))
    pulses.take(pulse("a", c=old), NOW)
    pulses.take(pulse("b", late, c=new), NOW)
    assert pulses.totals(NOW)["c"] == (5, 0, 3, NOW - 3, new.lag)
    assert pulses.totals(NOW + 60)["c"] == (0, 0, 3, NOW - 3, None)

    pulses.note_members(["a"], NOW)
    assert pulses.totals(NOW)["c"] == (1, 0, 3, NOW - 3, old.lag)
    pulses.take(pulse("b", late, c=new), NOW)
    assert pulses.totals(NOW)["c"].skipped == 3

    pulses.note_members(["a"], NOW + 2 * KEPT_SECONDS)
    assert ([*pulses.heard], pulses.totals(NOW)["c"].skipped) == (["a"], 3)
    pulses.keep_only(lambda name: False)
    assert pulses.totals(NOW) == {}


def test_the_series_keep_an_hour_and_leave_gaps_open():
    pulses, end = Pulses(), NOW + 2 * KEPT_SECONDS
    for at in range(NOW, end + 1, STEP_SECONDS):
        figures = Figures(records_per_second=at - NOW)
        pulses.take(pulse(time=at, c=figures, d=Figures(records_per_second=0.5)), at)
        if at != end - STEP_SECONDS:
            pulses.record(at)
    points = pulses.series.points("c", end)
    assert len(points) == STEPS - 1
    assert all(point["records_per_second"] == point["time"] - NOW for point in points)
    total = pulses.series.points(None, end)[-1]
    assert (total["records_per_second"], total["lag_records"]) == (end - NOW + 0.5, None)
    assert pulses.series.points("c", end + KEPT_SECONDS) == []


def test_a_summary_names_what_is_unknown_or_lost(unique):
    report = LagReport(unique("summary"), buffers=False)
    done = Lag(TopicPartition("t", 0), 5, 5, 0, 0.0, math.inf)
    behind = Lag(TopicPartition("t", 1), 1, 5, 4, 9.0, 7000.5, "retention.ms")
    unknown = Lag(TopicPartition("t", 2), notes=["it has no leader"])
    summary = report.update([unknown, behind, done])
    assert (summary.records, summary.seconds, summary.retention_left_seconds) == (4, 9, 7000)
    assert summary.note == f"{unknown.origin}: it has no leader"
    assert report.update([unknown, done]).retention_limit == "unknown"
    assert report.update([unknown]).records is None
    lost = report.update([Lag(done.origin, 1, 5, 2, 9.0, 0.0, lost=2)])
    assert (lost.retention_limit, "has deleted" in lost.warning) == ("lost", True)
    report.clear()


def test_a_sink_that_fills_a_file_is_at_risk_only_past_half_of_a_short_retention(unique):
    report = LagReport(unique("sink"), buffers=True)
    ages = [Lag(TopicPartition("t", 0), 1, 5, 4, s, 1800 - s, "retention.ms") for s in (1, 60, 901)]
    assert [bool(report.update([lag]).warning) for lag in ages] == [False, False, True]
    report.clear()


async def test_lag_turns_unknown_while_its_measurement_hangs(unique, monkeypatch):
    name, answers = unique("hanging"), asyncio.Queue()
    spec = Spec(name=name, state="RUNNING")
    cluster = SimpleNamespace(
        me="a", workers=("a",), specs=SimpleNamespace(existing=lambda: [spec])
    )

    async def open_meter(*_):
        return SimpleNamespace(brokers=(), take=lambda _: answers.get())

    def gauge():
        labels = {"connector": name, "topic": "t", "partition": "0"}
        return REGISTRY.get_sample_value("tailrace_uncopied_records", labels)

    async def until(check):
        await asyncio.to_thread(eventually, check)

    monkeypatch.setattr(lag_watch.LagWatch, "_open", open_meter)
    for constant in ("ROUND_SECONDS", "INTERVAL"):
        monkeypatch.setattr(lag_watch, constant, 0.01)
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(lag_watch, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    watch = lag_watch.LagWatch(cluster)
    watching = asyncio.create_task(watch.run())

    def is_unknown_later():
        now.seconds += lag_watch.OVERDUE_SECONDS
        return gauge() is None

    try:
        answers.put_nowait([Lag(TopicPartition("t", 0), 1, 5, 4, 9.0, math.inf)])
        await until(lambda: gauge() == 4)
        await until(is_unknown_later)
        assert watch.summaries() == {name: lag_watch.OVERDUE}
    finally:
        watching.cancel()
