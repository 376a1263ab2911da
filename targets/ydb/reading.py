"""Reading YDB's tables back, each by one query whose result is streamed."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import ydb

from tailrace.targets.transfer.held_shelf import from_plain
from tailrace.targets.transfer.holding import Holder
from tailrace.targets.transfer.threaded import Stored
from tailrace.targets.ydb.database import CONNECT_SECONDS, Ydb, stored_of, translated

#: A stream has one limit for all its parts.
SCAN_SECONDS = 24 * 3600


class YdbReading(Ydb):
    def find(self, name: str) -> Stored | None:
        path = f"{self._directory}/{name}"
        with translated(f"describing {path}"):
            self._driver.wait(CONNECT_SECONDS)
            try:
                return stored_of(path, self._describe(path))
            except ydb.SchemeError:
                return None

    def pages(self, table: Stored, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        # Python's own dates end at the year 9999, and its floats would round JSON's numbers.
        plain = (
            ydb.QueryClientSettings()
            .with_native_date_in_result_sets(False)
            .with_native_datetime_in_result_sets(False)
            .with_native_timestamp_in_result_sets(False)
            .with_native_json_in_result_sets(False)
        )
        limit = ydb.BaseRequestSettings().with_timeout(SCAN_SECONDS)
        with (
            translated(f"reading {table.path}"),
            ydb.QuerySessionPool(self._driver, 1, query_client_settings=plain) as sessions,
            sessions.checkout(CONNECT_SECONDS) as session,
        ):
            for part in session.execute(f"SELECT * FROM `{table.path}`", settings=limit):
                yield [_values([row[n] for row in part.rows], table.holders[n]) for n in names]


def _values(values: list[Any], holder: Holder) -> pa.Array:
    if holder.name == "UUID":
        values = [value and str(value) for value in values]
    return from_plain(values, holder)
