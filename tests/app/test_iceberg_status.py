"""An Iceberg sink in a real worker: its tables in status, and a control topic that is deleted."""

import orjson
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.targets.iceberg.frames import Assembler
from tailrace.targets.iceberg.protocol import Answer
from tests.support.iceberg_sink import Lake
from tests.support.kafka import create_topic, delete_topic, produce, read_to_end
from tests.support.waiting import eventually


def test_status_shows_commits_and_a_deleted_control_topic_heals(
    worker, kafka, minio, bucket, unique, tmp_path
):
    name, lake = unique("sink"), Lake(minio, bucket, tmp_path)
    control = f"__tailrace-{name}"
    create_topic(kafka.bootstrap, name, 2)
    config = lake.config | {
        "name": name,
        "topics": name,
        "tasks.max": "2",
        "iceberg.control.topic": name,
        "iceberg.control.commit.interval-ms": "200",
        "iceberg.control.commit.timeout-ms": "1000",
    }

    def land(*ids):
        for number in ids:
            produce(kafka.bootstrap, name, [{"value": orjson.dumps({"id": number})}], number % 2)
        eventually(lambda: lake.ids() == list(range(ids[-1] + 1)))

    def answering():
        frames = (message.value() for message in read_to_end(kafka.bootstrap, control))
        answers = filter(None, map(Assembler([Answer]).add, frames))
        return {each.partition for answer in answers for each in answer.partitions}

    def status():
        return worker.request("GET", f"/connectors/{name}/status")[1]

    file = tmp_path / "sink.json"
    file.write_bytes(orjson.dumps(config))
    applied = CliRunner().invoke(main, ["apply", str(file)], env={"TAILRACE_URL": worker.url})
    assert (applied.exit_code, applied.stderr) == (0, f"Note: {file}: every record -> db.t\n")
    land(0, 1)
    [table] = eventually(lambda: status().get("tables", False))
    assert table["name"] == "db.t" and 0 <= table["age_seconds"] < 240
    shown = CliRunner().invoke(main, ["status", name], env={"TAILRACE_URL": worker.url}).stdout
    assert shown.splitlines()[-1].split()[:2] == [name, "db.t"]
    metric = f'tailrace_table_last_commit_timestamp_seconds{{connector="{name}",table="db.t"}}'
    assert metric in worker.request("GET", "/metrics")[1]

    delete_topic(kafka.bootstrap, control)
    land(2, 3)
    eventually(lambda: answering() == {0, 1})
    eventually(
        lambda: [(t["state"], t.get("trace")) for t in status()["tasks"]] == [("RUNNING", None)] * 2
    )
