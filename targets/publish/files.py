"""The files that a connector may follow, and the names that rotation gives them."""

import os
import re
import stat
from io import FileIO
from pathlib import Path

from tailrace.config.private import is_private_file, is_within
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal

#: It needs no right to list a folder.
_TO_PASS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_STAMP = r"[._-][\d._T-]*\d"


def refusal(path: str | Path, worker: WorkerSettings) -> str | None:
    if not is_within(path, worker.file_paths):
        return "is outside the worker's tailrace.file.paths, or leads out of them by a link"
    return "holds the worker's own settings or credentials" if _is_secret(path, worker) else None


def shape(name: str) -> str:
    """The same for the files of one rotation."""
    return re.sub(r"\d+", "0", name)


class Files:
    """Links are followed, and judged, anew at each opening."""

    def __init__(self, path: str, worker: WorkerSettings) -> None:
        self.path = Path(path)
        self._worker = worker

    def open(self, rotated: Path | None = None) -> FileIO | None:
        """The file under its own name, or one of `rotated()`. None if there is none."""
        real = self._real()
        if rotated and _is_secret(rotated, self._worker):
            raise Fatal(f"{rotated} holds the worker's own settings or credentials")
        try:
            return _open_with_no_links(rotated or real)
        except FileNotFoundError:
            return None

    def still_names(self, opened: os.stat_result) -> bool:
        try:
            return os.path.samestat(self.path.stat(), opened)
        except FileNotFoundError:
            return False

    def rotated(self) -> dict[Path, os.stat_result]:
        """Such as `app.log.1` and `app-2026-01-31.log` beside `app.log`, the oldest first."""
        real, found = self._real(), {}
        stem, suffix = re.escape(real.stem), re.escape(real.suffix)
        pattern = re.compile(rf"{stem}({_STAMP}{suffix}|{suffix}({_STAMP}|\.old))")
        for path in real.parent.glob("*"):
            # Where the name is a link, rotation points it at the next of a series.
            is_of_series = real.name != self.path.name and shape(path.name) == shape(real.name)
            is_named = pattern.fullmatch(path.name)
            if path != real and (is_named or (is_of_series and not refusal(path, self._worker))):
                found[path] = path.lstat()
        regular = (each for each in found.items() if stat.S_ISREG(each[1].st_mode))
        return dict(sorted(regular, key=lambda each: each[1].st_mtime_ns))

    def may_be_a_peer(self, rotated: Path) -> bool:
        """`app-2.log` is as likely the log of another process as a copy of `app.log`."""
        stem, suffix = re.escape(self.path.stem), re.escape(self.path.suffix)
        return bool(re.fullmatch(rf"{stem}[-_]\d{{1,5}}{suffix}", rotated.name))

    def _real(self) -> Path:
        real = Path(os.path.realpath(self.path))
        if problem := refusal(real, self._worker):
            raise Fatal(f"{self.path} {problem}")
        return real


def _is_secret(path: str | Path, worker: WorkerSettings) -> bool:
    return is_private_file(path, worker.keys_under(""))


def _open_with_no_links(real: Path) -> FileIO:
    """Step by step, so that no link can be slipped in after the path was judged."""
    folder = os.open(real.anchor, _TO_PASS)
    try:
        for name in real.parts[1:-1]:
            outer, folder = folder, os.open(name, _TO_PASS, dir_fd=folder)
            os.close(outer)
        # Opening a pipe would otherwise wait for its writer.
        file = os.open(real.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    finally:
        os.close(folder)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise Fatal(f"{real} is not a regular file")
    return FileIO(file)
