"""PostgreSQL and MySQL on real servers, and Greenplum with PostgreSQL standing in."""

from contextlib import closing

from tests.transfer.targets.base import Target


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Sql(Target):
    """Each test has a database of its own."""

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture(self.server_fixture)
        self.database = self.server.database
        self.sql(f"CREATE DATABASE {name}")
        self.database = name
        self.config = {
            "target": type(self).__name__.lower(),
            "target.hosts": f"{self.server.host}:{self.server.port}",
            "target.database": name,
            "target.user": self.server.user,
            "target.password": self.server.password,
            "target.tls": "off",
        }

    def sql(self, *statements):
        """The rows of the last, as dicts."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor] if names else []

    def read(self, table):
        try:
            return self.sql(f"SELECT * FROM {'.'.join(map(quoted, table.split('.')))}")
        except Exception as error:
            if getattr(error, "sqlstate", None) in ("42P01", "42S02"):
                return []
            raise

    def create_narrow_table(self, table):
        self.sql(f"CREATE TABLE {quoted(table)} (id bigint PRIMARY KEY, amount smallint)")

    def close(self):
        self.database = self.server.database
        self.sql(f"DROP DATABASE {self.name}{self.dropping}")


class Postgresql(Sql):
    server_fixture, dropping = "postgres", " (FORCE)"

    def connect(self):
        import psycopg

        server = self.server
        return psycopg.connect(
            host=server.host,
            port=server.port,
            user=server.user,
            password=server.password,
            dbname=self.database,
            autocommit=True,
            options="-c TimeZone=UTC",
        )


class Greenplum(Postgresql):
    slow = True


class Mysql(Sql):
    server_fixture, dropping = "mysql", ""
    slow = True

    def connect(self):
        import pymysql

        server = self.server
        return pymysql.connect(
            host=server.host,
            port=server.port,
            user=server.user,
            password=server.password,
            database=self.database,
            autocommit=True,
            ssl_disabled=True,
            init_command="SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES'), time_zone = '+00:00'",
        )
