import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox.server import free_port, write_properties
from tests.support.waiting import eventually


@pytest.fixture
def tailrace(worker):
    return lambda *args: CliRunner().invoke(main, map(str, args), env={"TAILRACE_URL": worker.url})


@pytest.fixture
def file(probe, tmp_path):
    config = probe.config | {"name": probe.name, "probe.pin": "pin-1234", "colour": "blue"}
    return write_properties(tmp_path / "probe.properties", config)


def test_a_connectors_life(tailrace, worker, probe, file, tmp_path):
    created = tailrace("apply", file)
    assert (created.exit_code, created.stdout) == (0, f"{probe.name}: created\n")
    assert "colour has no effect" in created.stderr
    eventually(lambda: probe.states(worker) == ["RUNNING"])
    assert tailrace("list").stdout.split()[4:] == [probe.name, "sink", "RUNNING", "1", "RUNNING"]
    assert json.loads(tailrace("-o", "json", "status", probe.name).stdout) == probe.status(worker)

    saved = tmp_path / "saved.json"
    saved.write_text(tailrace("get", probe.name, "--output", "json").stdout)
    assert "pin-1234" not in saved.read_text() + tailrace("get", probe.name).stdout
    assert tailrace("apply", saved).stdout == f"{probe.name}: unchanged\n"

    for verb, states in (("pause", ["PAUSED"]), ("stop", []), ("resume", ["RUNNING"])):
        assert tailrace(verb, probe.name).exit_code == 0
        eventually(lambda states=states: probe.states(worker) == states)
    assert tailrace("restart", probe.name, "--task", 0).exit_code == 0
    for scope in (("--task", 0), ()):
        assert tailrace("stop", probe.name, "--task", 0).stdout.endswith("stopping task 0\n")
        eventually(lambda: probe.states(worker) == ["STOPPED"])
        assert tailrace("start", probe.name, *scope).exit_code == 0
        eventually(lambda: probe.states(worker) == ["RUNNING"])
    assert tailrace("delete", probe.name).exit_code == 0
    assert tailrace("list", "-o", "json").stdout == "[]\n"
    assert "probe" in tailrace("plugins").stdout


def test_apply_reads_standard_input_in_any_format(worker, probe):
    config = probe.config | {"name": probe.name}
    results = [
        CliRunner().invoke(main, ["apply", "-", "--url", worker.url], input=text).output
        for text in (
            "\ufeff" + json.dumps(config, indent=2),
            "# a=b\r\n\r\n" + "".join(f"{key}: '{value}'\r\n" for key, value in config.items()),
            "# a: b\n" + "".join(f"{key}={value}\n" for key, value in config.items()),
        )
    ]
    assert results == [f"{probe.name}: {x}\n" for x in ("created", "unchanged", "unchanged")]


def test_apply_shows_what_changes_in_a_folder(tailrace, worker, probe, tmp_path):
    (folder := tmp_path / "connectors").mkdir()
    (folder / "README.md").write_text("Not a connector.")

    def write(keys):
        config = probe.config | keys
        write_properties(folder / "a.properties", config | {"name": "a"})
        for file in ("b.json", "c.yml"):
            document = {"name": file[0], "config": config, "initial_state": "stopped"}
            (folder / file).write_text(json.dumps(document))

    def stored():
        listed = worker.request("GET", "/connectors?expand=info")[1]
        return {name: each["info"]["config"] for name, each in listed.items()}

    write({"probe.pin": "pin-1234", "tasks.max": "1"})
    assert (
        "c: would be created\n  + connector.class=probe"
        in tailrace("apply", folder, "--dry-run").stdout
    )
    assert stored() == {}
    assert tailrace("apply", folder).stdout == "a: created\nb: created\nc: created\n"
    assert tailrace("list").stdout.count("STOPPED") == 2

    before = stored()
    write({"probe.pin": "pin-5678", "probe.endpoint": "db://me:pin-9@h"})
    diff = [
        "  + probe.endpoint=db://me:********@h",
        "  - probe.pin=********",
        "  + probe.pin=********",
        "  - tasks.max=1",
    ]
    tried = tailrace("apply", folder, "--dry-run")
    assert tried.stdout.splitlines()[:5] == ["a: would be updated", *diff]
    assert "pin-" not in tailrace("apply", folder, "--dry-run", "-o", "json").output
    assert stored() == before
    assert tailrace("apply", folder).stdout == tried.stdout.replace("would be ", "")
    assert "tasks.max" not in stored()["c"]


