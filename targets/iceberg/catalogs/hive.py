"""The Hive Metastore as a catalog, beside Java's `HiveCatalog`."""

import logging
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from hive_metastore import ttypes as hive
from pyiceberg.table.metadata import TableMetadata

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg import metadata_files
from tailrace.targets.iceberg.catalogs.base import BadName
from tailrace.targets.iceberg.catalogs.hive_client import (
    Client,
    Disconnected,
    Exists,
    Invalid,
    LockLost,
    Missing,
    Refusal,
    user,
)
from tailrace.targets.iceberg.catalogs.hive_entries import (
    POINTER,
    PREVIOUS,
    new_entry,
    pointed_at,
    switch,
)
from tailrace.targets.iceberg.catalogs.hive_lock import TableLock
from tailrace.targets.iceberg.catalogs.hive_settings import metastore_addresses
from tailrace.targets.iceberg.catalogs.metastore import Metastore
from tailrace.targets.iceberg.catalogs.settings import S3_LOCATION, CatalogSettings
from tailrace.targets.iceberg.storage import Warehouse

log = logging.getLogger(__name__)

#: How the metastore's complaint begins when it has compared the metadata location.
MODIFIED = "The table has been modified"
#: The comparison fails on Derby, and with direct SQL switched off.
CANNOT_COMPARE = re.compile(r'UPDATE "TABLE_PARAMS"|direct SQL is enabled', re.IGNORECASE)
#: The name that is locked in a database while the database is created.
CREATION = "tailrace_creation"
#: LIKE, since some databases cannot compare long text with =.
ICEBERG_ONLY = " or ".join(
    f'hive_filter_field_params__table_type like "{kind}"' for kind in ("ICEBERG", "iceberg")
)


class _Downgraded(Transient):
    """Nothing was stored, and the next try goes without the comparison."""


