"""Programs built from Go modules."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.downloads import SandboxError, cached

GO_VERSION = "1.26"
# A server spends its time in the standard library, so only that is worth optimising.
QUICK_BUILD = ("-gcflags=all=-N -l -dwarf=false", "-gcflags=std=-dwarf=false", "-ldflags=-s -w")


def built(module: str, version: str, tags: Sequence[str] = ()) -> Path:
    """The program at the module's root."""
    program = module.rpartition("/")[2]

    def build(folder: Path) -> None:
        go = shutil.which("go") or conda.installed("go-nocgo", GO_VERSION) / "bin" / "go"
        with tempfile.TemporaryDirectory(prefix="tailrace-go-") as scratch:
            settings = {
                "GOBIN": str(folder),
                "GOCACHE": f"{scratch}/cache",
                "GOMODCACHE": f"{scratch}/modules",
                "CGO_ENABLED": "0",
                "GOGC": "800",
            }
            flags = (*QUICK_BUILD, "-modcacherw", f"-tags={','.join(tags)}")
            result = subprocess.run(
                [go, "install", *flags, f"{module}@{version}"],
                cwd=scratch,
                env=os.environ | settings,
                capture_output=True,
                text=True,
            )
        if result.returncode:
            raise SandboxError("\n".join(result.stderr.splitlines()[-10:]))

    return cached(f"go-{program}-{version}", program, build) / program
