"""Trying an Iceberg sink's catalog, tables and warehouse, and creating nothing in them."""

from contextlib import suppress
from pathlib import Path

from pyiceberg.table import Table

from tailrace.config.clients import connector_client
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.concurrency import together
from tailrace.core.errors import Transient
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting, blocking
from tailrace.targets.iceberg.fitting import MISSING
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.storage import Warehouse
from tailrace.targets.kafka.probe import CLIENT_ID, KafkaProbe
from tailrace.targets.objects.probe import probe_store
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape

MAX_TABLES = 20
CATALOG_FIX = "check iceberg.catalog.type, iceberg.catalog.uri and the catalog's credentials"


async def probe(settings: IcebergSettings, worker: WorkerSettings, checks: Checklist) -> None:
    await together(_control_topic(settings, worker, checks), _tables(settings, checks))


async def _control_topic(
    settings: IcebergSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    with Cluster(connector_client("consumer", settings, worker), CLIENT_ID) as cluster:
        # Every sink's checks tell of brokers that cannot be reached.
        if await KafkaProbe(cluster, Checklist()).reach():
            topic, kafka = INTERNAL_PREFIX + settings.control_topic, KafkaProbe(cluster, checks)
            await kafka.own_topic("control topic", topic, Shape(1, 0, {}), "Read", "Write")


async def _tables(settings: IcebergSettings, checks: Checklist) -> None:
    with checks.trying("catalog", f"open the {settings.catalog_kind} catalog", CATALOG_FIX) as check:
        catalog = await blocking(_open_as_it_is, settings)
        if catalog is None:
            cause = "its database has no catalog yet, and the first task will create one"
            check.end("warning", cause, "if it should have one, check iceberg.catalog.uri")
        elif settings.catalog_kind != "jdbc":
            # Some clients connect only when they are first asked.
            await blocking(_find, catalog, next(iter(settings.tables), "tailrace.check"))
    if check.result == "failed":
        checks.skip("tables and warehouse", "the catalog was not reached")
        return
    names = _known_tables(settings)
    tables = [await _table(settings, catalog, name, checks) for name in names[:MAX_TABLES]]
    if len(names) > MAX_TABLES:
        checks.skip("other tables", f"only the first {MAX_TABLES} of {len(names)} are tried")
    elif not names:
        checks.skip("tables", "the records name their tables")
    # One place in each bucket stands for the others.
    places = {t.location().split("/")[2]: (t.io, t.location()) for t in tables if t and _is_remote(t)}
    if settings.auto_create and not (tables and all(tables)):
        if settings.warehouse and settings.catalog_kind != "rest":
            warehouse = catalog.warehouse if catalog else await blocking(Warehouse.of, settings)
            places[""] = warehouse, settings.warehouse
        else:
            checks.skip("warehouse", "the catalog chooses the place of each new table")
    for files, location in places.values():
        assert isinstance(files, Warehouse)
        await _warehouse(files, location, checks)


def _known_tables(settings: IcebergSettings) -> list[str]:
    names = list(settings.tables)
    if not (settings.transforms or settings.route_field):
        for topic in settings.topics:
            with suppress(ValueError):  # The notes on routing tell of it.
                names += settings.tables_for(topic, None)
    return list(dict.fromkeys(names))


def _is_remote(table: Table) -> bool:
    return "://" in table.location()


def _open_as_it_is(settings: IcebergSettings) -> Catalog | None:
    """None for a database in which a task would first have to lay the catalog out."""
    if settings.catalog_kind != "jdbc":
        return open_catalog(settings)
    url = settings.database_url()
    if url.drivername == "sqlite" and not (file := Path(url.database or "")).exists():
        if settings.jdbc_init and file.parent.is_dir():
            return None
        raise Transient(f"the catalog's database {file} does not exist")
    try:
        unchanged = {"jdbc_init": False, "jdbc_schema_version": "v0"}
        return open_catalog(settings.model_copy(update=unchanged))
    except Transient as error:
        absences = ("no such table: iceberg_tables", '"iceberg_tables" does not exist')
        if settings.jdbc_init and any(absence in str(error) for absence in absences):
            return None
        raise


def _find(catalog: Catalog, name: str) -> Table | None:
    with attempting(f"load table {name}"):
        return catalog.find(name)


async def _table(
    settings: IcebergSettings, catalog: Catalog | None, name: str, checks: Checklist
) -> Table | None:
    table = None
    fix = "check the rights to the table, and the warehouse's endpoint and credentials"
    with checks.trying("table", f"load {name}", fix) as check:
        table = await blocking(_find, catalog, name) if catalog else None
        if table is None and settings.auto_create:
            cause = "it does not exist yet, and only creating it would show the right to do so"
            check.end("not_checkable", cause)
        elif table is None:
            cause, _, fix = MISSING.partition(": ")
            check.end("failed", f"table {name} {cause}", fix)
    return table


async def _warehouse(files: Warehouse, location: str, checks: Checklist) -> None:
    from tailrace.targets.s3.connection import Connection
    from tailrace.targets.s3.store import open_store

    _, path = await blocking(files.locate, location)
    bucket, _, folder = path.rstrip("/").partition("/")
    access = await blocking(files.access, location)
    connection = Connection(
        CONNECTION
    )
    await probe_store(open_store(connection), folder and f"{folder}/", checks, label="warehouse")
