"""A catalog that speaks Iceberg's REST protocol, and writes the metadata files itself."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import orjson
from pyiceberg.exceptions import CommitFailedException, ValidationError
from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, Table, TableIdentifier
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import AssertTableUUID, TableRequirement, TableUpdate

from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.targets.iceberg.catalogs.base import Catalog, name_of
from tailrace.targets.iceberg.catalogs.rest_client import RestClient
from tailrace.targets.iceberg.catalogs.rest_storage import Vending
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.metadata import heads_only
from tailrace.targets.iceberg.storage import Warehouse

Json = dict[str, Any]

LEVEL_SEPARATOR = "\x1f"


@contextmanager
def _understanding(action: str) -> Iterator[None]:
    """No part of the answer is quoted, as it may hold credentials."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ValidationError):
        raise Transient(f"cannot {action}: the answer is not an Iceberg catalog's") from None


class RestCatalog(Catalog):
    def __init__(self, settings: CatalogSettings) -> None:
        self.warehouse = Warehouse.of(settings)
        self._client = RestClient(settings)
        action = "open the Iceberg catalog"
        query = {"warehouse": settings.warehouse} if settings.warehouse else {}
        answer = self._client.call(action, "config", query).json
        with _understanding(action):
            own = {"prefix": settings.rest_prefix} if settings.rest_prefix else {}
            defaults, overrides = answer.get("defaults"), answer.get("overrides")
            if defaults is None and overrides is None:
                raise LookupError
            self._config: dict[str, str] = (defaults or {}) | own | (overrides or {})
            # Catalogs give both of these already escaped, and some put a slash in the prefix.
            prefix = quote(self._config.get("prefix", "").strip("/"), "/%")
            self._separator = quote(self._config.get("namespace-separator", LEVEL_SEPARATOR), "%")
        self._namespaces = f"{prefix}/namespaces".lstrip("/")
        self._vending = Vending(settings, self.warehouse, self._config)

    def close(self) -> None:
        super().close()
        self._client.close()

    def find(self, name: str) -> Table | None:
        if (loaded := self._load(name, "refs")) is None:
            return None
        with _understanding(f"load table {name}"):
            io = self._vending.warehouse(loaded, partial(self._reload, name, "refs"))
            return self._table(name, loaded, io)

    def history(self, table: Table) -> Sequence[Snapshot]:
        return [Snapshot.model_validate(each) for each in self._snapshots(table)]

    def ancestry(self, table: Table, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        """The history is asked for only if the caller goes past the first."""
        if snapshot is None:
            return
        yield snapshot
        if (parent := snapshot.parent_snapshot_id) is not None:
            by_id = {each["snapshot-id"]: each for each in self._snapshots(table)}
            while found := by_id.pop(parent, None):
                yield Snapshot.model_validate(found)
                parent = found.get("parent-snapshot-id")

    def table_names(self) -> set[str]:
        names: set[str] = set()
        seen: set[tuple[str, ...]] = set()
        waiting = self._children(())
        while waiting:
            seen.add(namespace := waiting.pop())
            names |= self._names_in(namespace, (403, 404))
            waiting |= self._children(namespace) - seen
        return names

    def names_under(self, namespaces: Collection[str]) -> set[str]:
        return {name for each in namespaces for name in self._names_in(each.split("."), (404,))}

    def create(
        self, name: str, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> None:
        *namespace, table = name.split(".")
        wanted = self._section("table-default.") | {**properties} | self._section("table-override.")
        # This numbers the fields anew, and raises for what no catalog would take.
        draft = new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, "", dict(wanted))
        request = {
            "name": table,
            "schema": orjson.Fragment(draft.schema().model_dump_json()),
            "partition-spec": orjson.Fragment(draft.spec().model_dump_json()),
            "properties": wanted,
            "stage-create": False,
        }
        refusal = ""
        for depth in range(1, len(namespace) + 1):
            # Whether it exists, is being created or is not ours to create, the table may succeed.
            body = orjson.dumps({"namespace": namespace[:depth], "properties": {}})
            action = f"create the namespace {'.'.join(namespace[:depth])}"
            try:
                self._client.call(action, self._namespaces, body=body, expected=(409,))
            except TailraceError as error:
                refusal = f" ({error})"
        path = f"{self._namespace_path(namespace)}/tables"
        try:
            self._client.call(f"create table {name}", path, {}, orjson.dumps(request), (409,))
        except TailraceError as error:
            if self._load(name, "refs") is None:
                raise type(error)(f"{error}{refusal}") from None

    def commit(
        self, table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> Table:
        name = name_of(table)
        action, same = f"commit to table {name}", AssertTableUUID(uuid=table.metadata.table_uuid)
        request = CommitTableRequest(
            identifier=TableIdentifier(namespace=table.name()[:-1], name=table.name()[-1]),
            requirements=(*requirements, *([] if same in requirements else [same])),
            updates=tuple(updates),
        )
        body = request.model_dump_json().encode()
        answer = self._client.call(action, self._path(name), {}, body, (400, 404, 409))
        # Some catalogs call it a bad request if another branch has taken the sequence number.
        if answer.status == 400 and self._is_current(table):
            raise self._client.failure(action, answer)
        if answer.status >= 400:
            raise CommitFailedException(self._client.cause(answer))
        with _understanding(action):
            return self._table(name, answer.json, table.io)

    def _table(self, name: str, answer: Json, io: FileIO) -> Table:
        if not isinstance(location := answer["metadata-location"], str):
            raise TypeError
        try:
            metadata = heads_only(answer["metadata"])
        except ValidationError as error:
            raise Fatal(f"cannot read the metadata of table {name}: {error!s:.300}") from None
        return self.as_table(name, metadata, location, io)

    def _is_current(self, table: Table) -> bool:
        loaded = self._load(name_of(table), "refs") or {}
        return loaded.get("metadata-location") == table.metadata_location

    def _load(self, name: str, snapshots: str) -> Json | None:
        query = {"snapshots": snapshots}
        answer = self._client.call(f"load table {name}", self._path(name), query, expected=(404,))
        return None if answer.status == 404 else answer.json

    def _reload(self, name: str, snapshots: str) -> Json:
        if (loaded := self._load(name, snapshots)) is None:
            raise Transient(f"table {name} is no longer in the catalog")
        with _understanding(f"load table {name}"):
            if "table-uuid" not in loaded["metadata"]:
                raise LookupError
        return loaded

    def _snapshots(self, table: Table) -> list[Json]:
        """Those that `table` had, but for any that have expired since."""
        name, then = name_of(table), table.metadata
        loaded = self._reload(name, "all")
        if loaded["metadata"]["table-uuid"] != str(then.table_uuid):
            raise Transient(f"table {name} has been replaced")
        snapshots = loaded["metadata"].get("snapshots") or []
        if loaded.get("metadata-location") == table.metadata_location:
            return snapshots
        if then.format_version == 1:
            return [each for each in snapshots if each["timestamp-ms"] <= then.last_updated_ms]
        last = then.last_sequence_number
        return [each for each in snapshots if each.get("sequence-number", 0) <= last]

    def _children(self, parent: tuple[str, ...]) -> set[tuple[str, ...]]:
        query = {"parent": unquote(self._separator).join(parent)} if parent else {}
        # A catalog with one level only may refuse the question.
        found = self._pages(
            self._namespaces, "namespaces", query, (400, 403, 404) if parent else ()
        )
        with _understanding("list the catalog's tables"):
            return set(map(tuple, found))

    def _names_in(self, namespace: Sequence[str], empty: Collection[int]) -> set[str]:
        path = f"{self._namespace_path(namespace)}/tables"
        found = self._pages(path, "identifiers", {}, empty)
        with _understanding("list the catalog's tables"):
            return {".".join((*namespace, each["name"])) for each in found}

    def _pages(
        self, path: str, member: str, query: dict[str, str], empty: Collection[int]
    ) -> list[Any]:
        items: list[Any] = []
        action, tokens = "list the catalog's tables", set()
        while True:
            answer = self._client.call(action, path, query, expected=empty)
            if answer.status in empty:
                return items
            with _understanding(action):
                items += answer.json[member] or ()
                token = answer.json.get("next-page-token")
                if not token or token in tokens:
                    return items
            tokens.add(token)
            query = query | {"pageToken": token}

    def _section(self, start: str) -> dict[str, str]:
        config = self._config
        return {name.removeprefix(start): config[name] for name in config if name.startswith(start)}

    def _namespace_path(self, namespace: Sequence[str]) -> str:
        return f"{self._namespaces}/{self._separator.join(quote(each, '') for each in namespace)}"

    def _path(self, name: str) -> str:
        *namespace, table = name.split(".")
        return f"{self._namespace_path(namespace)}/tables/{quote(table, '')}"
