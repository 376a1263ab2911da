"""Three workers that come and go."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.kafka import admin, produce, read_to_end
from tests.support.probe import Probe
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def group(unique):
    return unique("cluster")


@pytest.fixture(scope="module")
def processes(new_worker, group):
    with ExitStack() as stack:
        three = [new_worker(group, {"client.id": f"worker-{n}"}) for n in range(3)]
        for worker in three:
            stack.callback(worker.close)
        yield three


@pytest.fixture
def workers(processes):
    for worker in processes:
        if not worker.running:
            worker.start(wait=False)
    for worker in processes:
        worker.wait_until_ready()
        eventually(lambda w=worker: "tailrace_workers 3.0" in w.request("GET", "/metrics")[1])
    yield processes
    survivor = next(worker for worker in processes if worker.running)
    for name in survivor.request("GET", "/connectors")[1]:
        survivor.request("DELETE", f"/connectors/{name}")


def await_running(probe, on):
    def spread():
        for worker in on:
            tasks = probe.status(worker)["tasks"]
            assert {task["state"] for task in tasks} == {"RUNNING"}
            ports = {int(task["worker_id"].rpartition(":")[2]) for task in tasks}
            assert ports == {worker.port for worker in on}
            assert probe.is_working(worker.pid)

    eventually(spread)


def rows(kafka, group, table):
    """What compaction would leave of a table's topic."""
    messages = read_to_end(kafka.bootstrap, f"__tailrace-{group}-{table}-changelog")
    latest = {message.key(): message.value() for message in messages}
    return {key: value for key, value in latest.items() if value is not None}


def spec_writer(kafka, group, workers):
    """The leader: the one that reads the commands."""
    name = f"__tailrace-{group}"
    for member in admin(kafka.bootstrap).describe_consumer_groups([name])[name].result().members:
        if any(tp.topic == f"{name}-commands" for tp in member.assignment.topic_partitions):
            return workers[int(member.client_id.removeprefix("worker-"))]
    return None


def test_concurrent_changes_all_count(workers, probe):
    body = {"name": probe.name, "config": probe.config, "initial_state": "STOPPED"}

    def patch(n):
        return workers[n % 3].request("PATCH", f"{probe.path}/config", {f"note{n}": n})[0]

    with ThreadPoolExecutor(9) as pool:
        codes = pool.map(lambda worker: worker.request("POST", "/connectors", body)[0], workers)
        assert sorted(codes) == [201, 409, 409]
        assert set(pool.map(patch, range(9))) == {200}
    for worker in workers:
        config = worker.request("GET", f"{probe.path}/config")[1]
        assert {f"note{n}": str(n) for n in range(9)}.items() <= config.items()


def test_changes_outlive_the_worker_that_writes_them(kafka, group, workers, probe):
    body = {"name": probe.name, "config": probe.config, "initial_state": "STOPPED"}
    assert workers[0].request("POST", "/connectors", body)[0] == 201
    writer = eventually(lambda: spec_writer(kafka, group, workers))
    survivors = [worker for worker in workers if worker is not writer]
    done, has_died = [], threading.Event()

    def keep_patching(lane):
        for n in count():
            is_last, key = has_died.is_set(), f"note{lane}x{n}"
            assert survivors[lane % 2].request("PATCH", f"{probe.path}/config", {key: n})[0] == 200
            done.append(key)
            if is_last:
                return

    with ThreadPoolExecutor(4) as pool:
        lanes = pool.map(keep_patching, range(4))
        try:
            eventually(lambda: len(done) >= 8)
            writer.kill()
        finally:
            has_died.set()
        list(lanes)
    for worker in survivors:
        assert set(done) <= worker.request("GET", f"{probe.path}/config")[1].keys()


