"""Faults of one partition, which need a person but need not stop the others."""

import re
from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple, NoReturn

from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition

_LETTER_TOKEN = re.compile(r"letter-([0-9]{1,10})-([0-9]{1,18})-[0-9a-f]+")


class WayOut(NamedTuple):
    """A step that loses or doubles records, and so is taken only once someone has approved it."""

    #: Completes "to ...".
    effect: str
    #: Stands for this very fault, so that an approval covers no later one.
    token: str

    @classmethod
    def of(cls, effect: str, *facts: object) -> "WayOut":
        return cls(effect, sha256(repr(facts).encode()).hexdigest()[:12])

    @classmethod
    def as_letter(cls, tp: TopicPartition, offset: int, *facts: object) -> "WayOut":
        effect, digest = cls.of("dead-letter it and go on", tp, offset, *facts)
        return cls(effect, letter_token(tp.partition, offset, digest))


def letter_token(partition: int, offset: int, token: str) -> str:
    """Approves a record's way out only with a dead letter, which 0.2.0 would not write.

    It shows where the record is, so that a task finds it without trying each.
    """
    is_one = _LETTER_TOKEN.fullmatch(token)
    return token if is_one else f"letter-{partition}-{offset}-{token}"


def lettered_places(tokens: Iterable[str]) -> set[tuple[int, int]]:
    """The partition numbers and offsets of the tokens that approve a dead letter."""
    matches = filter(None, map(_LETTER_TOKEN.fullmatch, tokens))
    return {(int(match[1]), int(match[2])) for match in matches}


class Held(Fatal):
    """A mirror holds the partition back, tries it again now and then, and copies the others.

    A sink fails. `partition` is the source's. `fix` says how to remove the cause, with the command
    if there is one. `offset` is given if the fault is that of one record, or of one batch.
    """

    def __init__(
        self,
        partition: TopicPartition,
        cause: str,
        fix: str = "",
        way_out: WayOut | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(f"{cause}: {fix}" if fix else cause)
        self.partition = partition
        self.cause = cause
        self.fix = fix
        self.way_out = way_out
        self.offset = offset
        #: The other partitions that would fail the same task, were this one released.
        self.others: Sequence[Held] = ()

    def is_approved(self, tokens: Collection[str]) -> bool:
        return self.way_out is not None and self.way_out.token in tokens


class Unwritable(Fatal):
    """A target cannot take a record that its job has already accepted, and so cannot reject."""

    def __init__(self, message: str, topic: str, partition: int, offset: int) -> None:
        super().__init__(message)
        self.partition = TopicPartition(topic, partition)
        self.offset = offset


def fail(held: Held) -> NoReturn:
    """What holding a partition comes to where the others cannot go on without it."""
    raise held
