"""One task's connection to OpenSearch."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.positions import TopicPartition
from tailrace.core.schemas import JSON
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import ARRAY, Values
from tailrace.targets.documents.batches import keeping, warn_of_rounding
from tailrace.targets.documents.claims import WRITE_BITS, Claim, marks_in
from tailrace.targets.documents.ids import opensearch_ids
from tailrace.targets.opensearch.bulk import Bulk
from tailrace.targets.opensearch.client import Client, Refused
from tailrace.targets.opensearch.ledger import OpenSearchLedger, create_index, require_read
from tailrace.targets.opensearch.lines import Stored, bulk_lines, deletions, member
from tailrace.targets.opensearch.mappings import BASE64, fields, find, index_of, mapping_of, wanted
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.targets.transfer.database import Mark, Move, Step
from tailrace.targets.transfer.rounding import Rounding

#: How long a new index remembers the version of a deleted document. The server's default is 60s.
GC_DELETES = "10m"
#: Kept values are often large.
_READ_AT_ONCE = 50


class OpenSearchDatabase:
    def __init__(self, client: Client, settings: OpenSearchSettings) -> None:
        self.client = client
        self.ledger = OpenSearchLedger(client, settings.group)
        self.rounding = Rounding(settings.name)
        self._mappings: dict[str, Mapping[str, Any]] = {}
        #: The names under which a write may miss the stored document of its id.
        self._spread: set[str] = set()

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        return marks_in(await self.ledger.read(partitions))

    async def prepare(self, table: Table) -> None:
        index = path_of(table)
        await self.ledger.reserve(index_of(table), str(table))
        try:
            mapping = await self._read_mapping(index, expect=[404])
        except Refused:
            # With no fields yet, so that those of an index template hold.
            await create_index(self.client, index, {"settings": {"gc_deletes": GC_DELETES}})
            mapping = await self._read_mapping(index)
        if index in self._spread and not table.appends:
            raise Fatal(
                f"{index} is a data stream or an alias of several indexes, "
                "so cannot take updates and deletes"
            )
        if new := {name: m for name, m in wanted(table).items() if find(mapping, name) is None}:
            await self.client.text("PUT", f"/{index}/_mapping", {"properties": new})
            await self._read_mapping(index)

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        claim = await Claim.take(self.ledger, moves)
        yield _Step(self, claim)
        await claim.finish()

    async def mapping(self, table: Table) -> Mapping[str, Any]:
        index, names = path_of(table), fields(table)
        mapping = self._mappings[index]
        # The fields within an indexed JSON column grow as documents come.
        grows = any(
            column.type == JSON and find(mapping, names[column.name]) != mapping_of(column)
            for column in table.schema
        )
        return await self._read_mapping(index) if grows else mapping

    async def _read_mapping(self, index: str, **options: Any) -> Mapping[str, Any]:
        # An alias or a data stream lists its indexes, of which the last is the newest.
        found = await self.client.json("GET", f"/{index}/_mapping", **options)
        self._mappings[index] = found[max(found)]["mappings"]
        if len(found) > 1 or "_data_stream_timestamp" in self._mappings[index]:
            self._spread.add(index)
        return self._mappings[index]


@dataclass
class _Step:
    database: OpenSearchDatabase
    claim: Claim

    async def write(self, changes: Changes) -> None:
        client, index = self.database.client, path_of(changes.table)
        version = None if changes.table.appends else self.claim.next_version()
        mapping = await self.database.mapping(changes.table)
        ids = await compute(opensearch_ids, changes)
        stored = await self._stored(changes, ids, mapping)
        lines = await compute(bulk_lines, changes, ids, mapping, version, stored)
        for column, name in fields(changes.table).items():
            if (find(mapping, name) or {}).get("type") == "date":
                warn_of_rounding(self.database.rounding, changes, column)

        async def undo(created: list[int]) -> None:
            await Bulk(client, index).send(deletions(ids.take(created), version))

        guard = None if version is None else partial(self.claim.guarded, undo=undo)
        bulk = Bulk(client, index, guard)
        await bulk.send(lines)
        if bulk.outranked_by and bulk.outranked_by >> WRITE_BITS > await self.database.ledger.now():
            raise Fatal(f"{index} holds versions that another program set: write to a new index")
        if rows := sorted(bulk.rejected):
            raise Rejected(rows, [bulk.rejected[row] for row in rows])

    async def _stored(self, changes: Changes, ids: pa.Array, mapping: Mapping[str, Any]) -> Stored:
        """The update call takes no versions, so kept values are read and written again."""
        if not len(rows := np.flatnonzero(keeping(changes))):
            return {}
        index, names = path_of(changes.table), fields(changes.table)
        if "_source" in mapping:
            raise Fatal(f"{index} does not store whole documents, so cannot keep a column's value")
        kept = {names[name]: flags for name, flags in changes.kept.items()}
        for name, flags in changes.kept.items():
            if changes.table.schema.field(name).type == pa.binary():
                kept[names[name] + BASE64] = flags
        pieces = []
        for start in range(0, len(rows), _READ_AT_ONCE):
            body = {"ids": ids.take(rows[start : start + _READ_AT_ONCE]).to_pylist()}
            path = f"/{index}/_mget"
            answer = await self.database.client.text("POST", path, body, preference="_primary")
            pieces.append(await compute(_values_in, answer, list(kept), index))
        places = np.zeros(len(changes), np.int64)
        places[rows] = np.arange(len(rows))
        wanted_rows = keeping(changes)
        return {
            name: pa.concat_arrays(columns).take(pa.array(places, mask=~(flags & wanted_rows)))
            for (name, flags), columns in zip(kept.items(), zip(*pieces, strict=True), strict=True)
        }


def _values_in(answer: str, names: list[str], index: str) -> list[pa.Array]:
    documents = member(Values.of(checked(pa.array([answer]))), "docs").split(ARRAY).values
    for error in pc.drop_null(member(documents, "error").json().storage).to_pylist():
        require_read(orjson.loads(error), index)
    sources = member(documents, "_source")
    return [member(sources, name).json().storage for name in names]


def path_of(table: Table) -> str:
    return quote(index_of(table), safe="")


@asynccontextmanager
async def connect(settings: OpenSearchSettings) -> AsyncIterator[OpenSearchDatabase]:
    client = Client(settings, await asyncio.to_thread(settings.tls_context))
    try:
        yield OpenSearchDatabase(client, settings)
    finally:
        await client.close()
