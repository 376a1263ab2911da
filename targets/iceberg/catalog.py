"""The SQL catalog, in the same database tables as Java's `JdbcCatalog`. Every call blocks."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar, TypeVarTuple

from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.exceptions import (
    CommitFailedException,
    NamespaceAlreadyExistsError,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.typedef import EMPTY_DICT, Properties
from sqlalchemy import NullPool, create_engine, event, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from tailrace.core.errors import Transient
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.storage import Warehouse

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_THREADS = ThreadPoolExecutor(6, thread_name_prefix="iceberg")


async def blocking(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call the catalog or the warehouse. If they hang, the loop's own few threads stay free."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)


@contextmanager
def attempting(action: str) -> Iterator[None]:
    """Turn a fault of the catalog or the warehouse into a `Transient` that names `action`."""
    try:
        yield
    except DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise Transient(f"cannot {action}: the catalog's database says: {cause}") from None
    except (OSError, CommitFailedException) as error:
        raise Transient(f"cannot {action}: {error}") from None


_WAREHOUSES: dict[str, Warehouse] = {}


def _warehouse(properties: Properties) -> Warehouse:
    return _WAREHOUSES[properties["id"]]


class Catalog(SqlCatalog):
    """Holds no connection between calls, so there is none to close or to go stale."""

    def __init__(self, settings: IcebergSettings) -> None:
        # It logs a line at every load of a table.
        logging.getLogger("pyiceberg.io").setLevel(logging.WARNING)
        self._url = settings.database_url()
        with attempting("open the Iceberg catalog"):
            super().__init__(
                settings.catalog_name,
                uri="sqlite://",  # `_init_catalog` replaces the engine that is made from this.
                warehouse=settings.warehouse,
                schema_version=settings.jdbc_schema_version,
                init_catalog_tables=str(settings.jdbc_init),
                **{"py-io-impl": f"{__name__}._warehouse", "id": str(id(self))},
            )
        self.warehouse = _WAREHOUSES[str(id(self))] = Warehouse.of(settings)
        with attempting(f"reach the warehouse {settings.warehouse}"):
            self.warehouse.probe(settings.warehouse)

    def _init_catalog(self) -> None:
        # A commit is one compare-and-swap statement. Outside a transaction, a worker that
        # freezes right after it holds no lock.
        self.engine = create_engine(self._url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
        if self.engine.dialect.name == "postgresql":
            from tailrace.targets.iceberg.catalogs import postgres

            event.listen(self.engine, "do_connect", postgres.connect)
        # pyiceberg would take a failure to connect for a catalog with no SQL tables.
        self.engine.connect().close()
        # Another task may win the race to create each of the SQL tables.
        for _ in IcebergTables.metadata.tables:
            with suppress(DBAPIError):
                super()._init_catalog()
                return
        super()._init_catalog()

    def _load_file_io(
        self, properties: Properties = EMPTY_DICT, location: str | None = None
    ) -> Warehouse:
        """A table's own properties have no say in where our credentials are sent."""
        return self.warehouse

    def find(self, name: str) -> Table | None:
        with attempting(f"load table {name}"), suppress(NoSuchTableError):
            return self.load_table(name)
        return None

    def commit(self, table, requirements, updates):
        self.commit_table(table, tuple(requirements), tuple(updates))
        return self.load_table(table.name())

    def table_names(self) -> set[str]:
        names = select(IcebergTables.table_namespace, IcebergTables.table_name)
        query = names.where(IcebergTables.catalog_name == self.name)
        with attempting("list the catalog's tables"), self.engine.connect() as connection:
            return {f"{namespace}.{name}" for namespace, name in connection.execute(query)}

    def create(
        self, name: str, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> None:
        """Create a table and its namespace, unless another task is first."""
        with attempting(f"create table {name}"):
            with suppress(NamespaceAlreadyExistsError, IntegrityError):
                self.create_namespace(self.namespace_from(name))
            with suppress(TableAlreadyExistsError):
                self.create_table(name, schema, partition_spec=spec, properties=dict(properties))
