"""A MySQL server."""

import getpass
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.server import HOST, Server


class Mysql(Server):
    host = HOST
    user = "tailrace"
    database = "tailrace"

    def __init__(self, options: Sequence[str] = ()) -> None:
        super().__init__()
        self.password = secrets.token_hex(16)
        self.jdbc_url = f"jdbc:mysql://{HOST}:{self.port}/{self.database}"
        self._options = options

    def _prepare(self) -> list[str | Path]:
        program = conda.installed("mysql-server", "9") / "bin" / "mysqld"
        data = self.folder / "data"
        command: list[str | Path] = [program, "--no-defaults", f"--user={getpass.getuser()}"]
        command.append(f"--datadir={data}")
        if not data.exists():
            script = self.folder / "accounts.sql"
            script.write_text(
                f"CREATE DATABASE {self.database};\n"
                f"CREATE USER {self.user} IDENTIFIED BY '{self.password}';\n"
                f"GRANT ALL ON *.* TO {self.user} WITH GRANT OPTION;\n"
                "ALTER USER root@localhost ACCOUNT LOCK;\n"
            )
            self._run([*command, "--initialize-insecure", f"--init-file={script}"])
        return [
            *command,
            *(
                f"--bind-address={HOST}",
                f"--port={self.port}",
                f"--socket={self.folder / 'socket'}",
            ),
            *("--mysqlx=OFF", "--performance-schema=OFF", "--skip-log-bin", *self._options),
        ]

    def _is_ready(self) -> bool:
        with socket.create_connection((HOST, self.port), 30) as link:
            # A greeting has the protocol's version, 10, after its header.
            return link.recv(5)[4:] == b"\n"
