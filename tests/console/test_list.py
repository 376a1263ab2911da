"""The list of connectors, the workers, and the keyboard."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, SECRET, TOKEN, Console, path_of


def states(worker):
    return {row["name"]: row["state"] for row in worker.api("GET", "/overview")["connectors"]}


def test_failures_come_first_and_are_restarted_at_once(console, worker, probe):
    probe.set_fault("fatal")
    worker.create("a-stopped", probe.config, "STOPPED")
    worker.create("z-broken", probe.config | {"probe.pin": SECRET, "probe.endpoint": MARKUP})
    console.open()
    page, rows = console.page, console.page.locator("tbody tr")
    console.until(rows.first, re.compile(rf"failed.*z-broken.*pin \*+ at {re.escape(MARKUP)}"))
    console.look("list")

    console.button("stopped 1").click()
    expect(rows).to_have_text([re.compile("a-stopped")])
    console.button("all 2").click()
    page.get_by_label("Search connectors").fill("ONERROR")
    page.reload()
    expect(rows).to_have_text([re.compile("z-broken")])
    page.get_by_label("Search connectors").fill("")

    probe.set_fault(None)
    console.button("Restart all failed").click()
    expect(console.dialog.get_by_role("listitem")).to_have_text(["z-broken"])
    console.look("bulk")
    console.confirm("Restart")
    console.until(rows.first, re.compile("running.*z-broken"))

    console.link("Workers").click()
    [listed] = worker.api("GET", "/workers")["workers"]
    expect(rows).to_contain_text([re.compile(f"{listed['id']}{listed['version']}1.* of 128 MiB")])
    console.look("workers")


def test_bulk_actions_by_keyboard_reach_only_what_is_shown(console, worker, probe):
    for name in ("one", "three", "two"):
        worker.create(name, probe.config, "PAUSED")
    console.open()
    page, press = console.page, console.page.keyboard.press
    expect(console.link("two")).to_be_visible()
    page.keyboard.type("jxjxjxk")
    expect(console.link("three")).to_be_focused()
    page.keyboard.type("/tw")
    expect(page.get_by_text("1 selected")).to_be_visible()

    console.button("Resume").press("Enter")
    expect(console.button("Cancel")).to_be_focused()
    press("Tab")
    press("Tab")
    expect(console.button("Cancel")).to_be_focused()
    press("Shift+Tab")
    press("Enter")
    console.told("Resumed 1 connector.")
    expect(console.button("Resume")).to_be_focused()
    assert states(worker) == {"one": "PAUSED", "three": "PAUSED", "two": "RUNNING"}
    console.button("Pause").press("Enter")
    console.confirm("Pause")
    console.told("Paused 1 connector.")
    assert states(worker)["two"] == "PAUSED"

    press("?")
    expect(console.dialog).to_contain_text("Next connector in the list")
    console.look("shortcuts")
    press("Escape")
    expect(console.button("Pause")).to_be_focused()
    press("w")
    expect(page).to_have_title("Workers · Tailrace")
    page.go_back()
    expect(page.get_by_label("Search connectors")).to_have_value("tw")


def test_a_refresh_keeps_focus_and_selection_and_stops_in_a_hidden_tab(console, worker, probe):
    for name in ("first", "second"):
        worker.create(name, probe.config, "STOPPED")
    console.page.clock.install()
    console.open()
    page, box = console.page, console.field("Select second")
    box.check()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    worker.api("PUT", path_of("second", "/pause"))
    console.until(page.locator("tbody tr").first, "second")
    expect(box).to_be_focused()
    expect(box).to_be_checked()
    assert page.evaluate("getSelection().toString()") == "Connectors"

    hide = "Object.defineProperty(document, 'hidden', {{value: {}, configurable: true}})"
    page.evaluate(hide.format("true"))
    page.clock.run_for(5_000)
    asked = len(console.requests)
    page.clock.run_for(60_000)
    assert len(console.requests) == asked
    page.evaluate(hide.format("false"))
    console.refresh()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_500_connectors_stay_quick(browser, kafka, new_guarded_worker, probe):
    with new_guarded_worker(kafka) as worker:
        for number in range(500):
            worker.create(
                f"sink-{number:03}", probe.config, "STOPPED" if number % 50 else "RUNNING"
            )
        console = Console(browser, worker.url)
        page, rows = console.page, console.page.locator("tbody tr")
        console.open(token=None)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def cost(title, work, times=1):
            """In CPU time of the page's thread, which a busy machine does not stretch."""

            def used():
                page.evaluate(
                    "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
                )
                metrics = tools.send("Performance.getMetrics")["metrics"]
                return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

            before, began = used(), time.monotonic()
            for _ in range(times):
                work()
            seconds, waited = (used() - before) / times, (time.monotonic() - began) / times
            print(f"{title}: {seconds * 1000:.0f} ms of CPU, {waited * 1000:.0f} ms in all")
            return seconds

        def show_all():
            console.sign_in(TOKEN)
            rows.nth(499).wait_for()

        assert cost("first view", show_all) < 3
        console.field("Select sink-333").check()
        top = page.evaluate("scrollY")
        assert cost("refresh", console.refresh, 10) < 0.5
        assert page.evaluate("scrollY") == top > 0
        expect(console.field("Select sink-333")).to_be_focused()
        page.keyboard.press("/")
        keys = iter("sink-33")
        assert cost("key in the search", lambda: page.keyboard.press(next(keys)), 7) < 0.5
        console.refresh()
        expect(rows).to_have_count(10)
        expect(page.get_by_label("Search connectors")).to_have_value("sink-33")
        console.close()
