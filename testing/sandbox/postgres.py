"""A PostgreSQL server."""

import os
import pwd
import secrets
import signal
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.server import HOST, Server


class Postgres(Server):
    # On SIGTERM it would wait for every client to leave.
    stop_signal = signal.SIGINT

    host = HOST
    user = "tailrace"
    database = "postgres"

    def __init__(self) -> None:
        super().__init__()
        self.password = secrets.token_hex(16)
        self.jdbc_url = f"jdbc:postgresql://{HOST}:{self.port}/{self.database}"
        # PostgreSQL refuses to run as root.
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    @cached_property
    def _programs(self) -> Path:
        prefix = conda.installed("postgresql", "18")
        if self._account is not None:
            # Root's cache is closed to other accounts.
            prefix = conda.clone(prefix, self.folder / "programs")
            os.chown(self.folder, self._account.pw_uid, self._account.pw_gid)
        return prefix / "bin"

    def _prepare(self) -> list[str | Path]:
        data = self.folder / "data"
        if not data.exists():
            password_file = self.folder / "password"
            password_file.write_text(self.password)
            password_file.chmod(0o644)
            self._run(
                [
                    self._programs / "initdb",
                    *("-D", data, "-U", self.user, "--pwfile", password_file),
                    *("--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"),
                ]
            )
        return [
            self._programs / "postgres",
            *("-D", data, "-h", HOST, "-p", str(self.port), "-k", "", "-F"),
            # These shared memory segments go with the folder, even after a kill.
            *("-c", "dynamic_shared_memory_type=mmap"),
        ]

    def close(self) -> None:
        # Only a clean shutdown frees the server's System V memory segment.
        try:
            self.stop()
        finally:
            super().close()

    def _process_options(self) -> dict[str, Any]:
        if self._account is None:
            return {}
        return {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}

    def _is_ready(self) -> bool:
        probe = [str(self._programs / "pg_isready"), "-q", "-h", HOST, "-p", str(self.port)]
        return subprocess.run([*probe, "-U", self.user, "-d", self.database]).returncode == 0
