import os
import subprocess
import sys
from pathlib import Path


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
    assert list(tmp_path.iterdir()) == []
