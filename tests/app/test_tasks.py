"""One worker's supervisor, seen through the API."""

from tests.support.kafka import produce
from tests.support.waiting import eventually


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
