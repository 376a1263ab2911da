"""AWS Glue's Data Catalog, with tables as Java's `GlueCatalog` and Athena expect them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from botocore.exceptions import ClientError
from pyiceberg.table.metadata import TableMetadata

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import aws
from tailrace.targets.iceberg.catalogs.base import BadName
from tailrace.targets.iceberg.catalogs.glue_tables import POINTER, table_input
from tailrace.targets.iceberg.catalogs.metastore import Metastore
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.storage import Warehouse

Json = dict[str, Any]

MISSING, TAKEN = "EntityNotFoundException", "AlreadyExistsException"
OVERTAKEN, DENIED = "ConcurrentModificationException", "AccessDeniedException"


class _Answered(Exception):
    """An error code that the caller expects."""


class GlueCatalog(Metastore):
    def __init__(self, settings: CatalogSettings) -> None:
        super().__init__(Warehouse.of(settings), settings.warehouse)
        self._settings = settings
        self._keys = aws.identity(settings, None)
        self._client = lru_cache(1)(
            partial(aws.client, "glue", settings.region, settings.glue_endpoint)
        )
        self._id = {"CatalogId": settings.glue_id} if settings.glue_id else {}

    def close(self) -> None:
        super().close()
        self._client.cache_clear()

    def pointer(self, name: str) -> str | None:
        entry = self._entry(name)
        return entry["Parameters"][POINTER] if entry else None

    def swap(self, name: str, old: str | None, new: str, metadata: TableMetadata) -> bool:
        database, _, table = name.partition(".")
        if old is None:
            with suppress(_Answered), self._calling(f"create table {name}", TAKEN) as glue:
                created = table_input(table, {}, new, metadata)
                glue.create_table(**self._id, DatabaseName=database, TableInput=created)
                return True
            return False
        entry = self._entry(name)
        if entry is None or entry["Parameters"][POINTER] != old:
            return False
        if not entry.get("VersionId"):
            raise Fatal(f"Glue gives table {name} no version, so a commit could undo another")
        action = f"commit to table {name}"
        with suppress(_Answered), self._calling(action, OVERTAKEN, MISSING) as glue:
            glue.update_table(
                **self._id,
                DatabaseName=database,
                TableInput=table_input(table, entry, new, metadata),
                VersionId=entry["VersionId"],
                SkipArchive=self._settings.glue_skip_archive,
            )
            return True
        return False

    def table_names(self) -> set[str]:
        with self._calling("list the catalog's tables") as glue:
            pages = glue.get_paginator("get_databases").paginate(**self._id)
            databases = list(pages.search("DatabaseList[].Name"))
        return {name for database in databases for name in self._names_in(database, DENIED)}

    def names_under(self, namespaces: Collection[str]) -> set[str]:
        return {name for database in namespaces for name in self._names_in(database)}

    def ensure_namespace(self, namespace: str) -> str | None:
        action = f"create the database {namespace}"
        with suppress(_Answered), self._calling(action, MISSING) as glue:
            return glue.get_database(**self._id, Name=namespace)["Database"].get("LocationUri")
        with suppress(_Answered), self._calling(action, TAKEN) as glue:
            glue.create_database(**self._id, DatabaseInput={"Name": namespace})
        return None

    def table_location(self, name: str) -> str:
        database, _, table = name.partition(".")
        if self.root and not self.ensure_namespace(database):
            return f"{self.root.rstrip('/')}/{database}.db/{table}"
        return super().table_location(name)

    def _entry(self, name: str) -> Json | None:
        database, _, table = name.partition(".")
        with suppress(_Answered), self._calling(f"load table {name}", MISSING) as glue:
            entry = glue.get_table(**self._id, DatabaseName=database, Name=table)["Table"]
            if not _is_iceberg(entry):
                raise BadName(name, "is in Glue, but is not an Iceberg table")
            return entry
        return None

    def _names_in(self, database: str, *empty: str) -> set[str]:
        action = "list the catalog's tables"
        with suppress(_Answered), self._calling(action, MISSING, *empty) as glue:
            pages = glue.get_paginator("get_tables").paginate(**self._id, DatabaseName=database)
            entries = pages.search("TableList[]")
            return {f"{database}.{entry['Name']}" for entry in entries if _is_iceberg(entry)}
        return set()

    @contextmanager
    def _calling(self, action: str, *expected: str) -> Iterator[Any]:
        with aws.calling(action):
            try:
                yield self._client(self._keys())
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") in expected:
                    raise _Answered from None
                raise


def _is_iceberg(entry: Json) -> bool:
    parameters = entry.get("Parameters") or {}
    return parameters.get("table_type", "").lower() == "iceberg" and POINTER in parameters
