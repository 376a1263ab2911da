"""PostgreSQL and MySQL, against Debezium's JDBC sink."""

from contextlib import closing
from typing import Any, ClassVar

from benchmarks.transfers.jdbc import jdbc_jobs
from benchmarks.transfers.records import TABLE
from benchmarks.transfers.target import Target
from tailrace.targets.sql.settings import MysqlSettings, PostgresSettings
from tailrace.testing.sandbox import Mysql, Postgres


class _Sql(Target):
    target: ClassVar[str]
    jdbc_options: ClassVar[str]

    def keys(self) -> dict[str, str]:
        server = self.server
        return {
            "target": self.target,
            "target.hosts": f"{server.host}:{server.port}",
            "target.database": server.database,
            "target.user": server.user,
            "target.password": server.password,
            "target.tls": "off",
        }

    def jdbc_keys(self) -> dict[str, str]:
        return {
            "connection.url": f"{self.server.jdbc_url}?{self.jdbc_options}",
            "connection.username": self.server.user,
            "connection.password": self.server.password,
        }

    def _count(self, driver: Any, **options: object) -> int:
        access = {name: getattr(self.server, name) for name in ("host", "port", "user", "password")}
        with closing(driver.connect(**access, **options)) as link, link.cursor() as cursor:
            cursor.execute(f"SELECT count(*) FROM {TABLE}")
            return cursor.fetchone()[0]


class _Postgres(_Sql):
    settings, target = PostgresSettings, "postgresql"
    jdbc_options = "sslmode=disable&reWriteBatchedInserts=true"

    def new_server(self) -> Postgres:
        return Postgres()

    def jdbc_keys(self) -> dict[str, str]:
        return super().jdbc_keys() | {"dialect.postgres.unnest.insert.enabled": "true"}

    def count(self) -> int:
        import psycopg

        return self._count(psycopg, dbname=self.server.database)


class _Mysql(_Sql):
    settings, target = MysqlSettings, "mysql"
    jdbc_options = "sslMode=DISABLED&allowPublicKeyRetrieval=true&rewriteBatchedStatements=true"

    def new_server(self) -> Mysql:
        # With its defaults the table outgrows the server's memory, and both sides wait on that.
        return Mysql(["--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G"])

    def namespace(self) -> str:
        return self.server.database

    def count(self) -> int:
        import pymysql

        return self._count(pymysql, database=self.server.database)


JOBS = (*jdbc_jobs("postgresql", _Postgres, 600_000), *jdbc_jobs("mysql", _Mysql, 600_000))
