"""A connector's log, read through either of two workers. One of them writes JSON."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tailrace.tables.log_relay import unpack_lines
from tailrace.testing.sandbox import Kafka
from tailrace.testing.sandbox.server import free_port, write_properties
from tests.support import kafka as broker
from tests.support.signals import heed_ctrl_c
from tests.support.waiting import eventually

TOKENS = {"TAILRACE_API_TOKEN": "may-write", "TAILRACE_API_READ_TOKEN": "may-read"}
PIN = 'pin"with\\escapes'
FIELDS = ["time", "level", "logger", "message", "worker", "connector", "task", "exception"]
TAILRACE = str(Path(sys.executable).with_name("tailrace"))
CLEAN = {name: text for name, text in os.environ.items() if not name.startswith("TAILRACE_")}


def call(worker, method, path, body=None, token="may-write", **query):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"Bearer {token}"}
        return session.request(method, worker.url + path, query, json=body, headers=headers)


def logs(worker, probe, **query):
    reply = call(worker, "GET", f"{probe.path}/logs", **query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def said(worker, probe, text, **query):
    return [line for line in logs(worker, probe, **query)["lines"] if text in line["message"]]


def id_of(worker):
    return f":{worker.port}"


def command(worker, *arguments):
    return [TAILRACE, "logs", *arguments, "--url", worker.url, "--token", "may-write"]


@pytest.fixture(scope="module")
def group(unique):
    return unique("cluster")


@pytest.fixture(scope="module")
def pair(new_worker, group):
    first = new_worker(group, {"session.timeout.ms": 10_000}, TOKENS)
    second = new_worker(
        group, {"tailrace.log.format": "json", "session.timeout.ms": 10_000}, TOKENS
    )
    with first, second:
        yield first, second


@pytest.fixture
def start(pair, probe):
    """Runs one task of the probe on each worker."""

    def put(config=None):
        config = probe.config | {"tasks.max": "2", "probe.pin": PIN} | (config or {})
        reply = call(pair[0], "PUT", f"{probe.path}/config", config)
        assert reply.status_code == 201, reply.text

        def is_spread():
            tasks = call(pair[0], "GET", f"{probe.path}/status").json()["tasks"]
            return len({task["worker_id"] for task in tasks if task["state"] == "RUNNING"}) == 2

        eventually(is_spread)

    yield put
    call(pair[0], "DELETE", probe.path)


def relayed(kafka, group):
    rows = broker.read_to_end(kafka.bootstrap, f"__tailrace-{group}-status-changelog")
    return [row for row in rows if row.key().startswith(b'{"logs')]


def test_either_worker_gives_the_lines_of_both_scrubbed_and_as_text(pair, probe, start):
    start({"probe.endpoint": "\x1b[2Jgone\x9b\nforged"})
    eventually(lambda: len(said(pair[0], probe, "starts")) == 2)
    cursor = logs(pair[0], probe)["next"]
    probe.set_fault("bug")
    for worker in pair:
        eventually(lambda worker=worker: len(said(worker, probe, "failed")) == 2)
    page = logs(pair[1], probe)
    assert page["missing"] == [] and page["lines"] == logs(pair[0], probe)["lines"]
    assert [line["task"] for line in said(pair[1], probe, "revision")] == [None]
    failures = logs(pair[1], probe, level="error")["lines"]
    assert sorted(line["task"] for line in failures) == [0, 1]
    assert len({line["worker"] for line in failures}) == 2
    assert all("pin ******** at" in line["message"] for line in failures)
    assert {line["task"] for line in logs(pair[1], probe, task=1)["lines"]} == {1}
    assert logs(pair[1], probe, lines=1)["lines"] == page["lines"][-1:]

    paged = []
    while (step := logs(pair[1], probe, after=cursor, lines=1))["lines"]:
        paged, cursor = paged + step["lines"], step["next"]
    assert paged == page["lines"][-len(paged) :] and all(line in paged for line in failures)

    text = subprocess.check_output(command(pair[0], probe.name), env=CLEAN, text=True)
    assert " ERROR " in text and "\n    forged" in text and not {"\x1b", "\x9b"} & set(text)

    written = [json.loads(line) for line in pair[1].log_path.read_text().splitlines()]
    assert all([*line] == FIELDS for line in written)
    assert "ƒaµS†" in written[0]["message"]
    (failure,) = (w for w in written if w["connector"] == probe.name and w["level"] == "ERROR")
    assert failure["task"] in (0, 1) and failure["worker"].endswith(id_of(pair[1]))
    assert "pin ******** at" in failure["message"]


def test_records_are_quoted_only_by_their_worker_and_to_the_full_token(
    pair, probe, start, kafka, group
):
    quoting = {"errors.log.enable": "true", "errors.log.include.messages": "true"}
    casting = {
        "transforms": "t",
        "transforms.t.type": "org.apache.kafka.connect.transforms.ExtractField$Value",
        "transforms.t.field": "a",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
    }
    start(quoting | casting | {"errors.tolerance": "all"})
    broker.produce(kafka.bootstrap, probe.topic, [b"private matter"])
    for worker in pair:
        eventually(lambda worker=worker: bool(said(worker, probe, "bad record")))
    for worker in pair:
        for line in said(worker, probe, "bad record"):
            is_own = line["worker"].endswith(id_of(worker))
            assert ("private matter" in line["message"]) == is_own
            assert line["task"] is not None
        assert said(worker, probe, "bad record", token="may-read")
        assert not said(worker, probe, "private", token="may-read")
    answers = [json.loads(row.value() or "{}").get("lines") for row in relayed(kafka, group)]
    travelled = str([unpack_lines(lines) for lines in answers if lines])
    assert "bad record" in travelled and "private" not in travelled


def test_following_a_quiet_log_writes_nothing_and_leaves_no_row(pair, probe, start, kafka, group):
    start()
    follow = command(pair[0], probe.name, "-f", "-o", "json")
    options = {"env": CLEAN, "stdout": subprocess.PIPE, "text": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(follow, **options) as follower:
        try:
            lines = (json.loads(line)["message"] for line in follower.stdout)
            assert next(line for line in lines if "revision" in line)
            call(pair[1], "PUT", f"{probe.path}/pause")
            assert next(line for line in lines if "PAUSED" in line)
        finally:
            follower.send_signal(signal.SIGINT)
    assert follower.returncode == 0
    eventually(lambda: len(said(pair[0], probe, "has stopped")) == 2)
    before, cursor = len(relayed(kafka, group)), logs(pair[0], probe)["next"]
    for _ in range(50):
        assert logs(pair[0], probe, after=cursor)["lines"] == []
    assert len(relayed(kafka, group)) - before <= 12
    eventually(lambda: not any({row.key(): row.value() for row in relayed(kafka, group)}.values()))


def test_a_silent_worker_is_named_and_a_deleted_connectors_lines_go(pair, probe, start):
    start({"unheard.of": "1"})
    pair[1].freeze()
    try:
        page = logs(pair[0], probe)
    finally:
        pair[1].thaw()
    assert [each.endswith(id_of(pair[1])) for each in page["missing"]] == [True]
    assert any("unheard.of" in line["message"] for line in page["lines"])
    eventually(lambda: logs(pair[0], probe)["missing"] == [])
    call(pair[0], "DELETE", probe.path)
    assert call(pair[0], "GET", f"{probe.path}/logs").status_code == 404
    start()
    assert not said(pair[1], probe, "unheard.of")


@pytest.mark.parametrize(
    "query", [{"lines": "1001"}, {"task": "x"}, {"level": "x"}, {"after": "x"}]
)
def test_a_wrong_query_is_refused_by_name(pair, query):
    reply = call(pair[0], "GET", "/connectors/any/logs", **query)
    assert reply.status_code == 400 and reply.json()["message"].startswith(*query)


@pytest.mark.parametrize("key", ["aws.secret.access.key hunter2", "password:hunter2"])
def test_a_secret_in_a_keys_name_is_refused_unseen(pair, probe, key):
    reply = call(pair[0], "PUT", f"{probe.path}/config", probe.config | {key: ""})
    assert reply.status_code == 400 and "give the key and the value apart" in reply.text
    assert "hunter2" not in reply.text + pair[0].log_path.read_text()


@pytest.mark.parametrize("way", ["faust", "run"])
def test_a_refusal_at_the_start_is_json_too(tmp_path, way):
    keys = {"tailrace.log.format": "json", "tailrace.memory": "little"}
    file = str(write_properties(tmp_path / "worker.properties", keys))
    start = [sys.executable, "-m", "faust", "-A", "tailrace.app", "worker"]
    env = CLEAN | {"TAILRACE_WORKER_CONFIG": file}
    if way == "run":
        (tmp_path / "c.json").write_text('{"name": "c", "connector.class": "s3"}')
        start, env = [TAILRACE, "run", file, str(tmp_path / "c.json")], CLEAN
    ended = subprocess.run(start, env=env, capture_output=True, text=True, check=False)
    (line,) = map(json.loads, (ended.stdout + ended.stderr).splitlines())
    assert ended.returncode == 1 and line["level"] == "ERROR" and "little" in line["message"]


@pytest.mark.slow
def test_the_failure_of_a_worker_that_has_gone_and_an_outage(new_worker, probe, unique):
    with Kafka() as own:
        broker.create_topic(own.bootstrap, probe.topic, 2)
        group = unique("cluster")
        first, second, third = (new_worker(group, bootstrap=own.bootstrap) for _ in range(3))
        with first, second, third:
            probe.put(first, {"tasks.max": "3"})
            eventually(lambda: len({t["worker_id"] for t in probe.status(first)["tasks"]}) == 3)
            eventually(lambda: probe.states(first) == ["RUNNING"] * 3)
            probe.set_fault("fatal")
            eventually(lambda: probe.states(first) == ["FAILED"] * 3)
            third.kill()
            eventually(lambda: bool(logs(first, probe)["failures"]))
            (failure,) = logs(first, probe)["failures"]
            assert failure["worker"].endswith(id_of(third)) and "pin" in failure["trace"]
            own.kill()
            eventually(lambda: bool(logs(first, probe)["missing"]))
            assert any(
                line["worker"].endswith(id_of(first)) for line in said(first, probe, "failed")
            )


@pytest.mark.slow
def test_a_standalone_worker_writes_json_to_its_end(kafka, probe, probe_env, tmp_path):
    file = write_properties(tmp_path / "c.properties", probe.config | {"name": probe.name})
    env = CLEAN | probe_env | {"TAILRACE_BROKER": kafka.bootstrap, "TAILRACE_LOG_FORMAT": "JSON"}
    start = [TAILRACE, "run", file, "-p", str(free_port())]
    with subprocess.Popen(start, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        try:
            eventually(probe.is_working)
        finally:
            run.terminate()
        lines = [json.loads(line) for line in run.stdout]
    own = [line["message"] for line in lines if line["connector"] == probe.name]
    assert run.returncode == 0 and own[-1].endswith("has stopped")
