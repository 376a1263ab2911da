"""Rates, lag and staleness, on real workers."""

import json
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tailrace.agents.placement import place
from tailrace.agents.pulse import VERSION
from tailrace.app.cli import main
from tailrace.tables.pulses import Pulse
from tailrace.testing.sandbox import Kafka
from tests.support import kafka as client
from tests.support.monitoring import names_in_use
from tests.support.probe import Probe
from tests.support.secured import SecuredKafka
from tests.support.waiting import eventually

HOUR = 3600
TOLERANT = {"errors.tolerance": "all", "value.converter": "json"}
TOLERANT |= {"value.converter.schemas.enable": "false"}


def row(worker, name):
    return next(c for c in worker.request("GET", "/overview")[1]["connectors"] if c["name"] == name)


def samples(worker):
    families = text_string_to_metric_families(worker.request("GET", "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def tailrace(worker, *args):
    return CliRunner().invoke(main, [*args, "--url", worker.url])


def name_on(worker, workers, stem):
    urls = tuple(sorted(each.url for each in workers))
    return next(f"{stem}{n}" for n in range(99) if place(f"{stem}{n}", 0, urls) == worker.url)


@pytest.fixture(scope="module")
def site(new_worker, tmp_path_factory):
    """The first worker has a connector that runs, one that has failed and one that is paused."""
    with Kafka(heap_mb=256) as kafka:
        own = {"rest.advertised.host.name": "127.0.0.1"}
        workers = [new_worker("site", own, bootstrap=kafka.bootstrap) for _ in range(2)]
        first, second = workers
        with first, second:
            probes = {}
            for role in ("busy", "broken", "paused"):
                client.create_topic(kafka.bootstrap, role, 1, {"retention.ms": 10 * HOUR * 1000})
                probes[role] = Probe(
                    name_on(first, workers, role), role, tmp_path_factory.mktemp(role)
                )
            site = SimpleNamespace(kafka=kafka, first=first, second=second, **probes)
            for topic, hours in (("broken", 2), ("paused", 9.5)):
                old = {"value": b"{}", "timestamp": int((time.time() - hours * HOUR) * 1000)}
                client.produce(kafka.bootstrap, topic, [old] * 3)
            client.produce(kafka.bootstrap, "busy", [b"{}", b"{"])
            site.broken.set_fault("fatal")
            site.broken.put(second, {"probe.pin": "pin-1234"})
            site.busy.put(second, TOLERANT)
            paused = {"name": site.paused.name, "config": site.paused.config}
            second.request("POST", "/connectors", paused | {"initial_state": "PAUSED"})
            yield site


def has_settled(site):
    rows = site.second.request("GET", "/overview")[1]["connectors"]
    assert [(each["health"], each["lag_records"]) for each in rows] == [
        ("failed", 3),
        ("at-risk", 3),
        ("running", 0),
    ]
    assert rows[2]["skipped_records"] == 1
    return rows


def test_another_worker_shows_the_lag_of_failed_and_paused_sinks_worst_first(site):
    broken, paused, busy = eventually(lambda: has_settled(site))
    assert broken["tasks"] == {"total": 1, "running": 0, "failed": 1}
    assert broken["problem"].startswith("pin ********")
    assert (broken["lag_seconds"] // HOUR, broken["retention_left_seconds"] // HOUR) == (2, 7)
    assert (paused["state"], paused["retention_limit"]) == ("PAUSED", "retention.ms")
    assert "within the hour" in paused["problem"]
    assert (busy["retention_limit"], busy["problem"]) == ("none", None)
    assert busy["commit_age_seconds"] >= 0

    status = site.paused.status(site.second)
    assert status.keys() == {"name", "connector", "tasks", "type"}
    assert status["connector"]["trace"] == paused["problem"]
    assert site.second.request("GET", f"{site.paused.path}/status?lag=true")[1]["lag_records"] == 3
    assert site.second.request("GET", "/connectors/none/series")[0] == 404


def test_the_verbs_show_the_same(site):
    eventually(lambda: has_settled(site))
    lines = [line.split() for line in tailrace(site.second, "top").stdout.splitlines()[1:]]
    assert [line[:3] for line in lines] == [
        [site.broken.name, "failed", "0/1"],
        [site.paused.name, "at-risk", "0/1"],
        [site.busy.name, "running", "1/1"],
    ]
    assert "7h 5" in tailrace(site.second, "status", site.broken.name).stdout
    workers = json.loads(tailrace(site.second, "workers", "-o", "json").stdout)["workers"]
    assert {(f"http://{each['id']}", each["version"], each["tasks"]) for each in workers} == {
        (site.first.url, VERSION, 1),
        (site.second.url, VERSION, 0),
    }
    assert tailrace(site.second, "workers").stdout.count("128 MiB") == 2


def test_a_worker_exports_all_that_the_alerts_and_the_dashboard_name(site):
    eventually(lambda: has_settled(site))
    exported = {sample.name: sample.labels.keys() for sample in samples(site.first)}
    for metrics, labels in names_in_use():
        assert exported.keys() >= set(metrics)
        assert labels <= {label for metric in metrics for label in exported[metric]}
    assert "tailrace_lag_seconds" not in {sample.name for sample in samples(site.second)}


def test_only_what_changes_is_sent_and_the_rest_reaches_the_series(site):
    def last_pulses():
        messages = client.read_to_end(site.kafka.bootstrap, "__tailrace-site-pulses")
        sent = [each for each in messages if each.key().decode().startswith(site.first.url)]
        return [Pulse.unpack(each.value()) for each in sent]

    eventually(lambda: has_settled(site))
    eventually(lambda: site.busy.name not in last_pulses()[-1].connectors, interval=1)
    assert any(
        pulse.connectors[site.busy.name].records_per_second
        for pulse in last_pulses()
        if site.busy.name in pulse.connectors
    )
    for path, lag in ((site.broken.path, 3), ("/overview", 6)):
        series = site.second.request("GET", f"{path}/series")[1]
        assert series["points"][-1]["lag_records"] == lag


@pytest.mark.slow
def test_a_deleted_connectors_series_are_freed(site, tmp_path):
    """If they were only hidden, a new connector of its name would show them."""
    probe = Probe(name_on(site.first, [site.first, site.second], "gone"), "busy", tmp_path)

    def names():
        return {each.name for each in samples(site.first) if probe.name in each.labels.values()}

    probe.put(site.first, TOLERANT)
    try:
        eventually(lambda: row(site.first, probe.name)["skipped_records"] == 1)

        def is_freed():
            site.first.request("DELETE", probe.path)
            time.sleep(1)
            new = {"name": probe.name, "config": probe.config, "initial_state": "STOPPED"}
            site.first.request("POST", "/connectors", new)
            return "tailrace_records_skipped_total" not in names()

        eventually(is_freed, interval=0)
    finally:
        site.first.request("DELETE", probe.path)


def test_status_answers_and_is_marked_stale_while_kafka_is_away(site):
    eventually(lambda: has_settled(site))
    worker, began = site.second, time.time()
    site.kafka.freeze()
    try:
        stale = eventually(lambda: site.busy.status(worker).get("stale", False))
        assert stale["since"] <= began + 1
        assert site.kafka.bootstrap in stale["reason"]
        listed = worker.request("GET", "/connectors?expand=status")[1]
        assert all("stale" in each["status"] for each in listed.values())
        assert worker.request("GET", "/overview")[1]["stale"]["since"] == stale["since"]
        for verb in ("status", "list", "top", "workers"):
            assert "stale: as of" in tailrace(worker, verb).stderr
        assert [each.value for each in samples(worker) if each.name == "tailrace_kafka_up"] == [0]
    finally:
        site.kafka.thaw()
    eventually(lambda: "stale" not in site.busy.status(worker))


@pytest.mark.slow
def test_figures_outlast_a_worker_and_reach_its_successor(site):
    eventually(lambda: has_settled(site))
    series = f"{site.broken.path}/series"
    killed_at = time.time()
    site.first.kill()
    try:
        eventually(lambda: "tailrace_lag_seconds" in {each.name for each in samples(site.second)})
        eventually(lambda: has_settled(site))
        assert len(site.second.request("GET", "/workers")[1]["workers"]) == 1
    finally:
        site.first.start()

    def knows_the_past():
        points = site.first.request("GET", series)[1]["points"]
        return any(each["time"] < killed_at and each["lag_records"] == 3 for each in points)

    eventually(knows_the_past)
    eventually(lambda: row(site.first, site.busy.name)["skipped_records"] == 1)


@pytest.mark.slow
def test_workers_that_may_not_create_the_topic_use_the_status_table(new_worker):
    def notices():
        rows = client.read_to_end(kafka.bootstrap, "__tailrace-least-status-changelog")
        return sum(map(bool, {r.key(): r.value() for r in rows if b"pulse" in r.key()}.values()))

    def overview():
        return first.request("GET", "/overview")[1]

    with SecuredKafka() as kafka:
        for role in ("specs-changelog", "status-changelog", "commands"):
            config = {} if role == "commands" else {"cleanup.policy": "compact"}
            client.create_topic(kafka.bootstrap, f"__tailrace-least-{role}", 1, config)
        rights = (
            "topic __tailrace-least-* Read Write DescribeConfigs",
            "group __tailrace-least Read",
        )
        kafka.allow("worker", *rights)
        keys = kafka.keys("MTLS", "worker")
        address = keys.pop("bootstrap.servers")
        first, second = (new_worker("least", keys, bootstrap=address) for _ in range(2))
        with first:
            with second:
                eventually(lambda: [w["version"] for w in overview()["workers"]] == [VERSION] * 2)
                assert "__tailrace-least-pulses" in overview()["note"]
            eventually(lambda: notices() == 1)
            client.create_topic(kafka.bootstrap, "__tailrace-least-pulses")
            eventually(lambda: overview()["note"] is None and notices() == 0, timeout=120)
