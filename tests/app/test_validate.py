"""`tailrace validate`, and the route behind it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.service.probes import MAX_AT_ONCE
from tailrace.testing.sandbox.server import write_properties
from tests.support.archive import s3_config


@pytest.fixture
def validate(worker):
    env = {"TAILRACE_URL": worker.url}
    return lambda *args: CliRunner().invoke(main, ["validate", *map(str, args)], env=env)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_the_exit_code_tells_what_failed(validate, worker, probe, tmp_path):
    def file(name, **changes):
        config = probe.config | {"name": name} | changes
        return write_properties(tmp_path / f"{name}.properties", config)

    good = validate(file("good", colour="blue"))
    assert good.exit_code == 0 and good.stdout.startswith("good: no check failed\n")
    assert "colour has no effect" in good.stdout

    file("lost", topics="no-such-topic")
    both = validate(tmp_path, "-o", "json")
    assert both.exit_code == 3
    assert {each["name"]: each["ok"] for each in json.loads(both.stdout)} == {
        "good": True,
        "lost": False,
    }
    assert "fix: create it, or correct topics" in validate(tmp_path).stdout

    refused = validate(file("bad", **{"tasks.max": "0"}))
    assert refused.exit_code == 1 and "tasks.max: should be" in refused.stdout
    for nothing in ("no-such-connector", tmp_path / "none.json"):
        assert validate(nothing).exit_code == 1
    assert validate("").exit_code == 2
    assert worker.request("GET", "/connectors")[1] == []


def test_a_stored_secret_is_tried_only_where_it_belongs(
    validate, worker, probe, minio, bucket, listener
):
    keys = {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    keys |= {"aws.s3.bucket.name": bucket, "aws.s3.endpoint": minio.endpoint}
    new = {"config": s3_config({"topics": probe.topic, **keys}), "initial_state": "STOPPED"}
    shown = worker.request("POST", "/connectors", new)[1]["config"]
    stored = validate("archive")
    assert stored.exit_code == 0 and "bucket write right" in stored.stdout
    assert minio.secret_key not in stored.output

    elsewhere = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for changes in ({"aws.s3.endpoint": elsewhere}, {"name": "other"}):
        status, reply = worker.request("POST", "/connector-checks", shown | changes)
        assert status == 200
        assert {(each["name"], each["result"]) for each in reply["checks"]} == {
            ("config", "failed")
        }
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_the_flows_of_an_mm2_file_are_tried(validate, kafka, tmp_path):
    flows = {"clusters": "A, B", "A->B.enabled": "true", "B.bootstrap.servers": kafka.bootstrap}
    flows |= {"A.bootstrap.servers": "127.0.0.1:1", "replication.factor": "1"}
    result = validate(write_properties(tmp_path / "mm2.properties", flows), "-o", "json")
    reports = {each["name"]: each["checks"] for each in json.loads(result.stdout)}
    failed = [c["name"] for c in reports["A->B.MirrorSourceConnector"] if c["result"] == "failed"]
    assert (result.exit_code, failed) == (3, ["source brokers"])


def test_bad_requests_and_too_many_are_refused(worker, probe, listener):
    config = probe.config | {"name": "slow"}
    for query, body in (("?timeout=0", config), ("?timeout=61", config), ("", probe.config)):
        assert worker.request("POST", f"/connector-checks{query}", body)[0] == 400

    config["consumer.override.bootstrap.servers"] = f"127.0.0.1:{listener.getsockname()[1]}"
    with ThreadPoolExecutor(MAX_AT_ONCE + 1) as threads:
        calls = [
            threads.submit(worker.request, "POST", "/connector-checks?timeout=2", config)
            for _ in range(MAX_AT_ONCE + 1)
        ]
    assert sorted(call.result()[0] for call in calls) == [200] * MAX_AT_ONCE + [503]