def test_a_dry_run_deletes_no_flow(tailrace, worker, probe, tmp_path):
    flow = {"name": "a->b.MirrorSourceConnector", "config": probe.config}
    assert worker.request("POST", "/connectors", flow | {"initial_state": "STOPPED"})[0] == 201
    keys = {f"{alias}.bootstrap.servers": f"127.0.0.1:{free_port()}" for alias in "ab"}
    file = write_properties(
        tmp_path / "mm2.properties", keys | {"clusters": "a,b", "b->a.enabled": True}
    )
    shown = tailrace("apply", file, "--dry-run").stdout
    assert "b->a.MirrorSourceConnector: would be created" in shown
    assert "a->b.MirrorSourceConnector: would be deleted" in shown
    assert worker.request("GET", "/connectors")[1] == [flow["name"]]


def test_topics_plugins_and_loggers(tailrace, worker, probe):
    probe.put(worker)
    listed = json.loads(tailrace("topics", probe.name, "-o", "json").stdout)
    assert listed.keys() == {probe.name}
    assert tailrace("topics", probe.name, "--reset").stdout == f"{probe.name}: topics reset\n"
    assert "probe.pin" in tailrace("plugins", "probe").stdout
    assert tailrace("loggers", "a.b", "--level", "warn").stdout == "a.b: WARN\n"
    assert tailrace("loggers", "a.b").stdout.split() == ["LOGGER", "LEVEL", "a.b", "WARN"]
    assert tailrace("loggers", "--level", "warn").exit_code == 2


def test_exit_codes(tailrace, worker, probe, file, tmp_path):
    wrong = write_properties(tmp_path / "wrong.properties", {"name": "wrong"})
    probe.set_fault("bug")
    applied = tailrace("apply", wrong, file)
    assert (applied.exit_code, applied.stdout.split()[1::2]) == (1, ["refused", "created"])
    assert "wrong.properties: connector.class: is required" in applied.stderr

    eventually(lambda: probe.states(worker) == ["FAILED"])
    status = tailrace("status")
    assert (status.exit_code, "ZeroDivisionError: pin" in status.stdout) == (3, True)
    assert "restarting 1 of" in tailrace("restart", probe.name, "--only-failed").stdout

    for args, message in (
        (("get", "nobody"), "Connector nobody not found"),
        (("apply", tmp_path / "absent.json"), "absent.json: No such file"),
        (("list", "--url", f"127.0.0.1:{free_port()}"), "no answer from a worker at"),
        (("list", "--url", "http://[::1"), "--url must be of the form"),
        (("list", "--url", "127.0.0.1:80830"), "--url must be of the form"),
    ):
        result = tailrace(*args)
        assert (result.exit_code, message in result.stderr) == (1, True)


def test_the_command_imports_nothing_heavy():
    heavy = "{'faust', 'pyarrow', 'numba', 'pydantic', 'aiohttp'}"
    check = f"import sys, tailrace.app.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_run_is_a_standalone_worker(kafka, probe, probe_env, file, tmp_path):
    settings = {"bootstrap.servers": kafka.bootstrap, "offset.storage.file.filename": "offsets"}
    properties = write_properties(tmp_path / "worker.properties", settings)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("tailrace"), "run", properties, file, "-p", str(port)]
    env = {k: v for k, v in os.environ.items() if not k.startswith("TAILRACE_")} | probe_env
    with subprocess.Popen(command, env=env | {"TAILRACE_API_TOKEN": "sesame"}) as process:
        try:
            eventually(probe.is_working)
            listed = CliRunner().invoke(main, ["list", "--url", url, "--token", "sesame"])
            assert probe.name in listed.stdout
            assert CliRunner().invoke(main, ["list", "--url", url]).exit_code == 1
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert probe.events() == ["start", "drained", "end"]


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "settings.md"
    printed = CliRunner().invoke(main, ["settings"]).stdout
    assert page.read_text() == printed, "run: tailrace settings > docs/settings.md"
    assert CliRunner().invoke(main, ["settings", "s3"]).stdout in f"{printed}\n"
