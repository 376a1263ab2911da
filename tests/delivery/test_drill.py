import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.drill import run
from tailrace.testing.drill.faults import KINDS, SESSION_SECONDS, Fault, possible_kinds, series
from tailrace.testing.drill.jobs import JOBS
from tailrace.testing.drill.report import Recovery, Report
from tailrace.testing.drill.servers import BUCKET
from tailrace.testing.drill.stage import staged
from tailrace.testing.drill.traffic import Tally, Traffic
from tailrace.testing.sandbox.relay import Relay
from tests.support import kafka
from tests.support.signals import heed_ctrl_c
from tests.support.waiting import eventually

DRILL = [Path(sys.executable).with_name("tailrace"), "drill"]
WORKERS = ["worker-1", "worker-2"]


def test_a_seed_gives_one_series_with_every_kind_before_any_repeats():
    faults = series([*KINDS], WORKERS, 3 * len(KINDS), seed=7)
    assert faults[:5] == series([*KINDS], WORKERS, 5, seed=7) != series([*KINDS], WORKERS, 5, 8)
    assert Counter(fault.kind for fault in faults[: len(KINDS)]) == Counter([*KINDS])
    for fault in faults:
        assert (fault.seconds > SESSION_SECONDS) == (fault.kind == "long-freeze")


def test_only_servers_that_the_jobs_use_are_hit():
    assert possible_kinds(JOBS, 2) == [*KINDS]
    kinds = possible_kinds(["mirror"], 1)
    assert {KINDS[kind].server for kind in kinds} == {None, "source", "target"}
    assert "worker-loss" not in kinds


@pytest.mark.parametrize(
    ("damage", "counts"),
    [
        (lambda rows: rows, {}),
        (lambda rows: rows[:-1], {"missing": 1}),
        (lambda rows: [], {"missing": 10}),
        (lambda rows: [*rows, rows[0]], {"doubled": 1}),
        (lambda rows: [rows[0] | {"text": ""}, *rows[1:]], {"changed": 1}),
        (lambda rows: [*rows, {"part": 0, "number": 5}, {}], {"changed": 2}),
        (lambda rows: [rows[1], rows[0], *rows[2:]], {"reordered": 1}),
    ],
)
def test_the_tally_counts_each_kind_of_damage(damage, counts):
    traffic = Traffic(partitions=2, seed=1)
    traffic.sent = 5
    rows = [traffic.record(partition, number) for partition in (0, 1) for number in range(5)]
    tally = traffic.tally(damage(rows), is_ordered=True)
    assert tally == Tally(10, **counts)
    assert tally.is_clean == (not counts)


def test_a_relay_swallows_answers_cuts_and_mends():
    with socket.create_server(("127.0.0.1", 0)) as server, Relay(server.getsockname()[1]) as relay:

        def connect():
            return socket.create_connection(("127.0.0.1", relay.port), timeout=60)

        with connect() as client, server.accept()[0] as served:
            relay.swallow_answers()
            client.sendall(b"?")
            assert served.recv(1) == b"?"
            served.sendall(b"!")
            relay.cut()
            assert client.recv(1) == b""
        with connect() as client:
            assert client.recv(1) == b""
        relay.mend()
        with connect() as client, server.accept()[0] as served:
            served.sendall(b"!")
            assert client.recv(1) == b"!"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--jobs mirror,ftp", "'ftp' is none of mirror, s3"),
        ("--jobs s3 --kinds target-kill", "'target-kill' is none of worker-kill"),
        ("--workers 0", "--workers"),
    ],
)
def test_a_wrong_option_is_refused_before_any_server_starts(arguments, cause):
    result = CliRunner().invoke(main, ["drill", *arguments.split()])
    assert result.exit_code == 2 and cause in result.output


