"""The plugins and the tests that docs/plugins.md shows, installed and run as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"


def test_the_guides_plugins_pass_the_guides_tests(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    tests = [block for block in blocks if "def test_" in block]
    (tmp_path / "my_package.py").write_text("".join(b for b in blocks if b not in tests))
    (tmp_path / "test_it.py").write_text("".join(tests))
    installed = tmp_path / "my_package-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[tailrace.connectors]\nprint=my_package:CONNECTOR\n"
        "[tailrace.transforms]\ncom.acme.AddTax$Value=my_package:ADD_TAX\n"
    )
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--asyncio-mode=auto"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "2 passed" in run.stdout, run.stdout
