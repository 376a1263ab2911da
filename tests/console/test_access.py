"""Tokens, headers, hostile names, and a cluster that goes away."""

import pytest
import requests
from playwright.sync_api import expect

from tailrace.testing.sandbox import Kafka
from tests.support.console import MARKUP, READ_TOKEN, SECRET, TOKEN, Console, path_of


def test_only_the_files_are_served_without_a_token_and_under_a_strict_policy(worker):
    for file in ("", "main.js", "styles/base.css", "icon.svg"):
        reply = requests.get(f"{worker.url}/console/{file}")
        assert (reply.status_code, reply.headers["X-Content-Type-Options"]) == (200, "nosniff")
        policy = reply.headers["Content-Security-Policy"]
        for part in ("default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for"):
            assert part in policy
    for path in ("/console/..%2Fapi.py", "/console/..%2Fconnectors", "/console/lib"):
        assert requests.get(worker.url + path).status_code == 404
    for path in ("/overview", "/connectors/any/edit", "/consoles"):
        assert requests.get(worker.url + path).status_code == 401
    session = requests.get(f"{worker.url}/console/session").json()
    assert session == {"access": "none", "needs_token": True, "version": None}


def test_clients_that_accept_html_still_get_the_api_at_the_root(worker):
    java = {"Accept": "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"}
    refusal = requests.get(worker.url, headers=java)
    assert refusal.headers["WWW-Authenticate"].startswith("Basic")
    assert "version" in requests.get(worker.url, headers=java, auth=("any", TOKEN)).json()


def test_signing_in_and_out(console):
    page = console.page
    page.goto(console.url)
    console.sign_in("a wrong töken")
    expect(page.get_by_text("does not accept that token")).to_be_visible()
    console.look("sign-in")
    console.sign_in(TOKEN)
    expect(page.get_by_text("There are no connectors yet")).to_be_visible()
    page.reload()
    console.button("Sign out").click()
    expect(console.field("API token")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    console.sign_in(TOKEN)
    expect(console.link("Workers")).to_be_visible()
    console.expected_failures.append("status of 401")
    page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'rotated')")
    console.link("Workers").click()
    expect(page.get_by_text("no longer accepts your token")).to_be_visible()


def test_the_read_only_token_gets_no_actions(console, worker, probe):
    worker.create(probe.name, probe.config | {"probe.pin": SECRET})
    worker.api("PATCH", f"{probe.path}/config", {"probe.drain.seconds": "0"})
    console.open(token=READ_TOKEN)
    main = console.page.locator("main")
    expect(console.link(probe.name)).to_be_visible()
    expect(main.get_by_role("checkbox").or_(console.link("New connector"))).to_have_count(0)
    expect(console.button("Restart all failed")).to_have_count(0)
    console.link(probe.name).click()
    for tab, text in (("Status", "Worker"), ("Config", "********"), ("History", "current")):
        console.link(tab).click()
        expect(main).to_contain_text(text)
        expect(main.get_by_role("button").or_(console.link("Dead letters"))).to_have_count(0)
    console.open(f"{probe.path}/edit", token=None)
    expect(main).to_contain_text("This token cannot change connectors")


def test_hostile_names_stay_text_and_work_in_addresses(console, worker, probe):
    names = [f"a\\b#c?d=%2F.{MARKUP}", "%2e%2e", "100% é+&"]
    for name in names:
        worker.create(name, probe.config | {"probe.endpoint": MARKUP}, "STOPPED")
    console.open()
    page = console.page
    for name in names:
        console.link(name).click()
        console.link("Config").click()
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        expect(console.panel("Config")).to_contain_text(MARKUP)
        console.button("Resume").click()
        console.told(f"Resumed {name}")
        assert worker.api("GET", path_of(name, "/status"))["connector"]["state"] == "RUNNING"
        expect(page.locator("main img")).to_have_count(0)
        page.go_back()
        page.go_back()
    console.open("/connectors/%E0", token=None)
    expect(page.get_by_role("heading", name="No such page")).to_be_visible()
    console.open(path_of("no/such"), token=None)
    expect(page.get_by_role("heading", level=1)).to_have_text("no/such")
    expect(page.get_by_text("There is no connector of this name")).to_be_visible()


def test_a_banner_says_when_the_worker_does_not_answer(console, worker, probe):
    worker.create(probe.name, probe.config, "STOPPED")
    console.open()
    banner = console.page.locator("#banner")
    expect(console.link(probe.name)).to_be_visible()
    console.expected_failures.append("ERR_INTERNET_DISCONNECTED")
    console.page.context.set_offline(True)
    expect(banner).to_contain_text("The worker does not answer")
    expect(console.link(probe.name)).to_be_visible()
    console.page.context.set_offline(False)
    console.refresh()
    expect(banner).to_be_empty()


@pytest.mark.slow
def test_a_banner_says_when_kafka_is_down_and_then_the_worker(browser, new_guarded_worker, probe):
    with Kafka() as kafka, new_guarded_worker(kafka, tokens={}) as worker:
        worker.create(probe.name, probe.config, "STOPPED")
        console = Console(browser, worker.url)
        console.open(token=None)
        banner = console.page.locator("#banner")
        expect(console.link(probe.name)).to_be_visible()
        expect(console.button("Sign out")).to_have_count(0)
        kafka.kill()
        expect(banner).to_contain_text("Stale since")
        expect(console.link(probe.name)).to_be_visible()
        console.look("stale")
        console.expected_failures.append("net::ERR_")
        worker.freeze()
        expect(banner).to_contain_text("The worker does not answer")
        worker.kill()
        console.close()
