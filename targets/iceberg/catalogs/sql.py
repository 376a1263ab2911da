"""The SQL catalog, in the same database tables as Java's `JdbcCatalog`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyiceberg.table.metadata import TableMetadata
from sqlalchemy import Connection, NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from tailrace.core.errors import Transient
from tailrace.targets.iceberg.catalogs.metastore import Metastore
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.storage import Warehouse

LAYOUT = {
    "iceberg_tables": """
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name)""",
    "iceberg_namespace_properties": """
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key)""",
}
ONE_TABLE = "catalog_name = :catalog AND table_namespace = :namespace AND table_name = :table"


class SqlCatalog(Metastore):
    """Holds no connection between calls, so there is none to close or to go stale."""

    def __init__(self, settings: CatalogSettings) -> None:
        super().__init__(Warehouse.of(settings), settings.warehouse)
        self._name = settings.catalog_name
        # A commit is one compare-and-swap statement. Outside a transaction, a worker that
        # freezes right after it holds no lock.
        self.engine = create_engine(
            settings.database_url(), isolation_level="AUTOCOMMIT", poolclass=NullPool
        )
        if self.engine.dialect.name == "postgresql":
            from tailrace.targets.iceberg.catalogs import postgres  # Its driver takes megabytes.

            event.listen(self.engine, "do_connect", postgres.connect)
        with self._connected("open the Iceberg catalog") as database:
            if settings.jdbc_init:
                _create_layout(database)
            if settings.jdbc_schema_version == "v1" and not _has_views(database):
                with suppress(DBAPIError):  # Another task may be first.
                    database.execute(text("ALTER TABLE iceberg_tables ADD iceberg_type VARCHAR(5)"))
            self._has_views = _has_views(database)

    def pointer(self, name: str) -> str | None:
        no_view = " AND COALESCE(iceberg_type, 'TABLE') = 'TABLE'" if self._has_views else ""
        query = f"SELECT metadata_location FROM iceberg_tables WHERE {ONE_TABLE}{no_view}"
        with self._connected(f"load table {name}") as database:
            return database.scalar(text(query), self._key(name))

    def swap(self, name: str, old: str | None, new: str, metadata: TableMetadata) -> bool:
        if old:
            statement = f"""
                UPDATE iceberg_tables
                SET metadata_location = :new, previous_metadata_location = :old
                WHERE {ONE_TABLE} AND metadata_location = :old"""
        else:
            column, kind = (", iceberg_type", ", 'TABLE'") if self._has_views else ("", "")
            statement = f"""
                INSERT INTO iceberg_tables
                (catalog_name, table_namespace, table_name, metadata_location{column})
                VALUES (:catalog, :namespace, :table, :new{kind}) ON CONFLICT DO NOTHING"""
        with self._connected(f"{'commit to' if old else 'create'} table {name}") as database:
            values = self._key(name) | {"old": old, "new": new}
            return database.execute(text(statement), values).rowcount == 1

    def table_names(self) -> set[str]:
        query = "SELECT table_namespace, table_name FROM iceberg_tables WHERE catalog_name = :name"
        with self._connected("list the catalog's tables") as database:
            return {".".join(row) for row in database.execute(text(query), {"name": self._name})}

    def ensure_namespace(self, namespace: str) -> str | None:
        values = {"catalog": self._name, "namespace": namespace}
        query = """
            SELECT property_key, property_value FROM iceberg_namespace_properties
            WHERE catalog_name = :catalog AND namespace = :namespace"""
        statement = """
            INSERT INTO iceberg_namespace_properties
            (catalog_name, namespace, property_key, property_value)
            VALUES (:catalog, :namespace, 'exists', 'true') ON CONFLICT DO NOTHING"""
        with self._connected(f"create the namespace {namespace}") as database:
            properties = {row[0]: row[1] for row in database.execute(text(query), values)}
            if not properties:
                database.execute(text(statement), values)
        return properties.get("location")

    def _key(self, name: str) -> dict[str, str | None]:
        namespace, _, table = name.rpartition(".")
        return {"catalog": self._name, "namespace": namespace, "table": table}

    @contextmanager
    def _connected(self, action: str) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise Transient(f"cannot {action}: the catalog's database says: {cause}") from None


def _create_layout(database: Connection) -> None:
    """Where the SQL tables exist, the user needs no right to create any."""
    for table, columns in LAYOUT.items():
        if not inspect(database).has_table(table):
            try:
                database.execute(text(f"CREATE TABLE {table} ({columns})"))
            except DBAPIError:
                if not inspect(database).has_table(table):
                    raise


def _has_views(database: Connection) -> bool:
    """Whether the layout is V1."""
    columns = database.execute(text("SELECT * FROM iceberg_tables LIMIT 0")).keys()
    return "iceberg_type" in map(str.lower, columns)
