"""JSON logs: all that the process writes, as one object a line."""

import faulthandler
import io
import logging
import os
import select
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

from tailrace.config.environment import chosen_log_format
from tailrace.config.secrets import Scrubber
from tailrace.core.escapes import json_line
from tailrace.core.levels import level_name
from tailrace.core.subjects import SUBJECT

PIPE_BYTES = 1 << 16


class JsonFormatter(logging.Formatter):
    """It knows neither the worker's id nor its secrets until the settings are read."""

    def __init__(self) -> None:
        super().__init__()
        self.scrubber = Scrubber()
        self.worker: str | None = None

    def format(self, record: logging.LogRecord) -> str:
        connector, task = SUBJECT.get()
        error = self.formatException(info) if (info := record.exc_info) and info[0] else None
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": level_name(record.levelno),
            "logger": record.name,
            "message": self._clean(record.getMessage()),
            "worker": self.worker,
            "connector": connector and self._clean(connector),
            "task": task,
            "exception": self._clean(error) if error else None,
        }
        return json_line(fields)

    def _clean(self, text: str) -> str:
        return self.scrubber.scrub(text).encode(errors="replace").decode()


FORMATTER = JsonFormatter()


class _Printed(io.RawIOBase):
    """Turns what is printed into log lines."""

    def __init__(self, output: logging.Handler, name: str, level: int) -> None:
        self._output, self.name, self._level = output, name, level

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if text := bytes(data).decode(errors="replace").rstrip():
            self._output.handle(logging.LogRecord(self.name, self._level, "", 0, text, (), None))
        return len(data)

    def as_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "replace", line_buffering=True)


class JsonOutput(logging.StreamHandler):
    """Has the real standard error to itself. Compiled libraries write to a pipe in its place."""

    def __init__(self) -> None:
        super().__init__(os.fdopen(os.dup(2), "w", encoding="utf-8"))
        self.setFormatter(FORMATTER)
        self._native = _Printed(self, "native", logging.WARNING)
        self._pipe, inlet = os.pipe()
        # A library that writes while it holds the interpreter's lock must never wait for us.
        for end in (self._pipe, inlet):
            os.set_blocking(end, False)
        for standard in (1, 2):
            os.dup2(inlet, standard)
        os.close(inlet)
        threading.Thread(target=self._relay, name="native-output", daemon=True).start()

    def close(self) -> None:
        """`logging.shutdown` calls it, as does each new configuration. The stream stays open."""
        self._empty_pipe()

    def _relay(self) -> None:
        while select.select([self._pipe], [], []):
            self._empty_pipe()

    def _empty_pipe(self) -> None:
        """Under the lock, so that the process cannot end between the reading and the writing."""
        assert self.lock
        with self.lock, suppress(BlockingIOError):
            self._native.write(os.read(self._pipe, PIPE_BYTES))


@cache
def json_output() -> JsonOutput:
    """From the first call on, the process writes only JSON."""
    output = JsonOutput()
    # A crash leaves no time to relay its last words.
    faulthandler.enable(output.stream)
    sys.stdout = _Printed(output, "stdout", logging.INFO).as_text()
    sys.stderr = _Printed(output, "stderr", logging.ERROR).as_text()
    sys.excepthook = lambda *error: _uncaught(error)
    threading.excepthook = lambda caught: _uncaught(caught[:3])
    logging.root.handlers[:] = [output]
    logging.captureWarnings(True)
    return output


def is_json() -> bool:
    return json_output.cache_info().currsize > 0


def begin_json_if_chosen(environ: Mapping[str, str]) -> None:
    """Before the settings are checked, so that their refusal is JSON too."""
    if chosen_log_format(environ) == "json":
        json_output()


def _uncaught(error: Any) -> None:
    logging.getLogger(__name__).critical("Uncaught %s", error[0].__name__, exc_info=error)
