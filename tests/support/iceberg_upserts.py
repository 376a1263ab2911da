"""An Iceberg sink that upserts by the column `id`."""

from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.manifests import live_files
from tailrace.targets.iceberg.settings import IcebergSettings
from tests.support.iceberg_sink import P0, Lake

ENABLED = "iceberg.tables.upsert-mode-enabled"
CDC = "iceberg.tables.cdc-field"
IDS = "iceberg.tables.default-id-columns"


class UpsertLake(Lake):
    def __init__(self, minio, bucket, folder):
        super().__init__(minio, bucket, folder)
        self.config |= {ENABLED: "true", IDS: "id"}

    def delete(self, key, partition=P0):
        """Send a tombstone."""
        self.kafka.append(partition, [None], [key])

    def pairs(self):
        """The columns `id` and `v`, on which DuckDB and pyiceberg must agree."""
        theirs = self.table().scan(selected_fields=("id", "v")).to_arrow().to_pylist()
        first, second = (sorted((r["id"], r["v"]) for r in rows) for rows in (self.rows(), theirs))
        assert first == second
        return first

    def own_catalog(self):
        return open_catalog(IcebergSettings.parse(self.config)[0])

    def litter(self):
        """The files among the table's data that none of its snapshots has."""
        catalog = self.own_catalog()
        table = catalog.find("db.t")
        used = {file.path for each in catalog.history(table) for file in live_files(table, each)}
        return {path for path, *_ in table.io.list(f"{table.location()}/data")} - used
