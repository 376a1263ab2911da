"""Reading MongoDB back. Both sides' values are compared as the driver decodes them."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import bson
import orjson
import pyarrow as pa
from pymongo import AsyncMongoClient
from pymongo.asynchronous.collection import AsyncCollection

from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.targets.documents.ids import mongodb_ids
from tailrace.targets.mongodb.database import collection_of, opened
from tailrace.targets.mongodb.errors import translated
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.mongodb.statements import PIECES, encoded, fields
from tailrace.targets.mongodb.values import documents, elements
from tailrace.targets.sql.texts import ticks
from tailrace.targets.transfer.readback import Columns, Reader, Shelf

#: No column has this name.
ID = "\0id"
#: The server also ends a batch at 16 MB.
BATCH_ROWS = 10_000
_CODEC: Any = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)


@asynccontextmanager
async def reading(settings: MongoSettings) -> AsyncIterator[Reader]:
    async with opened(settings) as client:
        yield _Reader(settings, client)


class _Reader(Reader):
    def __init__(self, settings: MongoSettings, client: AsyncMongoClient) -> None:
        self._settings, self._client = settings, client

    async def shelf(self, table: Table) -> Shelf | None:
        collection = collection_of(self._client, self._settings, table)
        with translated(f"read {collection.full_name}"):
            if not (indexes := await collection.index_information()):
                return None
        shelf = _Shelf(table, collection)
        shelf.expires = any("expireAfterSeconds" in index for index in indexes.values())
        return shelf


class _Shelf(Shelf):
    def __init__(self, table: Table, collection: AsyncCollection) -> None:
        super().__init__(table)
        self._collection = collection
        self._fields = fields(table) | {ID: "_id"}
        # Keys that differ within a millisecond differ only in their ids.
        kinds = (table.schema.field(name).type for name in table.key)
        if not table.appends and any(map(pa.types.is_timestamp, kinds)):
            self.ids = (ID,)

    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        data = documents(elements("v", encoded(field, values)))
        if pa.types.is_timestamp(values.type) and (ticks(values) % 1000).any():
            self.rounded.add(field.name)
        return _spelled([each["v"] for each in bson.decode_all(b"".join(data.to_pylist()), _CODEC)])

    def ids_of(self, changes: Changes) -> Columns:
        return {ID: _spelled(mongodb_ids(changes).to_pylist())} if self.ids else {}

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        def columns_of(found: list[Any]) -> Columns:
            return {n: _spelled([each.get(self._fields[n]) for each in found]) for n in names}

        # By the order of ids, a document that is rewritten meanwhile still comes exactly once.
        batches = self._collection.find_raw_batches(sort=[("_id", 1)], batch_size=BATCH_ROWS)
        with translated(f"read {self._collection.full_name}"):
            async with batches:
                async for batch in batches:
                    found = await compute(bson.decode_all, batch, _CODEC)
                    if self.table.holds_bad_rows:
                        await self._join_pieces(found)
                    yield await compute(columns_of, found)

    async def _join_pieces(self, found: list[Any]) -> None:
        pieces = self._collection.database[PIECES]
        for document in found:
            for name, value in document.items():
                if isinstance(value, dict) and value.keys() == {"format", "pieces"}:
                    place = {"table": str(self.table), "row": document["_id"], "field": name}
                    ids = [place | {"n": number} for number in range(value["pieces"])]
                    parts = pieces.find({"_id": {"$in": ids}}, sort=[("_id", 1)])
                    data = b"".join([part["data"] async for part in parts])
                    is_binary = self.table.schema.field(name).type == pa.binary()
                    document[name] = data if is_binary else data.decode(errors="replace")


def _spelled(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else _text(value) for value in values], pa.binary())


def _text(value: Any) -> bytes:
    """The order of a document's fields, and the width of an integer, do not count."""
    if isinstance(value, bytes):
        return b"b" + value
    # JSON has no NaN or infinity.
    if isinstance(value, float) or (isinstance(value, list) and float in map(type, value)):
        return repr(value).encode()
    return orjson.dumps(value, _tagged, orjson.OPT_SORT_KEYS)


def _tagged(value: Any) -> dict[str, str]:
    return {"\0": repr(value)}
