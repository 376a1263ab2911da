"""ClickHouse on its real engine, and YDB and YTsaurus on stand-ins, each through its driver."""

from datetime import UTC, datetime, timedelta

from tests.transfer.targets.base import Target


class ClickHouse(Target):
    slow = True

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture("clickhouse")
        self.client = self.server.client()
        self.client.command(f"CREATE DATABASE {name}")
        self.client.database = name
        self.config = {
            "target": "clickhouse",
            "target.url": self.server.url,
            "target.database": name,
            "target.user": self.server.user,
            "target.password": self.server.secret,
        }

    def read(self, table):
        from tailrace.targets.clickhouse.server import literal, quoted

        here = f"database = currentDatabase() AND name = {literal(table)}"
        found = self.client.query(f"SELECT engine FROM system.tables WHERE {here}").result_rows
        if not found:
            return []
        final = "FINAL" if "Replacing" in found[0][0] else ""
        rows = self.client.query_arrow(f"SELECT * FROM {quoted(table)} {final}", use_strings=False)
        return [
            {name: _text(value) for name, value in row.items()}
            for row in rows.to_pylist()
            if not row.get("__data_transfer_delete_time")
        ]

    def create_narrow_table(self, table):
        self.create_as_yandex(table, "id Int64, amount Nullable(Int16)", "ORDER BY id")

    def create_as_yandex(self, table, columns, layout):
        self.client.command(
            f"CREATE TABLE {table} ({columns}, __data_transfer_commit_time UInt64, "
            "__data_transfer_delete_time UInt64, __data_transfer_is_deleted UInt8 "
            "MATERIALIZED __data_transfer_delete_time != 0) ENGINE = "
            f"ReplacingMergeTree(__data_transfer_commit_time, __data_transfer_is_deleted) {layout}"
        )

    def break_target(self):
        self.server.kill()

    def close(self):
        self.client.command(f"DROP DATABASE {self.name}")
        self.client.close()


def _text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Ydb(Target):
    slow = True
    cannot = frozenset({"odd names"})

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture("ydb")
        self.directory = f"{self.server.database}/{name}"
        self.config = {
            "target": "ydb",
            "target.url": self.server.url,
            "target.database": self.server.database,
            "target.path": name,
            "target.token": self.server.secret,
        }

    def run(self, statement):
        import ydb

        config = ydb.DriverConfig(
            self.server.url,
            self.server.database,
            credentials=ydb.AccessTokenCredentials(self.server.secret),
            disable_discovery=True,
        )
        with ydb.Driver(config) as driver, ydb.QuerySessionPool(driver) as sessions:
            driver.wait(30)
            results = sessions.execute_with_retries(statement)
            return [dict(row) for result in results for row in result.rows]

    def read(self, table):
        import ydb

        try:
            return self.run(f"SELECT * FROM `{self.directory}/{table}`")
        except ydb.SchemeError:
            return []

    def create(self, table, columns):
        self.run(f"CREATE TABLE IF NOT EXISTS `{self.directory}/{table}` ({columns})")

    def create_narrow_table(self, table):
        self.create(table, "`id` Int64 NOT NULL, `amount` Int16, PRIMARY KEY (`id`)")


class Ytsaurus(Target):
    slow = True

    def __init__(self, fixture, name):
        from tailrace.targets.ytsaurus.driver import connect
        from tailrace.targets.ytsaurus.settings import YtsaurusSettings

        super().__init__(fixture, name)
        self.server = fixture("ytsaurus")
        self.directory = f"//home/{name}"
        self.config = {
            "target": "ytsaurus",
            "target.url": self.server.url,
            "target.path": self.directory,
            "target.token": self.server.secret,
        }
        common = {"name": name, "connector.class": "transfer", "topics": name, "parser": "debezium"}
        self.connection = connect(YtsaurusSettings.parse(common | self.config)[0])
        self.client = self.connection.__enter__()

    def read(self, table):
        from tailrace.targets.ytsaurus.driver import make_request, yson

        if not self.client.exists(path := f"{self.directory}/{table}"):
            return []
        types = {column["name"]: column["type"] for column in self.client.get(f"{path}/@schema")}
        query = {"query": f"* FROM [{path}]", "output_format": "yson"}
        answer = make_request("select_rows", query, client=self.client)
        rows = yson.loads(answer, "list_fragment", always_create_attributes=False, encoding=None)
        return [{k.decode(): _value(types[k.decode()], v) for k, v in row.items()} for row in rows]

    def create(self, table, columns, dynamic=True):
        from tailrace.targets.ytsaurus.driver import yson

        schema = yson.to_yson_type(columns, {"unique_keys": True})
        attributes = {"dynamic": dynamic, "schema": schema}
        self.client.create("table", f"{self.directory}/{table}", attributes=attributes)

    def create_narrow_table(self, table):
        key = {"name": "id", "type": "int64", "sort_order": "ascending"}
        self.create(table, [key, {"name": "amount", "type": "int16"}])

    def close(self):
        self.connection.__exit__(None, None, None)


def _value(kind, value):
    if value is not None and kind.startswith("timestamp"):
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value)
    return value if kind == "string" else _text(value)