class HiveCatalog(Metastore):
    def __init__(self, settings: CatalogSettings) -> None:
        super().__init__(Warehouse.of(settings), settings.warehouse)
        self._settings = settings
        self._client = Client(metastore_addresses(settings.catalog_uri), settings.hive_timeout)
        self._unreleased: deque[TableLock] = deque(maxlen=1000)
        with _asking("open the Iceberg catalog"):
            self._takes_hyphens = not self._client.ask("getVersion").startswith("3.")

    def close(self) -> None:
        super().close()
        self._client.close()

    def pointer(self, name: str) -> str | None:
        with _asking(f"load table {name}"):
            entry = self._entry(name)
        with suppress(IndexError):
            self._release(self._unreleased.popleft())
        return _pointer(entry)

    def table_names(self) -> set[str]:
        with _asking("list the catalog's databases"):
            databases = self._client.ask("get_all_databases")
        return self.names_under(databases)

    def names_under(self, namespaces: Collection[str]) -> set[str]:
        names = set()
        for database in namespaces:
            with _asking(f"list the tables of {database}"), suppress(Missing):
                found = self._client.ask("get_table_names_by_filter", database, ICEBERG_ONLY, -1)
                names |= {f"{database}.{table}" for table in found}
        return names

    def candidates(self, names: Collection[str]) -> set[str]:
        """Hive keeps names in lower case, and finds them in any."""
        listed = super().candidates({name.lower() for name in names})
        return {name for name in names if name.lower() in listed}

    def table_location(self, name: str) -> str:
        if "-" in name and not self._takes_hyphens:
            raise BadName(name, "has a - in its name, which needs a Hive Metastore 4")
        return super().table_location(name)

    def ensure_namespace(self, namespace: str) -> str | None:
        database, _ = _split(f"{namespace}.*")
        default = f"{self.root.rstrip('/')}/{database}.db" if self.root else None
        with _asking(f"create the namespace {namespace}"):
            if (location := self._database_location(database)) is None:
                # The loser of a race to create a database may delete the winner's folder.
                with self._locked(database, CREATION), suppress(Exists):
                    wanted = hive.Database(
                        database,
                        locationUri=default,
                        parameters={},
                        ownerName=user(),
                        ownerType=hive.PrincipalType.USER,
                    )
                    self._client.call("create_database", wanted)
                location = self._database_location(database)
        return location if S3_LOCATION.fullmatch(location or "") else default

    def swap(self, name: str, old: str | None, new: str, metadata: TableMetadata) -> bool:
        with _asking(f"{'commit to' if old else 'create'} table {name}"):
            with suppress(_Downgraded):
                return self._swap(name, old, new, metadata)
            return self._swap(name, old, new, metadata)

    def _swap(self, name: str, old: str | None, new: str, metadata: TableMetadata) -> bool:
        database, table = _split(name)
        snapshots = len(metadata_files.read(self.warehouse, new).snapshots)
        with self._locked(database, table, self._needs_lock(metadata)) as lock:
            entry = self._entry(name)
            if _pointer(entry) != old:
                return False
            entry = entry or new_entry(database, table, metadata)
            entry = pointed_at(entry, new, metadata, snapshots, self._settings)
            if old is None:
                return self._create(entry)
            replaced, held = self._alter(entry, old, lock)
        if replaced is None:
            return False
        if _pointer(replaced) == old:
            return held or self._confirm(name, new)
        self._put_back(name, replaced, new)
        return False

    def _alter(
        self, entry: hive.Table, old: str, lock: TableLock | None
    ) -> tuple[hive.Table | None, bool]:
        """Store `entry`. Returns the one that it replaced, or None if it was refused, and whether
        the lock was held throughout."""
        database, table = entry.dbName, entry.tableName
        context = {"DO_NOT_UPDATE_STATS": "true"}
        if self._client.may_compare:
            context |= {"expected_parameter_key": POINTER, "expected_parameter_value": old}
        before, after = (lock.guards(), [lock.heartbeat()]) if lock else ([], [])
        with self._client.connection() as connection:
            if not (connection.compares or (lock and lock.fenced)):
                raise Transient("the metastore in use is now one that needs another kind of lock")
            replies = connection.pipeline(
                *before,
                ("get_table_req", hive.GetTableRequest(database, table)),
                (
                    "alter_table_with_environment_context",
                    *(database, table, entry, hive.EnvironmentContext(context)),
                ),
                *after,
            )
        found, failure, *last = replies[len(before) :]
        if isinstance(failure, Disconnected):
            if lock and lock.fenced and not isinstance(replies[0], LockLost):
                lock.in_doubt = True
            if _pointer(self._entry(f"{database}.{table}")) != entry.parameters[POINTER]:
                raise failure
        elif isinstance(found, Missing):
            return None, True
        elif failure and str(failure).startswith(MODIFIED):
            # The metastore repeats a call if its database seems to fail, and may then meet ours.
            if entry.parameters[POINTER] not in _last_two(self._entry(f"{database}.{table}")):
                return None, True
        elif failure and self._client.may_compare and CANNOT_COMPARE.search(str(failure)):
            log.warning("The Hive Metastore cannot compare and swap, so locks alone guard commits")
            self._client.may_compare = False
            raise _Downgraded
        elif failure:
            raise failure
        if lock:
            lock.in_doubt = False
        # With no word of what was replaced, it is taken to be what we read under the lock.
        unseen = isinstance(found, Exception)
        return hive.Table(parameters={POINTER: old}) if unseen else found.table, not any(last)

    def _confirm(self, name: str, new: str) -> bool:
        """Our change was stored, perhaps without the lock, so that a Java writer which had read
        the table may yet overwrite it. Under a new lock, that writer has finished."""
        with self._locked(*_split(name)):
            if new not in _last_two(self._entry(name)):
                raise Transient("its lock was lost while it was changed")
        return True

    def _put_back(self, name: str, erased: hive.Table, ours: str) -> None:
        """Undo our change, which a metastore with neither guard let replace another writer's."""
        location = erased.parameters[POINTER]
        log.warning("Putting back %s, which a late commit to table %s replaced", location, name)
        with suppress(Transient, Refusal), self._locked(*_split(name)) as lock:
            pointers = _last_two(self._entry(name))
            if location in pointers:
                return
            if pointers[0] == ours and all(self._alter(erased, ours, lock)):
                return
        problem = (
            f"a commit to table {name} reached the metastore after its lock was lost, and replaced "
            f"another writer's: compare the table with {location}"
        )
        log.error("%s", problem)
        raise Fatal(problem)

    def _create(self, entry: hive.Table) -> bool:
        try:
            self._client.call("create_table", entry)
        except Exists:
            return False
        return True

    def _entry(self, name: str) -> hive.Table | None:
        try:
            entry = self._client.ask("get_table_req", hive.GetTableRequest(*_split(name))).table
        except Missing:
            return None
        parameters = entry.parameters or {}
        if parameters.get("table_type", "").lower() != "iceberg" or POINTER not in parameters:
            raise BadName(name, "is in the Hive Metastore, but is not an Iceberg table")
        return entry

    def _database_location(self, database: str) -> str | None:
        try:
            return self._client.ask("get_database", database).locationUri or ""
        except Missing:
            return None

    def _needs_lock(self, metadata: TableMetadata) -> bool:
        if switch(
            metadata.properties, "engine.hive.lock-enabled", self._settings.hive_lock_enabled
        ):
            return True
        with self._client.connection() as connection:
            return not connection.compares

    @contextmanager
    def _locked(self, database: str, table: str, needed: bool = True) -> Iterator[TableLock | None]:
        if not needed:
            yield None
            return
        lock = TableLock(self._client, self._settings, database, table)
        try:
            lock.acquire()
            yield lock
        finally:
            self._release(lock)

    def _release(self, lock: TableLock) -> None:
        try:
            lock.release()
        except (Transient, Refusal) as error:
            log.warning("Cannot release a Hive lock yet: %s", error)
            self._unreleased.append(lock)


def _split(name: str) -> tuple[str, str]:
    database, _, table = name.lower().rpartition(".")
    # Names are pasted into the metastore's SQL, unescaped.
    if not re.fullmatch(r"[\w-]+\.([\w-]+|\*)", name):
        raise Fatal(f"{name} cannot be in a Hive catalog, whose names are database.table")
    return database, table


def _pointer(entry: hive.Table | None) -> str | None:
    return entry.parameters[POINTER] if entry else None


def _last_two(entry: hive.Table | None) -> list[str | None]:
    return [entry and entry.parameters.get(key) for key in (POINTER, PREVIOUS)]


@contextmanager
def _asking(action: str) -> Iterator[None]:
    try:
        yield
    except Transient as error:
        raise Transient(f"cannot {action}: {error}") from None
    except LockLost:
        raise Transient(f"cannot {action}: its Hive lock has expired") from None
    except Refusal as error:
        kind = Fatal if isinstance(error, Invalid) else Transient
        raise kind(f"cannot {action}: the Hive Metastore says: {error}") from None
