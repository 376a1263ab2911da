"""The partitions that are fetched from one broker, and what that broker remembers of them."""

from typing import NamedTuple

from tailrace.core.positions import TopicPartition

#: A broker keeps a thousand sessions, so none is asked for where it would save little.
WORTH_A_SESSION = 16
_NO_SESSION, _NEW_SESSION = -1, 0


class Ask(NamedTuple):
    session: int
    epoch: int
    partitions: list[TopicPartition]
    forgotten: list[TopicPartition]


class Session:
    """In a session, requests and responses name only the partitions that have changed."""

    def __init__(self) -> None:
        #: In the order of their turns: a broker fills its response in request order.
        self.partitions: dict[TopicPartition, None] = {}
        #: How many fetches in a row have left every partition where it was.
        self.idle_fetches = 0
        self._id = self._epoch = 0
        self._changed: dict[TopicPartition, None] = {}
        self._forgotten: dict[TopicPartition, None] = {}

    def move_on(self, tp: TopicPartition) -> None:
        """Add a partition, or note that its offset has changed. It goes to the back."""
        self.idle_fetches = 0
        self.partitions.pop(tp, None)
        self._forgotten.pop(tp, None)
        self.partitions[tp] = self._changed[tp] = None

    def remove(self, tp: TopicPartition) -> None:
        del self.partitions[tp]
        self._changed.pop(tp, None)
        self._forgotten[tp] = None

    def ask(self) -> Ask:
        if self._id and self._epoch:
            ask = Ask(self._id, self._epoch, [*self._changed], [*self._forgotten])
        else:
            epoch = _NEW_SESSION if len(self.partitions) >= WORTH_A_SESSION else _NO_SESSION
            ask = Ask(self._id, epoch, [*self.partitions], [])
        self._changed, self._forgotten = {}, {}
        return ask

    def answered(self, session: int) -> None:
        self.idle_fetches += 1
        self._id, self._epoch = session, self._epoch % (2**31 - 1) + 1 if session else 0

    def restart(self) -> None:
        """The next request names every partition, and closes the old session."""
        self._epoch = 0
