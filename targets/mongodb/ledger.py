"""The collection of marks, which also holds the clock, and who writes each table and partition."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pymongo import ReplaceOne, ReturnDocument
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import BulkWriteError

from tailrace.core.positions import TopicPartition
from tailrace.targets.documents.claims import Held, fenced, require_owner
from tailrace.targets.mongodb.errors import DUPLICATE_KEY, failure
from tailrace.targets.transfer.database import MARK_FORMAT


@dataclass
class MongoLedger:
    collection: AsyncCollection
    group: str
    session: AsyncClientSession

    async def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Held]:
        query = {"_id": {"$in": [self._id("mark", *partition) for partition in partitions]}}
        return {
            TopicPartition(found["topic"], found["partition"]): Held.of(found)
            async for found in self.collection.find(query, session=self.session)
        }

    async def tick(self, least: int) -> int:
        later = {"format": MARK_FORMAT, "tick": {"$max": [least, {"$add": ["$tick", 1]}]}}
        return (await self._upsert("clock", [{"$set": later}], ReturnDocument.AFTER))["tick"]

    async def swap(
        self, old: Mapping[TopicPartition, Held], new: Mapping[TopicPartition, Held]
    ) -> dict[TopicPartition, Held]:
        swaps = []
        for partition, held in new.items():
            expected = old.get(partition, Held(None, -1)).document(self.group, partition)
            query = {"_id": self._id("mark", *partition), **expected}
            swaps.append(ReplaceOne(query, held.document(self.group, partition), upsert=True))
        try:
            if swaps:
                await self.collection.bulk_write(swaps, session=self.session)
        except BulkWriteError as error:
            first = (error.details["writeErrors"] or error.details["writeConcernErrors"])[0]
            is_taken = first["code"] == DUPLICATE_KEY
            raise (fenced() if is_taken else failure(first, "store its marks")) from None
        return dict(new)

    async def reserve(self, place: str, table: str) -> None:
        first = {"$setOnInsert": {"format": MARK_FORMAT, "table": table}}
        owner = await self._upsert(self._id("collection", place), first, ReturnDocument.AFTER)
        require_owner(table, f"the collection {place}", owner)

    async def succeed(self, partition: TopicPartition) -> Any:
        """Note this session as the partition's writer, and return the one before, or None."""
        mine = {"$set": {"format": MARK_FORMAT, "session": self.session.session_id}}
        before = await self._upsert(self._id("writer", *partition), mine, ReturnDocument.BEFORE)
        return before and before["session"]

    async def _upsert(self, key: object, update: Any, which: bool) -> Any:
        return await self.collection.find_one_and_update(
            {"_id": key}, update, upsert=True, return_document=which
        )

    def _id(self, kind: str, *names: object) -> str:
        return "/".join(map(str, (kind, self.group, *names)))
