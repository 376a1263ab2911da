"""Sending lines to an index, and reading what became of each."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.compute import compute
from tailrace.core.kernels import spans
from tailrace.targets.documents.batches import requests
from tailrace.targets.opensearch.client import PAUSES, TOO_MANY, Client, Refused, failure
from tailrace.targets.opensearch.ledger import CONFLICT

REQUEST_BYTES, REQUEST_ROWS, REQUESTS_AT_ONCE = 4 << 20, 5_000, 2
_CREATED, _BAD, _TOO_LARGE = 201, 400, 413
_WANTED = "errors,items.*.status,items.*.error"
#: These come with the status 400, and are no fault of the document.
_OF_THE_INDEX = re.compile("index_closed|invalid_index_name|^validation_exception")


@dataclass
class Bulk:
    client: Client
    index: str
    #: Runs each request: see `Claim.guarded`.
    guard: Callable[..., Awaitable[list[int]]] | None = None
    rejected: dict[int, str] = field(default_factory=dict)
    #: The highest stored version that kept a row out.
    outranked_by: int = 0

    async def send(self, lines: pa.Array) -> None:
        rows, runs = np.arange(len(lines)), requests(lines, REQUEST_BYTES, REQUEST_ROWS)

        async def drain() -> None:
            for run in runs:
                await self._send(lines[run], rows[run])

        try:
            async with asyncio.TaskGroup() as senders:
                for _ in range(REQUESTS_AT_ONCE):
                    senders.create_task(drain())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _send(self, lines: pa.Array, rows: NDArray[np.intp], tries: int = 0) -> None:
        request = partial(self._request, lines, rows, tries < len(PAUSES))
        try:
            again = await (self.guard(request) if self.guard else request([]))
        except Refused:
            if half := len(rows) // 2:
                await self._send(lines[:half], rows[:half])
                await self._send(lines[half:], rows[half:])
            else:
                self.rejected[int(rows[0])] = "the document is over http.max_content_length"
            return
        if again:
            await asyncio.sleep(PAUSES[tries])
            await self._send(
                lines.take(again), rows[again], 0 if len(again) < len(rows) else tries + 1
            )

    async def _request(
        self, lines: pa.Array, rows: NDArray[np.intp], may_retry: bool, created: list[int]
    ) -> list[int]:
        """The places of the lines to send again."""
        data, offsets, _ = spans(lines)
        body, path = data[offsets[0] : offsets[-1]].tobytes(), f"/{self.index}/_bulk"
        text = await self.client.text("POST", path, body, expect=[_TOO_LARGE], filter_path=_WANTED)
        if not self.guard and text.startswith('{"errors":false'):
            return []
        again = []
        items = (await compute(orjson.loads, text))["items"]
        for place, (row, item) in enumerate(zip(rows.tolist(), items, strict=True)):
            (result,) = item.values()
            if result["status"] == _CREATED:
                created.append(row)
            elif result["status"] == TOO_MANY and may_retry:
                again.append(place)
            elif "error" in result:
                self._note(row, result["status"], result["error"])
        return again

    def _note(self, row: int, status: int, error: dict[str, Any]) -> None:
        kind, reason = error["type"], error.get("reason") or ""
        if status == CONFLICT:
            if version := re.search(r"current version \[(\d+)\]", reason):
                self.outranked_by = max(self.outranked_by, int(version[1]))
        elif status == _BAD and not _OF_THE_INDEX.search(kind):
            # The rest of the reason quotes the value.
            what = re.match(
                r"failed to parse field \[[^]]{1,200}\] of type \[\w+\]|Limit of [\w ]+", reason
            )
            self.rejected[row] = f"OpenSearch refused the document: {what[0] if what else kind}"
        else:
            raise failure(status, kind, f"write to {self.index}")
