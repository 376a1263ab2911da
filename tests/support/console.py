"""The console in Chromium, watched for errors, outside requests and secrets."""

import os
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import requests
from playwright.sync_api import Error, expect, sync_playwright

from tailrace.testing.sandbox import Worker

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
TOKEN, READ_TOKEN = "may-write-7f3a", "may-read-91c2"
TOKENS = {"TAILRACE_API_TOKEN": TOKEN, "TAILRACE_API_READ_TOKEN": READ_TOKEN}
#: No reply to any test's browser may hold this.
SECRET = "hunter2-b81d"
MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    """While it is open, Playwright's event loop keeps any other from running on this thread."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def path_of(name, rest=""):
    return f"/connectors/{quote(name, safe='')}{rest}"


def warehouse_keys(minio, bucket):
    keys = {
        "warehouse": f"s3://{bucket}/warehouse",
        "s3.endpoint": minio.endpoint,
        "s3.access-key-id": minio.access_key,
        "s3.secret-access-key": minio.secret_key,
        "s3.path-style-access": "true",
        "client.region": minio.region,
    }
    return {f"iceberg.catalog.{name}": value for name, value in keys.items()}


class GuardedWorker(Worker):
    def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        reply = requests.request(method, self.url + path, json=body, headers=headers)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def create(self, name, config, state="RUNNING"):
        self.api("POST", "/connectors", {"name": name, "config": config, "initial_state": state})

    def config(self, name):
        return self.api("GET", path_of(name, "/config"))


class Console:
    def __init__(self, browser, url):
        self.page = browser.new_context(viewport=WIDE).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.url = url
        self.dialog = self.page.get_by_role("dialog")
        #: Chromium logs each failed call as an error. A test lists those that it brings about.
        self.expected_failures = []
        self.requests, self.replies, self._faults = [], [], []
        self.page.on("console", self._on_message)
        self.page.on("pageerror", lambda error: self._faults.append(error.stack))
        self.page.on("dialog", self._on_prompt)
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("requestfinished", self._record)

    def open(self, place="", token=TOKEN):
        self.page.goto(f"{self.url}/console/#{place}")
        if token:
            self.sign_in(token)

    def sign_in(self, token):
        self.page.get_by_label("API token").fill(token)
        self.page.keyboard.press("Enter")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, key):
        return self.page.get_by_label(key, exact=True)

    def panel(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def confirm(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def told(self, text):
        expect(self.page.locator("#notices")).to_contain_text(text)

    def pick(self, button, name, data):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": data})

    def refresh(self):
        """Have the page refresh now, as it does on coming back into view."""
        with self.page.expect_request_finished(lambda request: request.url.endswith("/overview")):
            self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def until(self, locator, text):
        """Wait for text that a refresh brings, without waiting for the refresh's timer."""
        for _ in range(PATIENCE_MS // 400):
            with suppress(AssertionError):
                return expect(locator).to_contain_text(text, timeout=400)
            self.refresh()
        return expect(locator).to_contain_text(text, timeout=1)

    def look(self, screen):
        """The screen fits at both widths. With CONSOLE_SHOTS, pictures go to that folder."""
        overflow = """Math.max(...[document.documentElement, ...document.querySelectorAll(
            '.dialog-body')].map((each) => each.scrollWidth - each.clientWidth))"""
        for name, size, scheme in (("narrow", NARROW, "dark"), ("wide", WIDE, "light")):
            self.page.set_viewport_size(size)
            if folder := os.environ.get("CONSOLE_SHOTS"):
                self.page.emulate_media(color_scheme=scheme)
                path = Path(folder, f"{screen}-{name}.png")
                self.page.screenshot(path=path, full_page=not self.dialog.count(), caret="initial")
            assert self.page.evaluate(overflow) == 0, f"{screen} overflows when {name}"

    def close(self):
        injected = self.page.locator("main img, dialog img, #notices img").count()
        self.page.context.close()
        assert (self._faults, injected) == ([], 0)
        assert [url for url in self.requests if not url.startswith(self.url)] == []
        assert [url for url in self.requests if TOKEN in url or READ_TOKEN in url] == []
        assert self.replies
        assert [url for url, body in self.replies if SECRET.encode() in body] == []

    def _on_message(self, message):
        """Violations of the content security policy come as errors too."""
        text = f"{message.location['url']} {message.text}"
        is_expected = any(re.search(pattern, text) for pattern in self.expected_failures)
        if message.type == "error" and not is_expected:
            self._faults.append(text)

    def _on_prompt(self, prompt):
        if prompt.type != "beforeunload":
            self._faults.append(f"{prompt.type}: {prompt.message}")
        prompt.accept()

    def _record(self, request):
        # A redirect has no body, and neither has a reply that comes as its page is closed.
        with suppress(Error):
            self.replies.append((request.url, request.response().body()))
