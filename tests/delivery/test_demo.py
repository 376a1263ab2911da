import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.support.waiting import eventually


def test_the_demo_delivers_every_event_and_cleans_up(tmp_path):
    demo = subprocess.run(
        [Path(sys.executable).with_name("tailrace"), "demo"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for job in ("mirror", "s3", "iceberg"):
        assert f"{job}: all 20,000 events arrived" in demo.stdout
    for place in ("topic primary.events", "s3://demo/archive/events-0-0", "table shop.purchase"):
        assert place in demo.stdout
    assert "/console/" in demo.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_in_a_terminal_the_demo_serves_its_console_until_enter(tmp_path):
    keyboard, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("tailrace"), "demo"]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with (
        subprocess.Popen(command, env=env, cwd=tmp_path, stdin=terminal, stdout=terminal) as demo,
        os.fdopen(keyboard) as screen,
    ):
        os.close(terminal)
        try:
            url = next(found[1] for line in screen if (found := re.search(r"(\S+)/console/", line)))
            assert "<title>Tailrace" in requests.get(f"{url}/console/").text

            def has_new_events():
                overview = requests.get(f"{url}/connectors/s3/lag").json()
                return sum(row["position"] or 0 for row in overview["partitions"]) > 20_000

            eventually(has_new_events, interval=1)
            os.write(keyboard, b"\n")
            assert demo.wait(90) == 0
        finally:
            demo.terminate()
    assert list(tmp_path.iterdir()) == []
