"""The index of marks, which also holds the clock, and which table each index is for."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from tailrace.core.positions import TopicPartition
from tailrace.targets.documents.claims import Held, fenced, require_owner
from tailrace.targets.opensearch.client import Client, Refused, failure
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE

#: An index's name cannot start with an underscore.
MARKS_INDEX = MARKS_TABLE.lstrip("_")
CONFLICT = 409
_CLOCK = f"/{MARKS_INDEX}/_doc/clock"
_LAYOUT = {
    "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-2"},
    "mappings": {"dynamic": False, "properties": {"group": {"type": "keyword"}}},
}


async def create_index(client: Client, name: str, layout: Mapping[str, Any]) -> None:
    try:
        await client.text("PUT", f"/{name}", layout, expect=[400])
    except Refused as refused:
        if refused.kind != "resource_already_exists_exception":
            raise failure(refused.status, refused.kind, f"create the index {name}") from None


@dataclass
class OpenSearchLedger:
    client: Client
    group: str
    _exists: bool = False

    async def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Held]:
        ids = {partition: self._id("mark", *partition) for partition in partitions}
        found = await self._get(list(ids.values()))
        return {
            partition: Held.of(found[key]["_source"], _revision(found[key]))
            for partition, key in ids.items()
            if key in found
        }

    async def now(self) -> int:
        return (await self._get(["clock"])).get("clock", {}).get("_version", 0)

    async def tick(self, least: int) -> int:
        await self._create()
        while True:
            with suppress(Refused):
                above = {"version": str(least), "version_type": "external"}
                body = {"format": MARK_FORMAT}
                await self.client.text("PUT", _CLOCK, body, expect=[CONFLICT], **above)
                return least
            least = max(least, await self.now()) + 1

    async def swap(
        self, old: Mapping[TopicPartition, Held], new: Mapping[TopicPartition, Held]
    ) -> dict[TopicPartition, Held]:
        if not new:
            return {}
        lines: list[Any] = []
        for partition, held in new.items():
            key = {"_id": self._id("mark", *partition)}
            lines.append(
                {"index": key | old[partition].revision} if partition in old else {"create": key}
            )
            lines.append(held.document(self.group, partition))
        body = b"".join(orjson.dumps(line) + b"\n" for line in lines)
        answer = await self.client.json("POST", f"/{MARKS_INDEX}/_bulk", body)
        stored = {}
        for (partition, held), item in zip(new.items(), answer["items"], strict=True):
            (result,) = item.values()
            if result["status"] == CONFLICT:
                raise fenced()
            if "error" in result:
                raise failure(result["status"], result["error"]["type"], f"write to {MARKS_INDEX}")
            stored[partition] = held._replace(revision=_revision(result))
        return stored

    async def reserve(self, index: str, table: str) -> None:
        await self._create()
        key = self._id("index", index)
        owner = {"format": MARK_FORMAT, "group": self.group, "index": index, "table": table}
        try:
            await self.client.text("PUT", f"/{MARKS_INDEX}/_create/{key}", owner, expect=[CONFLICT])
        except Refused:
            require_owner(table, f"the index {index}", (await self._get([key]))[key]["_source"])

    async def _create(self) -> None:
        if not self._exists:
            try:
                await self.client.text("GET", f"/{MARKS_INDEX}/_mapping", expect=[404])
            except Refused:
                await create_index(self.client, MARKS_INDEX, _LAYOUT)
            self._exists = True

    async def _get(self, ids: list[str]) -> dict[str, Any]:
        if not ids:
            await self.client.text("GET", "/")
            return {}
        path = f"/{MARKS_INDEX}/_mget"
        documents = (await self.client.json("POST", path, {"ids": ids}, preference="_primary"))[
            "docs"
        ]
        for document in documents:
            require_read(document.get("error"), MARKS_INDEX)
        return {document["_id"]: document for document in documents if document.get("found")}

    def _id(self, *names: object) -> str:
        return hashlib.sha256(orjson.dumps([self.group, *names])).hexdigest()


def require_read(error: Mapping[str, Any] | None, index: str) -> None:
    """Raise the error of one document of a multi-get, which comes with no status."""
    if error and (kind := error["type"]) != "index_not_found_exception":
        raise failure(403 if kind == "security_exception" else 503, kind, f"read {index}")


def _revision(document: Mapping[str, Any]) -> dict[str, int]:
    return {"if_seq_no": document["_seq_no"], "if_primary_term": document["_primary_term"]}
