"""A worker from its start to its exit."""

import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from tailrace.testing.sandbox import Kafka
from tailrace.testing.sandbox.server import free_port
from tests.support.kafka import admin, create_topic, produce, read_to_end
from tests.support.waiting import eventually


def refusal(tmp_path, env, *options):
    """What a worker that will not start says."""
    command = [sys.executable, "-m", "faust", "-q", "-A", "tailrace.app", "worker"]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TAILRACE_")}
    result = subprocess.run(
        [*command, "-p", str(free_port()), *options],
        env=inherited | {"TAILRACE_BROKER": f"127.0.0.1:{free_port()}"} | env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    [line] = [line for line in result.stderr.splitlines() if " INFO " not in line]
    return line


def test_a_bad_setting_is_one_line(tmp_path):
    line = refusal(tmp_path, {"TAILRACE_MEMORY": "lots"})
    assert line == "tailrace: tailrace.memory: 'lots' is not a size such as 256MB or 1GiB"


def test_a_bad_connector_file_is_one_line(tmp_path):
    (tmp_path / "a.properties").write_text("name=a\nconnector.class=mirorr\n")
    line = refusal(tmp_path, {"TAILRACE_CONNECTORS": "a.properties"})
    assert line.startswith("tailrace: a.properties: connector.class: no connector named 'mirorr'")


def test_other_addresses_than_loopback_need_a_token(tmp_path):
    assert "set TAILRACE_API_TOKEN to listen on 0.0.0.0" in refusal(tmp_path, {}, "-b", "0.0.0.0")


def test_a_specs_topic_that_would_expire_is_refused(kafka, unique, tmp_path):
    group = unique("cluster")
    create_topic(kafka.bootstrap, f"__tailrace-{group}-specs-changelog")
    env = {"TAILRACE_BROKER": kafka.bootstrap, "TAILRACE_GROUP": group}
    assert "needs cleanup.policy=compact, and has delete" in refusal(tmp_path, env)


def test_a_worker_keeps_to_loopback_and_off_the_disk_and_loads_no_sink(worker):
    worker.request("GET", "/connector-plugins")
    process = psutil.Process(worker.pid)
    listening = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", worker.port)]
    assert {path.name for path in worker.folder.iterdir()} == {"server.log", "worker.properties"}
    assert "+uvloop" in worker.log_path.read_text()
    check = "import sys, tailrace.app.process; print({'pyiceberg', 'botocore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_worker_waits_for_kafka_and_outlives_its_restart(new_worker, probe):
    broker = Kafka()
    worker = new_worker(bootstrap=broker.bootstrap)
    try:
        worker.start(wait=False)
        eventually(lambda: broker.bootstrap in worker.log_tail().partition("Waiting: ")[2])
        code, health = worker.request("GET", "/health")
        assert (code, health["status"]) == (503, "starting")
        assert broker.bootstrap in health["message"]
        assert worker.request("GET", "/connectors")[0] == 503

        broker.start()
        worker.wait_until_ready()
        create_topic(broker.bootstrap, probe.topic)
        probe.put(worker)
        eventually(probe.is_working)

        broker.stop()
        code, error = worker.request("PUT", f"{probe.path}/pause")
        assert (code, broker.bootstrap in error["message"]) == (503, True)
        assert worker.request("GET", "/connectors") == (200, [probe.name])
        eventually(lambda: broker.bootstrap in probe.status(worker)["tasks"][0].get("trace", ""))
        broker.start()
        eventually(lambda: worker.request("PUT", f"{probe.path}/pause")[0] == 202)
        eventually(lambda: probe.states(worker) == ["PAUSED"])
        worker.wait_until_ready()
        assert "trace" not in probe.status(worker)["tasks"][0]
    finally:
        worker.close()
        broker.close()


def test_files_apply_when_new_or_changed(kafka, new_worker, unique, probe, tmp_path):
    folder = tmp_path / "connectors"
    folder.mkdir()

    def write(name, tasks):
        config = probe.config | {"tasks.max": tasks}
        document = {"name": name, "config": config, "initial_state": "STOPPED"}
        (folder / f"{name}.json").write_text(json.dumps(document))

    for name in ("changed", "deleted", "edited"):
        write(name, 1)
    java_group = unique("connect")
    java = {"group.id": java_group, "config.storage.topic": f"{java_group}-configs"}
    env = {"TAILRACE_CONNECTORS": str(folder), "TAILRACE_GROUP": "", "BROKER_URL": "amqp://no"}
    with new_worker(properties=java, env=env) as worker:
        assert worker.request("DELETE", "/connectors/deleted")[0] == 204
        assert worker.request("PATCH", "/connectors/edited/config", {"tasks.max": 2})[0] == 200
        write("changed", 3)
        write("new", 4)
        process = psutil.Process(worker.pid)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        worker.start()
        listed = worker.request("GET", "/connectors?expand=info")[1]
    tasks = {name: each["info"]["config"]["tasks.max"] for name, each in listed.items()}
    assert tasks == {"changed": "3", "edited": "2", "new": "4"}

    topics = {name for name in admin(kafka.bootstrap).list_topics().topics if java_group in name}
    roles = ("commands", "pulses", "specs-changelog", "status-changelog")
    assert topics == {f"__tailrace-{java_group}-{role}" for role in roles}
    groups = admin(kafka.bootstrap).list_consumer_groups().result().valid
    assert java_group not in {group.group_id for group in groups}


@pytest.mark.parametrize("job", ["unknown", "from the future"])
def test_a_spec_that_this_worker_cannot_use_fails_alone(kafka, worker, shared_group, probe, job):
    topic = f"__tailrace-{shared_group}-specs-changelog"
    spec = {"format": 1 if job == "unknown" else 2, "name": job, "revision": 0, "later": [1]}
    spec |= {"state": "RUNNING", "tasks": 1, "config": {"name": job, "connector.class": "gone"}}
    key = json.dumps([job, 0], separators=(",", ":"))
    produce(
        kafka.bootstrap,
        topic,
        [{"key": b"junk", "value": b"junk"}, {"key": key, "value": json.dumps(spec)}],
    )
    produce(kafka.bootstrap, f"__tailrace-{shared_group}-commands", [b"junk", None])
    path = f"/connectors/{job.replace(' ', '%20')}"

    def cause():
        connector = worker.request("GET", f"{path}/status")[1].get("connector", {})
        return connector.get("state") == "FAILED" and connector["trace"]

    assert ("no connector named 'gone'" if job == "unknown" else "upgrade") in eventually(cause)
    probe.put(worker)
    eventually(lambda: probe.states(worker) == ["RUNNING"])
    assert "ValueDecodeError" not in worker.log_path.read_text()

    if job == "unknown":
        assert worker.request("PUT", f"{path}/pause")[0] == 202
        values = [message.value() or b"" for message in read_to_end(kafka.bootstrap, topic)]
        assert any(b'"PAUSED"' in value and b'"later":[1]' in value for value in values)
    else:
        assert worker.request("PUT", f"{path}/pause")[0] == 409
        assert worker.request("DELETE", path)[0] == 204


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
def test_a_worker_allows_itself_as_many_connections_as_it_may(new_worker):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = min(limits[1], 1 << 20)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most - 1, limits[1]))
    try:
        with new_worker() as worker:
            assert resource.prlimit(worker.pid, resource.RLIMIT_NOFILE) == (most, limits[1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