def test_changing_one_connector_restarts_no_other(workers, probe, tmp_path_factory):
    other = Probe(f"{probe.name}-other", probe.topic, tmp_path_factory.mktemp("other"))
    other.put(workers[0])
    eventually(other.is_working)
    probe.put(workers[0], {"tasks.max": 3})
    await_running(probe, workers)
    for worker, (method, path, body) in zip(
        workers * 2,
        (
            ("PATCH", "/config", {"note": "new"}),
            ("POST", "/restart?includeTasks=true", None),
            ("PUT", "/pause", None),
            ("PUT", "/resume", None),
            ("PUT", "/stop", None),
            ("DELETE", "", None),
        ),
        strict=True,
    ):
        assert worker.request(method, probe.path + path, body)[0] < 300
    eventually(lambda: not probe.is_working())
    assert other.events() == ["start"]


def test_a_frozen_worker_loses_its_tasks_and_comes_back(workers, probe):
    probe.put(workers[0], {"tasks.max": 3})
    await_running(probe, workers)
    # Two at once: whichever writes the specs, the one left must take over or carry on.
    for worker in workers[1:]:
        worker.freeze()
    probe.put(workers[0], {"tasks.max": 4})
    await_running(probe, workers[:1])
    for worker in workers[1:]:
        worker.thaw()
    await_running(probe, workers)
    assert [len(probe.states(worker)) for worker in workers] == [4] * 3


def test_tasks_move_but_a_failure_stays(kafka, group, workers, probe, tmp_path_factory):
    failing = Probe(f"{probe.name}-failing", probe.topic, tmp_path_factory.mktemp("failing"))
    failing.set_fault("fatal")
    for connector in (probe, failing):
        connector.put(workers[0], {"tasks.max": 3})
    await_running(probe, workers)
    eventually(lambda: failing.states(workers[0]) == ["FAILED"] * 3)
    failing.set_fault(None)
    waiting = Probe(f"{probe.name}-waiting", probe.topic, tmp_path_factory.mktemp("waiting"))
    waiting.set_fault("fatal")
    policy = {"tailrace.restart.policy": "automatic", "tailrace.restart.backoff.min.ms": 3_600_000}
    waiting.put(workers[0], policy | {"tasks.max": 4})
    eventually(lambda: waiting.states(workers[0]) == ["FAILED"] * 4)
    waiting.set_fault(None)
    tasks = waiting.status(workers[0])["tasks"]
    leaving = [t["id"] for t in tasks if not t["worker_id"].endswith(f":{workers[0].port}")]
    workers[1].request("PUT", f"{waiting.path}/tasks/{leaving[-1]}/stop")

    pid = workers[2].pid
    workers[2].stop()
    assert probe.events(pid)[-2:] == ["drained", "end"]
    workers[1].kill()
    await_running(probe, workers[:1])
    assert failing.states(workers[0]) == ["FAILED"] * 3
    assert not failing.is_working()
    # With a restart policy a failure does not outlive its worker, but a stop does.
    eventually(lambda: waiting.states(workers[0])[leaving[0]] == "RUNNING")
    assert waiting.states(workers[0])[leaving[-1]] == "STOPPED"

    for connector in (probe, failing, waiting):
        workers[0].request("DELETE", connector.path)
    eventually(lambda: rows(kafka, group, "status") == {})


def test_a_late_write_of_an_old_revision_changes_nothing(kafka, group, processes, probe):
    writer, newcomer = processes[:2]
    newcomer.stop()
    if not writer.running:
        writer.start()

    def own_rows():
        return {k: v for k, v in rows(kafka, group, "specs").items() if probe.name.encode() in k}

    probe.put(writer, {"tasks.max": 1})
    [(key, value)] = own_rows().items()
    probe.put(writer, {"tasks.max": 2})
    eventually(lambda: key not in own_rows())
    produce(kafka.bootstrap, f"__tailrace-{group}-specs-changelog", [{"key": key, "value": value}])
    kept = {json.loads(spec)["config"]["tasks.max"] for spec in own_rows().values()}
    assert kept == {"1", "2"}

    newcomer.start()
    for worker in (writer, newcomer):
        assert worker.request("GET", f"{probe.path}/config")[1]["tasks.max"] == "2"
    newcomer.request("DELETE", probe.path)
    eventually(lambda: [json.loads(spec)["config"] for spec in own_rows().values()] == [{}])
