"""One worker's supervisor, seen through the API."""

from datetime import UTC, datetime, timedelta

from tests.support.kafka import produce
from tests.support.waiting import eventually

AUTOMATIC = {"tailrace.restart.policy": "automatic"}


def test_pause_drains_and_resume_starts_again(worker, probe):
    probe.put(worker, {"probe.drain.seconds": 0.3})
    eventually(probe.is_working)
    assert worker.request("PUT", f"{probe.path}/pause") == (202, None)
    eventually(lambda: probe.states(worker) == ["PAUSED"])
    assert probe.events() == ["start", "drained", "end"]
    assert probe.status(worker)["connector"]["state"] == "PAUSED"

    probe.put(worker, {"tasks.max": 2})
    eventually(lambda: probe.states(worker) == ["PAUSED"] * 2)
    assert not probe.is_working()
    assert worker.request("PUT", f"{probe.path}/resume") == (202, None)
    eventually(lambda: probe.states(worker) == ["RUNNING"] * 2 and probe.is_working())


def test_stopped_means_drained(worker, probe):
    probe.put(worker, {"probe.drain.seconds": 0.3})
    eventually(probe.is_working)
    assert worker.request("PUT", f"{probe.path}/stop") == (204, None)
    eventually(lambda: probe.status(worker)["connector"]["state"] == "STOPPED")
    assert probe.events() == ["start", "drained", "end"]
    assert probe.states(worker) == worker.request("GET", probe.path)[1]["tasks"] == []


def test_a_connector_may_start_paused(worker, probe):
    body = {"name": probe.name, "config": probe.config, "initial_state": "PAUSED"}
    assert worker.request("POST", "/connectors", body)[0] == 201
    eventually(lambda: probe.states(worker) == ["PAUSED"])
    assert probe.events() == []


def test_a_new_run_waits_for_the_old_one(worker, probe):
    probe.put(worker, {"probe.drain.seconds": 0.5})
    eventually(probe.is_working)
    assert worker.request("POST", f"{probe.path}/restart") == (204, None)
    assert probe.states(worker) == ["RUNNING"]
    assert worker.request("POST", f"{probe.path}/tasks/0/restart") == (204, None)
    eventually(lambda: len(probe.events()) >= 4)
    assert probe.events() == ["start", "drained", "end", "start"]


def test_a_failed_task_stays_failed_until_restarted_or_reconfigured(worker, probe):
    def fail():
        probe.set_fault("fatal")
        eventually(lambda: probe.states(worker) == ["FAILED"])
        probe.set_fault(None)

    probe.put(worker, {"probe.endpoint": "the store"})
    fail()
    for verb in ("pause", "resume"):
        worker.request("PUT", f"{probe.path}/{verb}")
    status = probe.status(worker)
    assert (status["connector"]["state"], status["tasks"][0]["state"]) == ("RUNNING", "FAILED")
    assert "at the store" in status["tasks"][0]["trace"]
    assert probe.events() == ["start", "end"]

    restart = f"{probe.path}/restart?includeTasks=true&onlyFailed=true"
    code, status = worker.request("POST", restart)
    assert (code, status["tasks"][0]["state"]) == (202, "RESTARTING")
    eventually(lambda: probe.states(worker) == ["RUNNING"] and probe.is_working())
    assert worker.request("POST", restart)[1]["tasks"][0]["state"] == "RUNNING"

    fail()
    probe.put(worker)
    eventually(lambda: probe.states(worker) == ["RUNNING"] and probe.is_working())


def test_a_transient_fault_shows_as_running_with_a_trace(kafka, worker, probe):
    probe.set_fault("transient")
    probe.put(worker, {"probe.endpoint": "the store"})
    eventually(lambda: "at the store" in probe.status(worker)["tasks"][0].get("trace", ""))
    assert probe.states(worker) == ["RUNNING"]
    probe.set_fault(None)
    produce(kafka.bootstrap, probe.topic, [b"a"])
    eventually(lambda: "trace" not in probe.status(worker)["tasks"][0])


def test_no_status_outlives_its_task(worker, probe):
    probe.set_fault("fatal")
    probe.put(worker, {"tasks.max": 3})
    eventually(lambda: probe.states(worker) == ["FAILED"] * 3)
    probe.put(worker, {"tasks.max": 1})
    eventually(lambda: probe.states(worker) == ["FAILED"])
    probe.set_fault(None)
    worker.request("DELETE", probe.path)
    probe.put(worker, {"tasks.max": 3})
    assert "FAILED" not in probe.states(worker)
    eventually(lambda: probe.states(worker) == ["RUNNING"] * 3)


def test_a_policy_restarts_a_failed_task_until_it_runs(worker, probe):
    probe.set_fault("fatal")
    probe.put(worker, AUTOMATIC | {"tailrace.restart.backoff.max.ms": 200})
    eventually(lambda: probe.status(worker)["tasks"][0].get("restart", {}).get("count", 0) >= 2)
    probe.set_fault(None)
    eventually(lambda: probe.states(worker) == ["RUNNING"] and probe.is_working())


def test_a_task_that_waits_for_its_restart_says_so_and_can_be_hurried(worker, probe):
    probe.set_fault("fatal")
    probe.put(worker, AUTOMATIC | {"tailrace.restart.backoff.min.ms": 3_600_000})
    eventually(lambda: probe.states(worker) == ["FAILED"])
    [task] = probe.status(worker)["tasks"]
    due = datetime.fromisoformat(task["restart"]["next"]) - datetime.now(UTC)
    assert timedelta(minutes=50) < due <= timedelta(hours=1)
    assert "pin" in task["trace"]
    assert probe.events() == ["start", "end"]

    probe.set_fault(None)
    worker.request("POST", f"{probe.path}/restart?includeTasks=true&onlyFailed=true")
    eventually(lambda: probe.states(worker) == ["RUNNING"] and probe.is_working())
    assert probe.status(worker)["tasks"][0]["restart"] == {"policy": "automatic", "count": 0}


def test_a_stopped_task_leaves_its_partitions_to_the_others(kafka, worker, probe):
    probe.put(worker, {"tasks.max": 2})
    eventually(lambda: probe.states(worker) == ["RUNNING"] * 2)
    assert worker.request("PUT", f"{probe.path}/tasks/0/stop") == (204, None)
    eventually(lambda: probe.states(worker) == ["STOPPED", "RUNNING"])
    for partition in range(3):
        produce(kafka.bootstrap, probe.topic, [b"a"], partition)
    total = f'tailrace_records_committed_total{{connector="{probe.name}"}} 3.0'
    eventually(lambda: total in worker.request("GET", "/metrics")[1])

    assert worker.request("POST", f"{probe.path}/tasks/0/restart")[0] == 409
    assert worker.request("PUT", f"{probe.path}/tasks/2/stop")[0] == 404
    tasks = worker.request("POST", f"{probe.path}/restart?includeTasks=true")[1]["tasks"]
    assert [task["state"] for task in tasks] == ["STOPPED", "RESTARTING"]
    worker.request("PUT", f"{probe.path}/stop")
    assert worker.request("PUT", f"{probe.path}/tasks/0/start")[0] == 409
    probe.put(worker, {"tasks.max": 3})
    worker.request("PUT", f"{probe.path}/resume")
    eventually(lambda: probe.states(worker) == ["STOPPED", "RUNNING", "RUNNING"])
    assert worker.request("PUT", f"{probe.path}/tasks/0/start") == (202, None)
    eventually(lambda: probe.states(worker) == ["RUNNING"] * 3)
