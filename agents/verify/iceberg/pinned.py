"""The tables under verification, each held at the snapshot that it had when first needed."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyroaring import BitMap64

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.report import MAX_PLACES
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.catalogs.base import BadName, Catalog, attempting, blocking
from tailrace.targets.iceberg.layouts import Layout
from tailrace.targets.iceberg.ledger import log_of
from tailrace.targets.iceberg.protocol import Destination
from tailrace.targets.iceberg.snapshots import head_of
from tailrace.targets.iceberg.stamps import OFFSETS_PREFIX, last_stamp, offsets_key
from tailrace.targets.iceberg.upserts.ids import Ids

MAX_TABLES = MAX_PLACES - 1
MAX_KNOWN_ABSENT = 10_000


class Pinned:
    """Making one blocks, and raises `Fatal` or `Transient`."""

    def __init__(self, check: Check, catalog: Catalog, name: str, table: Table) -> None:
        settings, branch = check.plan.settings, check.plan.settings.branch(name)
        if table.format_version > 2:
            raise Fatal(f"table {name} has format version {table.format_version}")
        self.name, self.table, self.snapshot = name, table, head_of(table, branch)
        self.layout = Layout(table, Destination(name, branch, table.metadata.table_uuid), {})
        #: Its key, if it holds only the last change of each.
        self.ids: Ids | None = None
        #: Why its rows may differ from the records through no fault of the connector's.
        self.doubt: str | None = None
        #: The records that it should show, where the position is not known to be Tailrace's.
        self.owed: dict[TopicPartition, BitMap64] = defaultdict(BitMap64)
        #: Newest first.
        self.earlier_schemas: list[Schema] = [
            each for each in table.metadata.schemas[::-1] if each != self.layout.schema
        ]
        key = offsets_key(settings.group, branch)
        self._stored = last_stamp(catalog, table, key, branch).offsets
        self._positions = check.positions
        logs = {log_of(tp, at) for tp, at in check.positions.items()}
        #: Whether it may hold rows that came some other way than from these partitions.
        self.is_shared = bool(self._stored.keys() - logs) or any(
            each.startswith(OFFSETS_PREFIX) and each != key for each in table.properties
        )

    def stored(self, tp: TopicPartition) -> int:
        """The offset up to which Tailrace says that it has committed."""
        return self._stored.get(log_of(tp, at), 0) if (at := self._positions.get(tp)) else 0

    def reach(self, tp: TopicPartition) -> int:
        """It has no row of a record from this offset on. That makes no record due."""
        at = self._positions.get(tp)
        if at and at.topic_id and not at.former_end:
            return max(at.offset, self.stored(tp))
        return sys.maxsize


class Pins:
    def __init__(self, check: Check, catalog: Catalog | None) -> None:
        """None stands for an empty catalog."""
        self.tables: dict[str, Pinned] = {}
        self._check, self._catalog = check, catalog
        self._absent: set[str] = set()
        self._lock = asyncio.Lock()

    async def open(self, names: Collection[str]) -> None:
        """Pin those of these tables that exist."""
        async with self._lock:
            if unknown := set(names) - self.tables.keys() - self._absent:
                found = await blocking(self._find, unknown)
                # A new dict, since other threads may be reading the last.
                self.tables = self.tables | found
                if len(self._absent) < MAX_KNOWN_ABSENT:
                    self._absent |= unknown - found.keys()
            if len(self.tables) > MAX_TABLES:
                raise Fatal(f"records go to over {MAX_TABLES} tables: verify fewer at a time")

    def has_expired(self, pinned: Pinned) -> bool:
        """Whether its snapshot has gone since. It blocks."""
        assert self._catalog and pinned.snapshot
        with attempting(f"load table {pinned.name}"):
            table = self._catalog.find(pinned.name)
            history = self._catalog.history(table) if table else ()
        return all(each.snapshot_id != pinned.snapshot.snapshot_id for each in history)

    def _find(self, names: Collection[str]) -> dict[str, Pinned]:
        if not (catalog := self._catalog):
            return {}
        found = {}
        with attempting("load the tables"):
            for name in catalog.candidates(names) if self._check.plan.settings.dynamic else names:
                with suppress(BadName):
                    if table := catalog.find(name):
                        found[name] = Pinned(self._check, catalog, name, table)
        return found
