"""Transfers into MongoDB and OpenSearch. The driver loads the same documents, already encoded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.rig import BenchmarkError
from benchmarks.transfers.records import TABLE
from benchmarks.transfers.target import Target, driver_job
from tailrace.core.changes import Changes, Table
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.testing.sandbox import MongoDb, OpenSearch

_DATABASE = "benchmark"


def _as_changes(table: Table, rows: pa.RecordBatch) -> Changes:
    return Changes(table, rows, rows.select([]), np.arange(len(rows)))


class MongoTarget(Target):
    settings = MongoSettings
    batch_rows = 10_000

    def new_server(self) -> MongoDb:
        return MongoDb()

    def keys(self) -> dict[str, str]:
        return {
            "target": "mongodb",
            "target.hosts": self.server.address,
            "target.tls": "false",
            "target.database": _DATABASE,
            "target.user": self.server.user,
            "target.password": self.server.password,
            "target.auth.source": "admin",
        }

    def count(self) -> int:
        with self.server.client() as client:
            return client[_DATABASE][TABLE].count_documents({})

    def ready(self, rows: pa.RecordBatch) -> list[Any]:
        from bson.raw_bson import RawBSONDocument

        from tailrace.targets.mongodb.statements import commands

        [insert] = commands(_as_changes(self.table, rows), None, inserting=True)
        return [*map(RawBSONDocument, insert.statements.to_pylist())]

    def load(self, batches: Sequence[Any]) -> None:
        with self.server.client(w="majority", journal=True) as client:
            for documents in batches:
                client[_DATABASE][TABLE].insert_many(documents, ordered=False)


class OpenSearchTarget(Target):
    settings = OpenSearchSettings
    batch_rows = 5_000

    def new_server(self) -> OpenSearch:
        return OpenSearch()

    def keys(self) -> dict[str, str]:
        return {"target": "opensearch", "target.hosts": self.server.address, "target.tls": "false"}

    def count(self) -> int:
        self.server.request("POST", f"/{TABLE}/_refresh")
        return self.server.request("GET", f"/{TABLE}/_count")["count"]

    def ready(self, rows: pa.RecordBatch) -> bytes:
        from tailrace.targets.documents.ids import opensearch_ids
        from tailrace.targets.opensearch.lines import bulk_lines

        changes = _as_changes(self.table, rows)
        lines = bulk_lines(changes, opensearch_ids(changes), {}, None, {})
        return "".join(lines.to_pylist()).encode()

    def load(self, batches: Sequence[Any]) -> None:
        import opensearchpy

        with opensearchpy.OpenSearch(self.server.url, timeout=90) as client:
            for lines in batches:
                if client.bulk(body=lines, index=TABLE, filter_path="errors")["errors"]:
                    raise BenchmarkError("OpenSearch refused some of the driver's documents.")


JOBS = (
    driver_job("mongodb", MongoTarget, "pymongo insert_many", records=1_200_000),
    driver_job("opensearch", OpenSearchTarget, "opensearch-py bulk", records=300_000),
)
