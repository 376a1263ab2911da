"""One connector's pages, and the ways to get it going again."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, SECRET, warehouse_keys
from tests.support.kafka import create_topic, delete_records, produce, read_to_end
from tests.support.waiting import eventually


@pytest.fixture
def lake(probe, tmp_path, minio, bucket):
    return {
        "connector.class": "iceberg",
        "topics": probe.topic,
        "value.converter": "json",
        "iceberg.catalog.type": "jdbc",
        "iceberg.catalog.uri": f"jdbc:sqlite:{tmp_path}/catalog.db",
        **warehouse_keys(minio, bucket),
        "iceberg.tables": "shop.orders",
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.control.commit.interval-ms": "500",
        "errors.deadletterqueue.topic.name": f"{probe.topic}-letters",
        "errors.deadletterqueue.topic.replication.factor": "1",
    }


def test_a_connector_from_failure_to_deletion(console, worker, probe):
    probe.set_fault("fatal")
    worker.create(probe.name, probe.config | {"probe.pin": SECRET, "probe.endpoint": MARKUP})
    console.open(probe.path)
    tasks = console.panel("Tasks")
    console.until(tasks, f"pin ******** at {MARKUP}")
    expect(tasks).to_contain_text(worker.api("GET", "/workers")["workers"][0]["id"])
    console.look("connector-failed")

    console.link("Logs").click()
    expect(console.field("Log lines")).to_contain_text(MARKUP)
    console.look("logs")
    console.field("Filter the lines").fill("onerror")
    expect(console.field("Log lines").get_by_role("listitem").first).to_contain_text(MARKUP)
    console.link("Status").click()

    probe.set_fault(None)
    for restart in ("Restart failed", "Restart task 0", "Restart"):
        starts = probe.events().count("start")
        console.button(restart).click()
        eventually(lambda starts=starts: probe.events().count("start") > starts)
        console.until(tasks, "running")
    for verb, shown in (("Pause", "paused"), ("Resume", "running"), ("Stop", "has no tasks")):
        console.button(verb).click()
        console.until(tasks, shown)

    console.button("Delete…").click()
    console.confirm("Delete")
    expect(console.dialog).to_contain_text("not the connector's name")
    console.look("delete")
    assert worker.api("GET", "/connectors") == [probe.name]
    console.expected_failures.append("status of 404")
    console.field("Type its name to confirm").fill(probe.name)
    console.confirm("Delete")
    expect(console.page.get_by_text("There are no connectors yet")).to_be_visible()


def test_a_rate_limit_shows_in_the_history_and_is_rolled_back(console, worker, probe):
    key = "tailrace.rate.limit.records"
    worker.create(probe.name, probe.config | {"probe.pin": SECRET}, "STOPPED")
    console.open(f"{probe.path}/config")
    console.expected_failures.append("/config .*status of 400")
    console.button("Change limit…").click()
    console.field("Records per second").fill("fast")
    console.confirm("Save")
    expect(console.dialog.get_by_role("alert")).to_contain_text(key)
    console.field("Records per second").fill("250")
    console.look("rate-limit")
    console.confirm("Save")
    expect(console.panel("Rate limit")).to_contain_text("250")
    console.look("config")
    assert worker.config(probe.name)[key] == "250"

    console.link("History").click()
    expect(console.page.locator("ins").first).to_have_text(f"+ {key}=250")
    console.look("history")
    console.button("Roll back to this…").click()
    expect(console.dialog.locator("del")).to_contain_text(f"{key}=250")
    assert key in worker.config(probe.name)
    console.confirm("Roll back")
    console.told("Rolled back")
    assert key not in worker.config(probe.name)


def test_a_rollback_does_what_it_has_shown_and_offers_the_old_secrets(console, worker, probe):
    worker.create(probe.name, probe.config | {"probe.pin": SECRET}, "STOPPED")
    worker.api("PATCH", f"{probe.path}/config", {"probe.pin": "mistyped"})
    console.open(f"{probe.path}/history")
    console.button("Roll back to this…").click()
    expect(console.dialog).to_contain_text("probe.pin has the present value")
    console.dialog.get_by_label("Also bring back the secrets").check()
    expect(console.dialog.locator("ins")).to_have_text(["+ probe.pin=********"])
    console.look("rollback")
    worker.api("PATCH", f"{probe.path}/config", {"tasks.max": "2"})
    console.confirm("Roll back")
    expect(console.dialog.get_by_role("alert")).to_contain_text("has changed meanwhile")
    expect(console.dialog).to_contain_text("tasks.max=2")
    console.confirm("Roll back")
    console.told("Rolled back")
    same = worker.api("PATCH", f"{probe.path}/config?dryRun=true", {"probe.pin": SECRET})
    assert same["action"] == "none"


def test_the_log_tells_of_a_worker_that_has_gone_and_follows_in_whole_pages(console):
    failures = [{"task": 1, "worker": "gone:8083", "trace": MARKUP}]
    reply = {"lines": [], "next": "a.1", "missing": [], "failures": failures}
    console.page.route("**/logs?*", lambda route: route.fulfill(json=reply))
    with console.page.expect_request("**/logs?lines=1000&after=a.1"):
        console.open("/connectors/any/logs")
    expect(console.panel("Logs")).to_contain_text(f"gone:8083, which has gone: {MARKUP}")


def test_a_chart_does_not_give_an_old_point_as_the_present(console):
    script = """async (time) => {
        const { charts } = await import("./lib/chart.js");
        const points = [{ time: 1000, records_per_second: 7 }];
        return charts({ time, step_seconds: 10, points }).querySelector(".reading").textContent;
    }"""
    console.open(token=None)
    assert [console.page.evaluate(script, time) for time in (1015, 1100)] == ["7", "\N{EN DASH}"]


def test_a_poison_record_is_skipped_listed_and_replayed(console, worker, kafka, probe, lake):
    produce(kafka.bootstrap, probe.topic, [b'{"id": 1}', MARKUP.encode(), b'{"id": 2}'])
    worker.create(probe.name, lake)
    console.open(probe.path)
    console.until(console.panel("Tasks"), "failed")
    console.button("Skip record…").click()
    console.confirm("Cancel")
    console.button("Skip…").click()
    topic = lake["errors.deadletterqueue.topic.name"]
    expect(console.dialog.locator("tbody td")).to_contain_text(
        [probe.topic, "0", "1", "JSON", topic]
    )
    console.look("skip")
    console.confirm("Skip")
    console.told("Skipped 1 record.")
    console.until(console.panel("Tables"), "shop.orders")
    assert MARKUP.encode() in [letter.value() for letter in read_to_end(kafka.bootstrap, topic)]
    console.look("connector")

    console.link("Dead letters").click()
    expect(console.panel("Dead letters")).to_contain_text(re.compile("waiting.*VALUE_CONVERTER"))
    console.look("dead-letters")
    hoist = "org.apache.kafka.connect.transforms.HoistField$Value"
    mend = {"transforms": "h", "transforms.h.type": hoist, "transforms.h.field": "text"}
    worker.api("PATCH", f"{probe.path}/config", mend | {"value.converter": "string"})
    console.button("Replay…").click()
    console.confirm("Replay")
    console.told("The replay has begun.")
    eventually(lambda: not worker.api("GET", f"{probe.path}/dead-letters")["letters"])
    console.field("Include replayed").check()
    expect(console.panel("Dead letters").locator("tbody")).to_contain_text("replayed")


def test_lag_is_charted_and_a_hold_is_resolved(console, worker, kafka, unique):
    topic = unique("orders")
    create_topic(kafka.bootstrap, topic)
    produce(kafka.bootstrap, topic, [b"copied"])
    config = {"connector.class": "mirror", "topics": topic, "source.cluster.alias": "east"}
    config |= {
        f"{side}.cluster.bootstrap.servers": kafka.bootstrap for side in ("source", "target")
    }
    worker.create(topic, config | {"replication.factor": "1"})
    path = f"/connectors/{topic}"
    eventually(lambda: bool(worker.api("GET", f"{path}/offsets")["offsets"]))
    worker.api("PUT", f"{path}/stop")
    eventually(lambda: not worker.api("GET", f"{path}/status")["tasks"])
    produce(kafka.bootstrap, topic, [b"lost", b"lost", b"kept"])
    delete_records(kafka.bootstrap, topic, 0, 3)

    console.open(f"{path}/lag")
    expect(console.panel("Lag by partition")).to_contain_text("offsets 1 to 2 were deleted")
    console.look("lag")
    console.link("Status").click()
    console.button("Resume").click()
    console.until(console.panel("Held partitions"), topic)
    console.look("holds")
    console.button("Resolve…").click()
    expect(console.dialog).to_contain_text(
        worker.api("GET", f"{path}/holds")["holds"][0]["resolve"]
    )
    console.confirm("Resolve")
    eventually(lambda: len(read_to_end(kafka.bootstrap, f"east.{topic}")) == 2)
    expect(console.panel("Held partitions")).to_have_count(0)
    expect(console.page.get_by_role("img", name="Records per second: now")).to_be_visible()
