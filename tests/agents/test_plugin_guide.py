"""The connector and the test that docs/plugins.md shows, installed and run as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"


def test_the_guides_connector_passes_the_guides_test(tmp_path):
    connector, test = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    (tmp_path / "my_package.py").write_text(connector)
    (tmp_path / "test_it.py").write_text(test)
    installed = tmp_path / "my_package-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[tailrace.connectors]\nprint=my_package:CONNECTOR")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--asyncio-mode=auto"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in run.stdout, run.stdout
