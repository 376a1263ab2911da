"""What the sandbox downloads once and keeps in the user's cache directory."""

import fcntl
import importlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from tailrace.core.errors import TailraceError

CACHE_FORMAT = 1


class SandboxError(TailraceError):
    """A sandbox server could not be fetched or started."""


def import_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SandboxError(
            f"The sandbox needs the module {error.name}. "
            "In Tailrace's folder, run: pip install '.[sandbox]'"
        ) from error


def cached(name: str, what: str, download: Callable[[Path], None]) -> Path:
    """A folder that `download` has filled completely, in this process or any other."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = user_cache / "tailrace" / f"sandbox-{CACHE_FORMAT}"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / name
    complete = folder / ".complete"
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Downloading {what} (first use only)...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                download(folder)
            except Exception as error:
                raise SandboxError(f"Could not download {what}: {error}") from error
            complete.touch()
    return folder
