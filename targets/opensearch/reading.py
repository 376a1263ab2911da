"""Reading OpenSearch back: each document's `_source`, by a scroll."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Table
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.schemas import JSON
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import ARRAY, OBJECT, Values
from tailrace.formats.typed.render import to_json
from tailrace.targets.opensearch.client import Client, Refused
from tailrace.targets.opensearch.database import connect, path_of
from tailrace.targets.opensearch.lines import member, parts_of
from tailrace.targets.opensearch.mappings import BASE64, fields
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.targets.sql.texts import joined
from tailrace.targets.transfer.readback import PAGE_BYTES, Columns, Reader, Shelf

KEPT_ALIVE = "5m"
#: A scroll's pages have one size, which a sample of the documents decides.
SAMPLE_ROWS, MOST_ROWS = 20, 5_000
_WANTED = "_scroll_id,timed_out,_shards,hits.hits._source"
_CLOSING_SECONDS = 2


@asynccontextmanager
async def reading(settings: OpenSearchSettings) -> AsyncIterator[Reader]:
    async with connect(settings) as database:
        yield _Reader(database.client)


class _Reader(Reader):
    def __init__(self, client: Client) -> None:
        self._client = client

    async def shelf(self, table: Table) -> Shelf | None:
        try:
            found = await self._client.json("GET", f"/{path_of(table)}/_mapping", expect=[404])
        except Refused:
            return None
        shelf = _Shelf(table, self._client)
        if any("_source" in index["mappings"] for index in found.values()):
            why = "the index does not store whole documents"
            shelf.unchecked = dict.fromkeys(table.schema.names, why)
        return shelf


class _Shelf(Shelf):
    def __init__(self, table: Table, client: Client) -> None:
        super().__init__(table)
        self._client, self._fields = client, fields(table)

    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        parts = parts_of("", values, always_both=False)
        return _either(*(to_json(data) for data in parts.values()))

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        client, index = self._client, path_of(self.table)
        # A search sees only what was written before the last refresh.
        _require_whole(await client.json("POST", f"/{index}/_refresh"))
        search = f"/{index}/_search"
        sample = await client.text("POST", search, {"size": SAMPLE_ROWS}, filter_path=_WANTED)
        size = max(1, min(MOST_ROWS, SAMPLE_ROWS * PAGE_BYTES // len(sample)))
        path, body, scroll = search, {"size": size, "sort": ["_doc"]}, None
        try:
            while True:
                text = await client.text("POST", path, body, scroll=KEPT_ALIVE, filter_path=_WANTED)
                scroll, page = await compute(self._opened, text, names)
                if page is None:
                    return
                yield page
                path, body = "/_search/scroll", {"scroll_id": scroll}
        finally:
            if scroll:
                with suppress(TailraceError, TimeoutError):
                    ending = client.text("DELETE", "/_search/scroll", {"scroll_id": scroll})
                    await asyncio.wait_for(ending, _CLOSING_SECONDS)

    def _opened(self, text: str, names: Sequence[str]) -> tuple[str, Columns | None]:
        answer = Values.of(checked(pa.array([text])))
        scroll, is_late, shards = (
            orjson.loads(member(answer, name).json().storage[0].as_py() or "null")
            for name in ("_scroll_id", "timed_out", "_shards")
        )
        _require_whole({"timed_out": is_late, "_shards": shards})
        hits = member(member(answer, "hits"), "hits").split(ARRAY).values
        if not len(hits):
            return scroll, None
        members = member(hits, "_source").split(OBJECT)
        found, codes = members.distinct_names()
        wanted = [self._fields[name] + ending for name in names for ending in ("", BASE64)]
        places = {name: place for place, name in enumerate(wanted)}
        parts = members.columns(codes, [places.get(name, -1) for name in found], len(wanted))
        pairs = zip(names, parts[::2], parts[1::2], strict=True)
        return scroll, {name: _either(text.json(), data.json()) for name, text, data in pairs}


def _either(text: pa.Array, base64: pa.Array | None = None) -> pa.Array:
    """A value from its field, or from that of bytes which are not UTF-8."""
    values = text.storage
    if base64 is not None and base64.null_count < len(base64):
        values = pc.coalesce(joined('{"\\u0000":', base64.storage, "}"), values)
    is_null = pc.equal(values, "null")
    return pa.ExtensionArray.from_storage(JSON, pc.if_else(is_null, None, values))


def _require_whole(answer: Mapping[str, Any]) -> None:
    if answer.get("timed_out") or answer["_shards"]["failed"]:
        raise Transient("some shards of OpenSearch did not answer")
