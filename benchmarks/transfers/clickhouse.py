"""A transfer into ClickHouse, against its driver's insert of ready-made Arrow tables."""

from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa

from benchmarks.transfers.records import TABLE
from benchmarks.transfers.target import Target, driver_job
from tailrace.targets.clickhouse.settings import ClickHouseSettings
from tailrace.testing.sandbox import ClickHouse


class ClickHouseTarget(Target):
    settings = ClickHouseSettings
    batch_rows = 100_000

    def new_server(self) -> ClickHouse:
        return ClickHouse()

    def keys(self) -> dict[str, str]:
        return {
            "target": "clickhouse",
            "target.url": self.server.url,
            "target.user": self.server.user,
            "target.password": self.server.secret,
        }

    def count(self) -> int:
        with closing(self.server.client()) as client:
            return int(client.command(f"SELECT count() FROM {TABLE}"))

    def ready(self, rows: pa.RecordBatch) -> pa.Table:
        return pa.Table.from_batches([rows])

    def load(self, batches: Sequence[pa.Table]) -> None:
        with closing(self.server.client()) as client:
            for rows in batches:
                client.insert_arrow(TABLE, rows)


JOBS = (driver_job("clickhouse", ClickHouseTarget, "clickhouse-connect insert_arrow", 4_000_000),)
