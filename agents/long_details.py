"""Announcements that are too long for a group's offset. It then points to pieces in a topic.

The pieces are written first, under keys that follow from their contents. So an owner that the
group then refuses has changed nothing that another reads.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

import orjson

from tailrace.agents import stored
from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition

MAX_CHARACTERS = 3000
PIECE_CHARACTERS = 200_000

Positions = Mapping[TopicPartition, Position]
Write = Callable[[list[Any]], Awaitable[None]]
Read = Callable[[Collection[bytes]], Awaitable[dict[bytes, dict[str, Any]]]]


class LongDetails:
    def __init__(self, group: str, topic: str, write: Write, read: Read) -> None:
        self._group = group
        self._topic = topic
        self._write = write
        self._read = read
        #: The pieces that each stored position points to.
        self._keys: dict[TopicPartition, list[bytes]] = {}

    async def in_full(self, positions: Positions) -> dict[TopicPartition, Position]:
        """Positions as they were before `shortened`."""
        whole = dict(positions)
        if not (
            pointing := {tp: keys for tp, at in whole.items() if (keys := self._pieces(tp, at))}
        ):
            return whole
        self._keys |= pointing
        pieces = await self._read({key for keys in pointing.values() for key in keys})
        for tp, keys in pointing.items():
            if not pieces.keys() >= set(keys):
                raise Fatal(
                    f"an upload of {tp} was left unfinished, and {self._topic} no longer holds "
                    "its list of files. Move away the objects from offset "
                    f"{whole[tp].offset} on, then reset the group to that offset"
                )
            whole[tp] = _with(whole[tp], orjson.loads("".join(pieces[key]["text"] for key in keys)))
        return whole

    async def shortened(self, positions: Positions, now: float) -> dict[TopicPartition, Position]:
        """What to store in their place, once this has written the pieces."""
        short, records = dict(positions), []
        for tp, at in positions.items():
            if not at.pending or len(data := orjson.dumps(at.pending.detail)) <= MAX_CHARACTERS:
                continue
            text = data.decode()
            starts = range(0, len(text), PIECE_CHARACTERS)
            short[tp] = _with(at, {"kept": sha256(data).hexdigest()[:32], "pieces": len(starts)})
            for key, start in zip(self._pieces(tp, short[tp]), starts, strict=True):
                records.append((key, stored.encode(at=now, text=text[start:][:PIECE_CHARACTERS])))
        if records:
            await self._write(records)
        return short

    async def note_stored(self, positions: Positions) -> None:
        """Delete the pieces that these shortened positions no longer point to."""
        unused = []
        for tp, at in positions.items():
            before, self._keys[tp] = self._keys.get(tp, []), self._pieces(tp, at)
            unused += [(key, None) for key in before if key not in self._keys[tp]]
        if unused:
            await self._write(unused)

    def _pieces(self, tp: TopicPartition, position: Position) -> list[bytes]:
        detail = position.pending.detail if position.pending else {}
        if detail.keys() != {"kept", "pieces"}:
            return []
        return [
            orjson.dumps([self._group, "detail", *tp, detail["kept"], number])
            for number in range(detail["pieces"])
        ]


def _with(position: Position, detail: Mapping[str, Any]) -> Position:
    assert position.pending
    return replace(position, pending=replace(position.pending, detail=detail))
