"""Trying an Iceberg sink's catalog, tables and warehouse, and creating nothing in them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from pyiceberg.table import Table

from tailrace.config.clients import connector_client
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.concurrency import together
from tailrace.core.errors import Transient
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting
from tailrace.targets.iceberg.fitting import MISSING
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.storage import Warehouse
from tailrace.targets.kafka.probe import CLIENT_ID, KafkaProbe
from tailrace.targets.objects.patience import Backoff
from tailrace.targets.objects.probe import GRANT, trial_name, try_writing
from tailrace.targets.s3.connection import Connection
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import Shape

T = TypeVar("T")

MAX_TABLES = 20
CATALOG_FIX = "check iceberg.catalog.type, iceberg.catalog.uri and the catalog's credentials"
#: The store's client words its advice for the S3 sink.
OWN_KEYS = {
    "aws.access.key.id": "iceberg.catalog.s3.access-key-id",
    "aws.secret.access.key": "iceberg.catalog.s3.secret-access-key",
}


async def probe(settings: IcebergSettings, worker: WorkerSettings, checks: Checklist) -> None:
    await together(_control_topic(settings, worker, checks), _catalog(settings, checks))


async def _apart(function: Callable[..., T], *arguments: Any) -> T:
    """On a thread of its own: a catalog that hangs must not take one from running connectors."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="check")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, function, *arguments)
    finally:
        thread.shutdown(wait=False)


async def _control_topic(
    settings: IcebergSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    with Cluster(connector_client("consumer", settings, worker), CLIENT_ID) as cluster:
        # Every sink's checks tell of brokers that cannot be reached.
        if await KafkaProbe(cluster, Checklist()).reach():
            topic, kafka = INTERNAL_PREFIX + settings.control_topic, KafkaProbe(cluster, checks)
            await kafka.own_topic("control topic", topic, Shape(1, 0, {}), "Read", "Write")


async def _catalog(settings: IcebergSettings, checks: Checklist) -> None:
    names = _known_tables(settings)
    tried = f"open the {settings.catalog_kind} catalog"
    with checks.trying("catalog", tried, CATALOG_FIX) as check:
        catalog = await _apart(open_as_it_is, settings)
        if catalog is None:
            cause = "its database has no catalog yet, and the first task will create one"
            check.end("warning", cause, "if it should have one, check iceberg.catalog.uri")
        elif not names:
            await _apart(_find, catalog, "tailrace.check")  # Some connect only when first asked.
    if check.result == "failed":
        checks.skip("tables and warehouse", "the catalog was not reached")
        return
    tables = [await _table(settings, catalog, name, checks) for name in names[:MAX_TABLES]]
    if len(names) > MAX_TABLES:
        checks.skip("other tables", f"only the first {MAX_TABLES} of {len(names)} are tried")
    elif not names:
        checks.skip("tables", "the records name their tables")
    checks.skip("commit right", "only a commit would show the right to make one")
    # One place in each bucket stands for the others.
    folders = {t.location_provider().new_data_location(""): t.io for t in tables if t}
    places = {urlsplit(folder).netloc: (folder, files) for folder, files in folders.items()}
    if settings.auto_create and not (tables and all(tables)):
        if settings.warehouse and settings.catalog_kind != "rest":
            new = names[tables.index(None)] if tables else ""
            folder = f"{settings.warehouse.rstrip('/')}/{new.replace('.', '/')}"
            places.setdefault(urlsplit(folder).netloc, (folder, Warehouse.of(settings)))
        else:
            checks.skip("warehouse", "the catalog chooses the place of each new table")
    for folder, files in places.values():
        await _warehouse(cast(Warehouse, files), folder, checks)


def _known_tables(settings: IcebergSettings) -> list[str]:
    names = list(settings.tables)
    if not (settings.transforms or settings.route_field):
        for topic in settings.topics:
            with suppress(ValueError):  # The notes on routing tell of it.
                names += settings.tables_for(topic, None)
    return list(dict.fromkeys(names))


def open_as_it_is(settings: IcebergSettings) -> Catalog | None:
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
    fix = "check the address and the credentials of the catalog and of the store, and their rights"
    with checks.trying("table", f"load {name}", fix) as check:
        table = await _apart(_find, catalog, name) if catalog else None
        if table is None and settings.auto_create:
            cause = f"{name} does not exist yet, and only creating it would show the right to"
            check.end("not_checkable", cause)
        elif table is None:
            cause, _, fix = MISSING.partition(": ")
            check.end("failed", f"table {name} {cause}", fix)
    return table


async def _warehouse(files: Warehouse, folder: str, checks: Checklist) -> None:
    """Through the S3 sink's client, which can rehearse a write."""
    fix = "check the iceberg.catalog.s3.* keys"
    with checks.trying("warehouse access", f"find the way to {folder}", fix) as check:
        _, path = await _apart(files.locate, folder)
        access = await _apart(files.access, folder)
    if not check.is_ok:
        return
    bucket, _, start = f"{path.rstrip('/')}/".partition("/")
    connection = Connection(
        bucket,
        access.region,
        access.endpoint,
        "iceberg.catalog.warehouse, or the table's location",
        "iceberg.catalog.client.region",
        Backoff(),
        sweeps=False,
        key_pair=access.keys,
        links=None,
        role=None,
        path_style=not access.bucket_in_host,
    )
    name = trial_name(start)
    async with AsyncExitStack() as stack:
        if store := await try_writing(stack, connection.open(), name, checks, "warehouse"):
            # A missing object is refused to a reader who may not list, which the sink can bear.
            tried = f"look for {store.url(name)}"
            with checks.trying("warehouse read right", tried, GRANT, optional=True):
                await store.find(name)
    for each in checks:
        for theirs, ours in OWN_KEYS.items():
            each.cause = each.cause.replace(theirs, ours)
