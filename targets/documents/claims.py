"""Steps in a store that has no transactions.

A step first claims the marks of its partitions with a tick of a clock that all tasks share. Its
writes carry that tick as their version, and the store keeps the highest. So the order of writes is
that of the claims, whichever partitions and offsets they come from. The marks move last, and only
if no other step has claimed them since.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from tailrace.core.errors import Fatal, Fenced, require_format
from tailrace.core.positions import TopicPartition
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE, Mark, Move

#: A version is a tick, and below it the number of the write within its step.
WRITE_BITS = 20
_UNDO_SECONDS = 3

T = TypeVar("T")


class Held(NamedTuple):
    """A partition's stored document."""

    #: None while the first step is under way.
    mark: Mark | None
    tick: int
    #: What the store needs to replace exactly this document.
    revision: Any = None

    @classmethod
    def of(cls, document: Mapping[str, Any], revision: Any = None) -> "Held":
        require_format(f"a document in {MARKS_TABLE}", document.get("format"), MARK_FORMAT)
        mark = document["mark"]
        return cls(mark and Mark(**mark), document["tick"], revision)

    def document(self, group: str, partition: TopicPartition) -> dict[str, Any]:
        mark = self.mark and self.mark._asdict()
        place = {"group": group, **partition._asdict()}
        return {"format": MARK_FORMAT, **place, "mark": mark, "tick": self.tick}


class Ledger(Protocol):
    async def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Held]: ...

    async def tick(self, least: int) -> int:
        """A number of at least `least`, above all that were given before."""

    async def swap(
        self, old: Mapping[TopicPartition, Held], new: Mapping[TopicPartition, Held]
    ) -> dict[TopicPartition, Held]:
        """Store each new one if the old one, or none, is still there. Raises `Fenced`."""


def marks_in(held: Mapping[TopicPartition, Held]) -> dict[TopicPartition, Mark]:
    return {partition: each.mark for partition, each in held.items() if each.mark}


def fenced() -> Fenced:
    return Fenced("another task has written the same partition")


def require_marks(
    held: Mapping[TopicPartition, Held], moves: Mapping[TopicPartition, Move]
) -> None:
    stored = marks_in(held)
    if any(stored.get(partition) != move.old for partition, move in moves.items()):
        raise fenced()


def require_owner(changes_to: str, place: str, owner: Mapping[str, Any]) -> None:
    """Refuse a second table in one collection or index, where equal keys would share an id."""
    require_format(f"a document in {MARKS_TABLE}", owner.get("format"), MARK_FORMAT)
    if owner["table"] != changes_to:
        raise Fatal(
            f"the tables {owner['table']} and {changes_to} would share {place}. If the first is "
            f"gone, delete the document that names it in {MARKS_TABLE}"
        )


@dataclass
class Claim:
    ledger: Ledger
    moves: Mapping[TopicPartition, Move]
    held: dict[TopicPartition, Held]
    tick: int
    writes: int = 0

    @classmethod
    async def take(cls, ledger: Ledger, moves: Mapping[TopicPartition, Move]) -> "Claim":
        held = await ledger.read(moves)
        require_marks(held, moves)
        # The wall clock keeps versions rising even if someone deletes the marks.
        least = max([time.time_ns() // 1_000_000, *(each.tick + 1 for each in held.values())])
        tick = await ledger.tick(least)
        claimed = {partition: Held(move.old, tick) for partition, move in moves.items()}
        return cls(ledger, moves, await ledger.swap(held, claimed), tick)

    def next_version(self) -> int:
        self.writes = min(self.writes + 1, (1 << WRITE_BITS) - 1)
        return self.tick << WRITE_BITS | self.writes

    async def guarded(
        self, send: Callable[[list[int]], Awaitable[T]], undo: Callable[[list[int]], Awaitable[Any]]
    ) -> T:
        """Send one request, which notes the rows that it creates. Raises `Fenced`.

        A store forgets the versions of deleted documents, so a late write may create one again.
        `undo` removes those that the request created: the heir writes again all that should exist.
        """

        async def watched() -> T:
            created: list[int] = []
            answer = await send(created)
            if created and await self._is_lost():
                await undo(created)
                raise fenced()
            return answer

        if await self._is_lost():
            raise fenced()
        # An owner that thaws is cancelled at about the time when its late request lands.
        request = asyncio.ensure_future(watched())
        try:
            return await asyncio.shield(request)
        except asyncio.CancelledError:
            with suppress(Exception):
                await asyncio.wait_for(request, _UNDO_SECONDS)
            raise

    async def _is_lost(self) -> bool:
        return await self.ledger.read(self.moves) != self.held

    async def finish(self) -> None:
        moved = {partition: Held(move.new, self.tick) for partition, move in self.moves.items()}
        await self.ledger.swap(self.held, moved)
