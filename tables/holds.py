"""The partitions that a task holds back, packed to fit in its row of the status table."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import orjson
import zstandard

from tailrace.core.holds import Held

MAX_HOLDS = 10_000
MAX_TEXT_LENGTH = 1000
MAX_PACKED_BYTES = 192 << 10


class Hold(NamedTuple):
    topic: str
    partition: int
    cause: str
    fix: str
    #: Of its way out. Both are empty if it has none.
    effect: str
    token: str
    #: Of the one record or batch at fault, if there is one and the worker is of 0.3.0 or later.
    offset: int | None = None


def pack(holds: Iterable[Held], clean: Callable[[str, int], str]) -> str:
    """As many as fit, in order of partition. `clean` makes a text safe, and cuts it to a length."""
    text = cache(lambda words: clean(words, MAX_TEXT_LENGTH))
    rows = []
    everything = (each for held in holds for each in (held, *held.others))
    for held in sorted(everything, key=lambda held: held.partition)[:MAX_HOLDS]:
        effect, token = held.way_out or ("", "")
        texts = text(held.cause), text(held.fix), text(effect)
        hold = Hold(*held.partition, *texts, token, held.offset)
        rows.append(hold._asdict())
    while len(packed := zstandard.compress(orjson.dumps(rows))) > MAX_PACKED_BYTES:
        del rows[len(rows) // 2 :]
    return b64encode(packed).decode() if rows else ""


def unpack(packed: str) -> list[Hold]:
    rows = orjson.loads(zstandard.decompress(b64decode(packed))) if packed else []
    return [Hold(**{name: row[name] for name in Hold._fields if name in row}) for row in rows]
