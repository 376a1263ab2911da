"""The body of a request as a block of rows."""

import json
import re

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Fatal
from tailrace.formats.publish.blocks import Block
from tailrace.formats.publish.inputs import as_utf8, text_reader
from tailrace.formats.publish.settings import RecordSettings

MEDIA_TYPES = {
    "application/json": "jsonl",
    "application/jsonl": "jsonl",
    "application/x-ndjson": "jsonl",
    "text/csv": "csv",
    "text/tab-separated-values": "csv",
    "text/plain": "lines",
}
_BETWEEN = re.compile(r"[\s,]*")
_SKIMMER = json.JSONDecoder(parse_int=str, parse_float=str)


def body_block(body: bytes, form: str, encoding: str, settings: RecordSettings) -> Block | None:
    """Raises `Fatal`. JSON may be one object or an array too, whose items count as its lines."""
    text = b"".join(part for part, _ in as_utf8(iter([body]), encoding))
    if form == "jsonl" and (items := _items(text)) is not None:
        end = len(items) + 1
        return Block(np.arange(1, end), pa.array(items, pa.binary()), "json", end)
    return text_reader(form, settings).read(text, is_last=True)[0]


def _items(body: bytes) -> list[bytes] | None:
    """As they are written. None if it is not one JSON document."""
    try:
        text = body.decode().strip()
        document = _SKIMMER.decode(text)
    except (ValueError, RecursionError) as error:
        if body.lstrip().startswith(b"[") and getattr(error, "msg", "") != "Extra data":
            raise Fatal(f"it is not a JSON array: {error}") from None
        return None
    if not isinstance(document, list):
        return [text.encode()]
    items, end = [], 1
    for _ in document:
        gap = _BETWEEN.match(text, end)
        assert gap
        end = _SKIMMER.raw_decode(text, gap.end())[1]
        items.append(text[gap.end() : end].encode())
    return items
