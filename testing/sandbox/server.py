"""The life of one server process: its port, folder, log, start and end."""

import contextlib
import http.client
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jproperties

from tailrace.testing.sandbox.downloads import SandboxError

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 60

# Below the ports that systems give to outgoing connections, one of which could
# otherwise take a stopped server's port before it restarts.
_PORTS = range(12_000, 32_000)
# Holding the UDP port of the same number keeps other sandboxes from choosing it too.
_claims: list[socket.socket] = []

# `read` returns when our end of the pipe closes, which also happens if we are killed.
_KILL_GROUP_AT_END_OF_INPUT = 'read _; kill -s KILL -- "-$0"'


def free_port() -> int:
    while True:
        port = secrets.choice(_PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with socket.socket() as probe, contextlib.suppress(OSError):
            claim.bind((HOST, port))
            probe.bind((HOST, port))
            _claims.append(claim)
            return port
        claim.close()


def write_properties(path: Path, values: Mapping[str, object]) -> Path:
    properties = jproperties.Properties()
    for name, value in values.items():
        properties[name] = str(value).lower() if isinstance(value, bool) else str(value)
    with path.open("wb") as file:
        properties.store(file, timestamp=False)
    return path


class Server(ABC):
    """Runs inside a `with` block, and can be stopped and started again on its port and data."""

    stop_signal = signal.SIGTERM

    def __init__(self) -> None:
        self.port = free_port()
        #: How its last process ended: negative for a signal. Known after `stop` or `kill`.
        self.exit_code: int | None = None
        self._folder: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix=f"tailrace-{type(self).__name__.lower()}-"))
        return self._folder

    @property
    def log_path(self) -> Path:
        return self.folder / "server.log"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise SandboxError(f"{type(self).__name__} is not running.")
        return self._process.pid

    def start(self, wait: bool = True) -> None:
        if self.running:
            raise SandboxError(f"{type(self).__name__} is already running.")
        self.kill()
        self._process = self._spawn(self._prepare())
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _KILL_GROUP_AT_END_OF_INPUT, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if not self.running:
                raise self.failure("exited while starting")
            with contextlib.suppress(OSError, http.client.HTTPException):
                if self._is_ready():
                    return
            time.sleep(0.05)
        raise self.failure(f"was not ready after {START_TIMEOUT_SECONDS} s")

    def stop(self) -> None:
        """Ask the server to shut down, and wait until it has."""
        if self._process is None:
            return
        self._process.send_signal(self.stop_signal)
        self.thaw()
        try:
            self._process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not stop within {STOP_TIMEOUT_SECONDS} s") from None
        finally:
            self.kill()

    def kill(self) -> None:
        """End the server and its children at once, as a crash would."""
        if self._watchdog is not None:
            self._watchdog.communicate()
        if self._process is not None:
            self._process.kill()
            self.exit_code = self._process.wait()
        self._process = self._watchdog = None

    def freeze(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        """Kill the server and remove its data and log."""
        self.kill()
        if self._folder is not None:
            shutil.rmtree(self._folder)
            self._folder = None

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(self.log_path.read_text(errors="replace").splitlines()[-lines:])

    def failure(self, what: str) -> SandboxError:
        return SandboxError(f"{type(self).__name__} {what}. Its log ends:\n{self.log_tail()}")

    @abstractmethod
    def _prepare(self) -> Sequence[str | Path]:
        """Set up what is missing in the folder, and return the server's command."""

    @abstractmethod
    def _is_ready(self) -> bool:
        """May raise what a connection raises."""

    def _process_options(self) -> dict[str, Any]:
        """Further arguments for `subprocess.Popen`."""
        return {}

    def _spawn(self, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._process_options(),
            )

    def _run(self, command: Sequence[str | Path]) -> None:
        if self._spawn(command).wait() != 0:
            raise self.failure("could not set up its data")

    def _http(self, method: str, path: str, body: bytes | None = None) -> tuple[int, str, bytes]:
        """The status, content type and body of the server's answer."""
        headers = {"Content-Type": "application/json"} if body is not None else {}
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=90)) as client:
            client.request(method, path, body, headers)
            response = client.getresponse()
            return response.status, response.headers.get_content_type(), response.read()
