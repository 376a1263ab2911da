"""What the transfer job asks of a database."""

from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from tailrace.core.changes import Changes, Table
from tailrace.core.positions import TopicPartition

#: Where a database keeps marks: one row for each group, topic and partition.
MARKS_TABLE = "__tailrace_positions"
#: Stored with each mark.
MARK_FORMAT = 1


class Mark(NamedTuple):
    """A database holds all of a partition's changes before `offset`."""

    offset: int
    topic_id: str
    era: int


class Move(NamedTuple):
    #: None if the database has no mark of the partition.
    old: Mark | None
    new: Mark


class Step(Protocol):
    async def write(self, changes: Changes) -> None:
        """Upsert rows and delete others. No key comes twice, and its table has been prepared.

        Raises `Rejected` for rows that the database refuses or could not hold unchanged, and the
        step goes on. It lists no rows if the driver names none, or if another order of the same
        changes might pass. The job then writes the others again, in halves if need be. So keep
        none of the changes, or make their repeat harmless.
        """


class Database(Protocol):
    """One task's connection. Its calls come one at a time, and never block the event loop.

    Each raises `Transient` for what may pass and `Fatal` for what needs a person, with no secret
    and no record's contents in the message. Cancelling one must end it soon.
    """

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        """Those that are stored for the connector's group. Called first."""

    async def prepare(self, table: Table) -> None:
        """Create the table, or add the columns that it lacks. Other tasks may do so at once.

        Called outside any step, before the first one that writes to this `Table`.
        """

    def step(self, moves: Mapping[TopicPartition, Move]) -> AbstractAsyncContextManager[Step]:
        """Writes, and on a clean exit the new marks, all or nothing.

        Raises `Fenced` if a stored mark is not the old one. With no transactions, the marks move
        last, and a repeated or late write must change nothing: see `Changes.versions`.
        """
