"""What the delivery suite needs to know of each target."""

from abc import ABC, abstractmethod

from tailrace.core.events import Drain

#: What a target may be unable to do. The tests that need it are left out.
ABILITIES = {
    "upserts",  # A change replaces the row of its key, and so does a record after a rewind.
    "deletes",
    "kept columns",  # A change can leave a stored value as it is.
    "new columns",
    "existing tables",  # See `create_narrow_table`.
    "odd names",  # Spaces, quotes and the like, in the names of columns.
    "marks",  # The target itself knows what it holds, if the group's commit is lost.
    "fake kafka",  # It runs on `FakeKafka`.
    "workers",  # A worker in another process can reach it.
    "outage",  # See `break_target`.
}


class Target(ABC):
    """One test's place in a target, empty at first."""

    #: Its server is slow, so all its tests have the mark `slow`.
    slow = False
    #: Of `ABILITIES`.
    cannot = frozenset()
    #: `target`, and the target's own keys.
    config: dict
    #: The test's `FakeKafka`, or None if it has real workers. It is set after `__init__`.
    fake = None

    def __init__(self, fixture, name):
        """`fixture` gives a pytest fixture by its name. `name` is unique, of a-z, 0-9 and _."""
        self.name = name

    @abstractmethod
    def read(self, table):
        """A table's rows by an independent reader, as dicts in any order; [] if there is none.

        Doubles must show. Values may be as the driver gives them: a boolean may be a number,
        JSON may be text, a time may be ISO 8601 text or have no zone, and bytes may be base64.
        """

    async def publish(self, task):
        """Have a task on `FakeKafka` write and commit all that it has been given."""
        await task.put(Drain())

    def create_narrow_table(self, table):
        """Create it with the key `id`, of 64 bits, and the column `amount`, signed, of 16 bits."""
        raise NotImplementedError

    def break_target(self):
        self.server.stop()

    def mend_target(self):
        self.server.start()

    def close(self):  # noqa: B027
        """Called at the end of the test."""
