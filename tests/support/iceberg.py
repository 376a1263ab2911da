"""Iceberg tables through DuckDB, a reader that shares no code with pyiceberg."""

import contextlib
import functools
import sqlite3
from pathlib import Path

import duckdb
import psycopg
from duckdb_extensions import import_extension
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.targets.iceberg.settings import IcebergSettings


def other_engine(config):
    """pyiceberg's own client of a sink's SQL catalog."""
    settings = IcebergSettings.parse(config)[0]
    store = ("endpoint", "access-key-id", "secret-access-key")
    return SqlCatalog(
        settings.catalog_name,
        uri=settings.database_url().render_as_string(hide_password=False),
        warehouse=settings.warehouse,
        **{f"s3.{name}": config[f"iceberg.catalog.s3.{name}"] for name in store},
        **{"s3.region": config["iceberg.catalog.client.region"]},
    )


def metadata_locations(catalog):
    """Each `namespace.table`'s metadata file. `catalog` is a SQLite path or a sandbox Postgres."""
    if isinstance(catalog, str | Path):
        connection = sqlite3.connect(catalog, timeout=30)
        exists = "SELECT 1 FROM sqlite_master WHERE name = 'iceberg_tables'"
    else:
        connection = psycopg.connect(
            host=catalog.host,
            port=catalog.port,
            user=catalog.user,
            password=catalog.password,
            dbname=catalog.database,
        )
        exists = "SELECT 1 FROM pg_tables WHERE tablename = 'iceberg_tables'"
    with contextlib.closing(connection):
        if not connection.execute(exists).fetchall():
            return {}
        rows = connection.execute(
            "SELECT table_namespace, table_name, metadata_location FROM iceberg_tables"
        ).fetchall()
    return {f"{namespace}.{name}": location for namespace, name, location in rows}


@functools.cache
def duck(minio=None):
    """A DuckDB connection that reads Iceberg, from local files or from this store."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for extension in ("httpfs", "avro", "iceberg"):
        import_extension(extension, con=connection)
        connection.load_extension(extension)
    if minio is not None:
        connection.execute(
            "CREATE SECRET (TYPE s3, KEY_ID ?, SECRET ?, REGION ?, ENDPOINT ?,"
            " URL_STYLE 'path', USE_SSL false)",
            [minio.access_key, minio.secret_key, minio.region, f"127.0.0.1:{minio.port}"],
        )
    return connection


def query(minio, sql, *parameters):
    """The rows of a query, as dicts."""
    return duck(minio).execute(sql, parameters).to_arrow_table().to_pylist()


def read_table(catalog, table, minio=None):
    """The rows of `namespace.table` as dicts, in no set order; none if it does not exist."""
    location = metadata_locations(catalog).get(table)
    return query(minio, "SELECT * FROM iceberg_scan(?)", location) if location else []
