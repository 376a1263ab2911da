"""The keys of the SQL targets."""

import re
import ssl
from contextlib import AbstractAsyncContextManager
from typing import ClassVar, Self

from pydantic import model_validator

from tailrace.config.keys import REQUIRED, Addresses, key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.readback import Reader
from tailrace.targets.transfer.settings import DatabaseSettings

#: libpq would stop reading its options at a NUL, and so miss those of TLS.
_NAME, _TEXT = r"^[^\x00]+$", r"^[^\x00]*$"


class SqlSettings(DatabaseSettings):
    product: ClassVar[str]

    hosts: Addresses = key(
        "target.hosts", REQUIRED, "host:port,... The first that takes writes is used."
    )
    database: str = key("target.database", REQUIRED, "The database. It must exist.", pattern=_NAME)
    user: str = key("target.user", REQUIRED, "Who logs in.", pattern=_NAME)
    password: str = key("target.password", "", "That user's password.", secret=True, pattern=_TEXT)
    tls: bool = key("target.tls", True, "Encrypt, and check the server's certificate and name.")
    tls_ca: str | None = key(
        "target.tls.ca", None, "The certificates to trust, as PEM. Default: the system's."
    )
    timeout_ms: int = key(
        "target.timeout.ms", 120_000, "The longest that one write may take.", ge=1000
    )

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        for host, _ in self.addresses():
            # A driver would take a path for a socket on the worker's disk.
            if not re.fullmatch(r"[\w.:%-]+", host):
                raise InvalidConfig({"target.hosts": f"{host!r} is no host name or address"})
        if self.tls_ca:
            if not self.tls:
                raise InvalidConfig({"target.tls.ca": "has no use while target.tls is off"})
            self.trusted_pem()
        return self

    def addresses(self) -> list[tuple[str, int]]:
        parts = (address.rpartition(":") for address in self.hosts)
        return [(host.strip("[]"), int(port)) for host, _, port in parts]

    def trusted_pem(self) -> bytes:
        from tailrace.config.stores import trusted_certificates

        try:
            certificates = trusted_certificates((self.tls_ca or "").encode(), None)
        except ValueError as error:
            raise InvalidConfig({"target.tls.ca": f"cannot be used: {error}"}) from None
        return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()


class PostgresSettings(SqlSettings):
    product = "PostgreSQL"

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        from tailrace.targets.sql.database import connected
        from tailrace.targets.sql.postgres import PostgresSession

        return connected(self, PostgresSession)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        from tailrace.targets.sql.postgres_reading import PostgresReading
        from tailrace.targets.sql.readback import reading

        return reading(self, PostgresReading)


class GreenplumSettings(SqlSettings):
    product = "Greenplum"

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        from tailrace.targets.sql.database import connected
        from tailrace.targets.sql.postgres import GreenplumSession

        return connected(self, GreenplumSession)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        from tailrace.targets.sql.postgres_reading import GreenplumReading
        from tailrace.targets.sql.readback import reading

        return reading(self, GreenplumReading)


class MysqlSettings(SqlSettings):
    product = "MySQL"

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        from tailrace.targets.sql.database import connected

        with needs_extra("mysql"):
            from tailrace.targets.sql.mysql import MysqlSession

        return connected(self, MysqlSession)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        from tailrace.targets.sql.readback import reading

        with needs_extra("mysql"):
            from tailrace.targets.sql.mysql_reading import MysqlReading

        return reading(self, MysqlReading)
