"""What the target has shown of a position that only an export still had."""

from dataclasses import replace
from typing import NamedTuple, Self

from tailrace.core.positions import Position, TopicPartition


class Verdict(NamedTuple):
    position: Position
    #: Why going on from there may deliver records twice.
    doubt: str | None = None

    @classmethod
    def doubted(cls, position: Position, why: str) -> Self:
        """It is not left to `auto.offset.reset`, which might skip what was not delivered."""
        return cls(replace(position, is_reset=False), why)


Verdicts = dict[TopicPartition, Verdict]
