"""What workers tell each other while someone reads a connector's log."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import orjson

from tailrace.tables.notices import Notices
from tailrace.tables.stored import Stored

ASK, ANSWER = "logs-ask", "logs"
MAX_UNPACKED_BYTES = 4 << 20


class LogAsk(Stored):
    """Each other worker answers at once, and then sends new lines for a while."""

    reader: str
    connector: str
    #: It rises with each ask of a reader.
    round: int
    #: By worker, the number of the last line that the reader has.
    have: dict[str, int]


class LogAnswer(Stored):
    reader: str
    round: int
    worker: str
    #: See `pack_lines`.
    lines: str


def pack_lines(rows: Sequence[Sequence[object]]) -> str:
    return base64.b64encode(zlib.compress(orjson.dumps(rows))).decode()


def unpack_lines(text: str) -> list[list[Any]]:
    """Raises `ValueError`."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_UNPACKED_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    rows: list[list[Any]] = orjson.loads(data)
    return rows


async def flash(notices: Notices, kind: str, row: Stored) -> None:
    """Running workers see the row, and compaction keeps nothing of it.

    All rows of a kind have one key, so the next also clears up after a worker that died here.
    """
    try:
        await notices.post(kind, None, row.encode())
    finally:
        await notices.post(kind, None, None)
