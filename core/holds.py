"""Faults of one partition, which need a person but need not stop the others."""

from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple, NoReturn

from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition


class WayOut(NamedTuple):
    """A step that loses or doubles records, and so is taken only once someone has approved it."""

    #: Completes "to ...".
    effect: str
    #: Stands for this very fault, so that an approval covers no later one.
    token: str

    @classmethod
    def of(cls, effect: str, *facts: object) -> "WayOut":
        return cls(effect, sha256(repr(facts).encode()).hexdigest()[:12])


class Held(Fatal):
    """A mirror holds the partition back, tries it again now and then, and copies the others.

    A sink fails. `partition` is the source's. `fix` says how to remove the cause, with the command
    if there is one.
    """

    def __init__(
        self, partition: TopicPartition, cause: str, fix: str = "", way_out: WayOut | None = None
    ) -> None:
        super().__init__(f"{cause}: {fix}" if fix else cause)
        self.partition = partition
        self.cause = cause
        self.fix = fix
        self.way_out = way_out

    def is_approved(self, tokens: Collection[str]) -> bool:
        return self.way_out is not None and self.way_out.token in tokens


def fail(held: Held) -> NoReturn:
    """What holding a partition comes to where the others cannot go on without it."""
    raise held
