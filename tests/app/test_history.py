"""Bulk verbs, history and rollback, through a real worker."""

import time
from base64 import b64decode

import orjson
import pytest
import zstandard
from click.testing import CliRunner

from tailrace.agents.commands import Command
from tailrace.app.cli import main
from tailrace.config.secrets import MASK
from tailrace.tables.specs import Spec
from tests.support import kafka as client
from tests.support.waiting import eventually


def cli(worker, *arguments, code=0):
    result = CliRunner().invoke(main, arguments, env={"TAILRACE_URL": worker.url})
    assert result.exit_code == code, result.output
    return result.output


def create(worker, probe, name, state):
    body = {"name": name, "config": probe.config, "initial_state": state}
    assert worker.request("POST", "/connectors", body)[0] == 201


def states(worker):
    listing = worker.request("GET", "/connectors?expand=status")[1]
    return {name: each["status"]["connector"]["state"] for name, each in listing.items()}


@pytest.fixture
def rows(kafka, shared_group):
    """Reads a connector's newest row, and writes one as another release's worker would."""

    class Rows:
        def read(self, name):
            messages = client.read_to_end(
                kafka.bootstrap, f"__tailrace-{shared_group}-specs-changelog"
            )
            found = (orjson.loads(each.value()) for each in messages if each.value())
            return [row for row in found if row["name"] == name][-1]

        def change(self, name, **fields):
            row = self.read(name)
            command = Command(expected=row["revision"], spec=Spec(**row | fields)).encode()
            client.produce(kafka.bootstrap, f"__tailrace-{shared_group}-commands", [command])
            eventually(lambda: self.read(name)["revision"] > row["revision"])

    return Rows()


def test_bulk_verbs_leave_stopped_connectors_alone(worker, probe):
    for name, state in (("eu-a", "RUNNING"), ("eu-b", "STOPPED"), ("us-c", "PAUSED")):
        create(worker, probe, name, state)
    assert "would be paused" in cli(worker, "pause", "--all", "--dry-run")
    assert "would be resumed" in cli(worker, "resume", "eu-b", "--dry-run")
    assert states(worker) == {"eu-a": "RUNNING", "eu-b": "STOPPED", "us-c": "PAUSED"}
    assert "eu-b  stays STOPPED" in cli(worker, "pause", "--match", "eu-*")
    assert states(worker) == {"eu-a": "PAUSED", "eu-b": "STOPPED", "us-c": "PAUSED"}
    assert "absent not found" in cli(worker, "resume", "absent", "eu-a", "eu-b", code=3)
    assert states(worker) == {"eu-a": "RUNNING", "eu-b": "STOPPED", "us-c": "PAUSED"}
    results = orjson.loads(cli(worker, "stop", "--all", "-o", "json"))["results"]
    assert [each["changed"] for each in results] == [True, False, True]
    assert "no connector matches" in cli(worker, "stop", "--match", "asia*", code=1)
    for wrong in (["pause"], ["pause", "a", "--all"], ["restart", "--all"]):
        cli(worker, *wrong, code=2)
    cli(worker, "stop", "--all", "--task", "0", code=2)
    for body in ({}, {"all": True, "match": "*"}, {"names": []}, {"all": True, "dryRun": True}):
        assert worker.request("POST", "/connector-actions", {"action": "stop"} | body)[0] == 400


def test_all_failed_tasks_restart(worker, probe, tmp_path):
    (tmp_path / "fault").symlink_to("fatal")
    probe.put(worker)
    create(worker, probe, "resting", "PAUSED")
    eventually(lambda: probe.states(worker) == ["FAILED"])
    (tmp_path / "fault").unlink()
    results = orjson.loads(cli(worker, "restart", "--all", "--failed", "-o", "json"))["results"]
    assert [each["name"] for each in results if each["changed"]] == [probe.name]
    eventually(lambda: probe.states(worker) == ["RUNNING"])


def test_a_rollback_keeps_a_rotated_secret_and_sends_none_elsewhere(worker, probe, rows):
    probe.config |= {"probe.endpoint": "http://a", "probe.pin": "first-pin"}
    create(worker, probe, probe.name, "STOPPED")
    assert "no earlier revision" in cli(worker, "rollback", probe.name, code=1)
    probe.put(worker, {"probe.pin": "second-pin", "tasks.max": "2"})
    cli(worker, "pause", probe.name)
    probe.put(worker, {"probe.pin": "other-pin", "probe.endpoint": "http://b\x1b[2J"})

    revisions = worker.request("GET", f"{probe.path}/history")[1]["revisions"]
    assert [(each["revision"], each["current"]) for each in revisions][:2] == [
        (3, True),
        (2, False),
    ]
    assert {"key": "probe.pin", "old": MASK, "new": MASK} in revisions[1]["changes"]
    assert 0 < revisions[2]["time"] <= revisions[0]["time"] <= time.time()
    said = cli(worker, "history", probe.name) + cli(worker, "rollback", probe.name, "--dry-run")
    assert "would be rolled back to revision 2" in said and "+ tasks.max=2" in said
    assert rows.read(probe.name)["config"]["probe.pin"] == "other-pin"

    said += cli(worker, "rollback", probe.name, "1")
    row = rows.read(probe.name)
    assert row["config"] == probe.config | {"name": probe.name, "probe.pin": "second-pin"}
    assert (row["state"], row["tasks"]) == ("PAUSED", 1)
    said += cli(worker, "rollback", probe.name, "1", "--old-secrets")
    assert rows.read(probe.name)["config"]["probe.pin"] == "first-pin"
    assert "-pin" not in said and "\x1b" not in said
    assert "it keeps 1 to 5" in cli(worker, "rollback", probe.name, "9", code=1)
    assert worker.request("POST", f"{probe.path}/rollback", {"revison": 1})[0] == 400
    assert worker.request("POST", f"{probe.path}/rollback?dry_run=true")[0] == 400

    cli(worker, "delete", probe.name)
    assert rows.read(probe.name)["history"] is None


def test_a_release_without_history_may_change_and_delete(worker, probe, rows):
    create(worker, probe, probe.name, "STOPPED")
    config = rows.read(probe.name)["config"]
    rows.change(probe.name, config=config | {"tasks.max": "none"}, later={"a": 1})
    probe.put(worker, {"tasks.max": "3"})
    revisions = worker.request("GET", f"{probe.path}/history")[1]["revisions"]
    assert [each["time"] is None for each in revisions] == [False, True, False]
    assert revisions[0]["changes"] == [{"key": "tasks.max", "old": "none", "new": "3"}]
    assert "tasks.max" in cli(worker, "rollback", probe.name, code=1)
    row = rows.read(probe.name)
    assert row["later"] == {"a": 1}
    assert len(orjson.loads(zstandard.decompress(b64decode(row["history"]["packed"])))) == 3

    newer = {"format": 2, "shape": "unknown"}
    rows.change(probe.name, history=newer)
    probe.put(worker)
    assert rows.read(probe.name)["history"] == newer
    assert "History has format version 2" in cli(worker, "history", probe.name, code=1)

    rows.change(probe.name, state="DELETED", config={})
    eventually(lambda: rows.read(probe.name)["history"] is None)


def test_the_writer_names_a_command_that_it_cannot_read(worker, kafka, shared_group):
    command = b'{"format":2,"batch":[]}'
    client.produce(kafka.bootstrap, f"__tailrace-{shared_group}-commands", [command])

    def is_told():
        notices = client.read_to_end(kafka.bootstrap, f"__tailrace-{shared_group}-status-changelog")
        return any(b"Command has format version 2" in (each.value() or b"") for each in notices)

    eventually(is_told)