def test_the_report_names_each_problem_and_how_to_repeat_it(monkeypatch):
    def failing(options, *_):
        kill, cut = Fault("worker-kill", "worker-1", 0, 0), Fault("source-cut", "source", 1, 0)
        waits = (kill, 11.0), (kill, 12.0), (kill, 25.0), (cut, None)
        recoveries = [Recovery(fault, 1, {"s3": wait}) for fault, wait in waits]
        tallies = {"s3": Tally(2000, missing=3)}
        return Report(
            options, recoveries, tallies, {"s3": "problems"}, ["s3 stalled"], 60, Path("l")
        )

    monkeypatch.setattr(run, "run_drill", failing)
    arguments = ["drill", "--jobs", "s3", "--seed", "4000000"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 3
    assert {
        "worker-kill 3 12.0 s 25.0 s",
        "source-cut 1 stalled stalled",
        "s3 2,000 3 0 0 0 problems",
        "FAILED: 4 faults in 60 s.",
        "s3 does not hold exactly what was written",
        "s3 stalled",
        "s3 took 25.0 s to flow after fault 3 (worker-kill), which is over 20",
        "The logs are in l",
        "To repeat it: tailrace drill --faults 16 --seed 4000000 --jobs s3 --workers 2 --within 20",
    } <= {" ".join(line.split()) for line in result.output.splitlines()}
    document = json.loads(CliRunner().invoke(main, [*arguments, "-o", "json"]).stdout)
    assert (document["ok"], len(document["problems"])) == (False, 3)


@pytest.mark.slow
def test_a_short_drill_passes_and_leaves_nothing_behind(tmp_path):
    kinds = "worker-kill,source-cut,store-lost-answers"
    drill = subprocess.run(
        [*DRILL, "--faults=3", f"--kinds={kinds}", "--within=120", "-o", "json"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert drill.returncode == 0, drill.stdout + drill.stderr
    report = json.loads(drill.stdout)
    assert [each["kind"] for each in report["kinds"]] == kinds.split(",")
    assert [each["name"] for each in report["connectors"]] == ["mirror", "s3", "iceberg"]
    assert all(each["records"] and each["verify"] == "ok" for each in report["connectors"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["long-freeze", "source-kill"])
def test_ctrl_c_in_a_fault_leaves_no_process_and_no_file(tmp_path, kind):
    command = [*DRILL, "--jobs=s3", "--workers=1", f"--kinds={kind}", "--within=120"]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    options = {"env": env, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(command, **options) as drill:
        try:
            next(line for line in drill.stderr if kind in line)
            children = psutil.Process(drill.pid).children(recursive=True)
            eventually(lambda: any(map(is_struck, children)))
            children += psutil.Process(drill.pid).children(recursive=True)
            drill.send_signal(signal.SIGINT)
            assert drill.stderr.read().strip().startswith("Interrupted.")
            assert drill.wait(60) == 130
        finally:
            drill.terminate()
    assert not [child for child in children if child.is_running()]
    assert list(tmp_path.iterdir()) == []


def is_struck(process):
    try:
        return process.status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_damage_to_each_target_and_a_worker_that_exits_are_found(tmp_path):
    with staged([*JOBS], 1, 1, tmp_path) as stage:
        os.kill(stage.workers["worker-1"].pid, signal.SIGKILL)
        assert None not in stage.await_flow().values()
        assert stage.findings == ["worker-1 exited by itself, with -9"]
        stage.drain()
        stage.stop_worker("worker-1")

        first = json.dumps(stage.traffic.record(0, 0)).encode()
        kafka.produce(stage.servers.target.bootstrap, "primary.drill", [first])
        lost = {"Bucket": BUCKET, "Key": f"drill/1/{0:020}.gz"}
        lost_count = len(stage.jobs["s3"]._records(lost["Key"]))
        stage.servers.store.client().delete_object(**lost)
        stage.jobs["iceberg"]._tables.load_table("drill.records").delete("number = 2")
        stage.jobs["postgresql"]._connection.execute("UPDATE drill SET text = '' WHERE number = 1")

        total = stage.traffic.total
        assert stage.tally() == {
            "mirror": Tally(total, doubled=1),
            "s3": Tally(total, missing=lost_count),
            "iceberg": Tally(total, missing=4),
            "postgresql": Tally(total, changed=4),
        }
    assert "is ready" in (tmp_path / "worker-1.log").read_text()


@pytest.mark.slow
def test_a_failed_task_is_a_finding(tmp_path):
    with staged(["s3"], 1, 1, tmp_path) as stage:
        kafka.produce(stage.servers.source.bootstrap, "drill", [b"{no JSON"])
        eventually(lambda: stage.note_failed_tasks() or bool(stage.findings))
        stage.note_failed_tasks()
        [finding] = stage.findings
        assert finding.startswith("s3: task 0 is FAILED")
