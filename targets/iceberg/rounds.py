"""The coordinator's side of the commit protocol, with no I/O."""

from uuid import UUID

from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.protocol import Answer, Claim, Start, earliest

#: One slow round is part of any rebalance. They are reported only when they keep happening.
QUIET_TIMEOUTS = 3
MIN_RECALL_SECONDS = 1.0


class Rounds:
    """When to ask for answers, and when to commit them."""

    def __init__(
        self, partitions: frozenset[TopicPartition], interval: float, timeout: float, now: float
    ) -> None:
        self._partitions = partitions
        self._interval = interval
        self._timeout = timeout
        self._started = self._called = now
        self._round: UUID | None = None
        self._silent: set[TopicPartition] = set()
        self._answers: dict[UUID, Answer] = {}
        self._timeouts = 0
        self._last_silent: set[TopicPartition] = set()
        #: Every partition has been read up to a record of at least this time, if the claims that
        #: were collected last answer a whole round.
        self.valid_through_ms: int | None = None

    @property
    def problem(self) -> str | None:
        if self._timeouts < QUIET_TIMEOUTS:
            return None
        return f"commits keep timing out: no task answers for {min(self._last_silent)}"

    def due_in(self, now: float) -> float:
        """The seconds until a round must start, be called again or time out."""
        if not self._round:
            return self._interval - abs(now - self._started)
        recall = max(self._interval, MIN_RECALL_SECONDS) - abs(now - self._called)
        return min(recall, self._timeout - abs(now - self._started))

    def receive(self, answer: Answer) -> None:
        self._answers[answer.sender] = answer
        if answer.round == self._round:
            self._silent -= answer.partitions

    def start(self, now: float) -> Start | None:
        """The message that opens a round, if one is due."""
        if self._round or abs(now - self._started) < self._interval:
            return None
        start = Start()
        self._round, self._started, self._silent = start.round, now, set(self._partitions)
        self._called = now
        return start

    def recall(self, now: float) -> Start | None:
        """That message again, now and then: a task that began after it would never answer."""
        if not self._round or abs(now - self._called) < max(self._interval, MIN_RECALL_SECONDS):
            return None
        self._called = now
        return Start(round=self._round)

    def collect(self, now: float) -> list[Claim]:
        """The claims to commit now. Between rounds, a late answer does not wait."""
        if self._round and self._silent and abs(now - self._started) < self._timeout:
            return []
        self.valid_through_ms = None
        if self._round and self._silent:
            self._timeouts, self._last_silent = self._timeouts + 1, self._silent
        elif self._round:
            self._timeouts = 0
            times = [each.read_through_ms for each in self._answers.values() if each.partitions]
            self.valid_through_ms = earliest(times)
        answers, self._answers, self._round = self._answers, {}, None
        return [claim for answer in answers.values() for claim in answer.claims]
