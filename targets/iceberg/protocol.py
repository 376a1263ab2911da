"""The commit protocol, as state machines with no I/O.

A table stores, for each source partition, an offset below which it has every row that is routed
to it and from which it has none. A claim moves those offsets and adds the files with the rows
between, and is taken only if the table still stores what the claim expects. So claims may be
lost, repeated, late, or committed by anyone.

The group's position is only a floor: every table has every row below it.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field

from tailrace.core.errors import Fatal, Fenced
from tailrace.core.positions import Pending, Position, TopicPartition

#: Next offsets by log, which is "<topic id>/<partition>". An absent log stands at 0.
Offsets = dict[str, int]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Metrics(Model):
    """A data file's metrics, under the names that a manifest gives them."""

    record_count: int
    file_size_in_bytes: int
    split_offsets: list[int] = []
    column_sizes: dict[int, int] = {}
    value_counts: dict[int, int] = {}
    null_value_counts: dict[int, int] = {}
    nan_value_counts: dict[int, int] = {}
    lower_bounds: dict[int, bytes] = {}
    upper_bounds: dict[int, bytes] = {}


class File(Model):
    path: str
    spec_id: int
    #: The partition's values, in Iceberg's binary form for single values.
    partition: tuple[bytes | None, ...]
    metrics: Metrics
    #: pyiceberg's `DataFileContent`: 0 for data, 1 for position deletes.
    content: int = 0
    #: The one data file that a position-delete file names.
    referenced_data_file: str | None = None


class Destination(NamedTuple):
    table: str
    branch: str
    uuid: UUID


class Claim(Model):
    id: UUID = Field(default_factory=uuid4)
    destination: Destination
    expected: Offsets
    offsets: Offsets
    files: Sequence[File]


class Verdict(Model):
    #: "delayed" may pass by itself, and the claim stands. "impossible" needs a person.
    state: Literal["settled", "refused", "delayed", "impossible"]
    reason: str = ""


class Start(Model):
    """From the coordinator: close your files and answer."""

    round: UUID = Field(default_factory=uuid4)


class Answer(Model):
    """From a task: all its unsettled claims, oldest first."""

    round: UUID
    sender: UUID
    partitions: frozenset[TopicPartition]
    claims: Sequence[Claim]


class Outcome(Model):
    """From the coordinator: a verdict for each claim that it has judged."""

    verdicts: dict[UUID, Verdict]


Message = Start | Answer | Outcome


class Judgement(NamedTuple):
    """`verdicts` hold once the table has `taken` and `offsets`, in one atomic step."""

    taken: list[Claim]
    offsets: Offsets
    verdicts: dict[UUID, Verdict]


def judge(stored: Offsets, claims: Iterable[Claim]) -> Judgement:
    """Decide, in order, which claims a table that stores these offsets takes."""
    result = Judgement([], dict(stored), {})
    for claim in claims:
        if all(result.offsets.get(log, 0) == at for log, at in claim.expected.items()):
            result.taken.append(claim)
            result.offsets.update(claim.offsets)
        # Whose files brought the rows makes no difference.
        has_rows = all(result.offsets.get(log, 0) >= end for log, end in claim.offsets.items())
        result.verdicts[claim.id] = Verdict(state="settled" if has_rows else "refused")
    return result


@dataclass
class _Table:
    destination: Destination
    #: What the table will store once all our claims are taken.
    offsets: Offsets
    unclaimed: set[TopicPartition] = field(default_factory=set)


class _Cut(NamedTuple):
    ends: dict[TopicPartition, int]
    claims: dict[UUID, Claim]


class Ledger:
    """One task's side, for one assignment: what it has read, claimed and seen settled."""

    def __init__(self, positions: Mapping[TopicPartition, Position]) -> None:
        self._positions = positions
        self._announced = {
            origin: max(at.offset, at.pending.end if at.pending else 0)
            for origin, at in positions.items()
        }
        self._sender = uuid4()
        self._tables: dict[str, _Table] = {}
        self._read: dict[TopicPartition, int] = {}
        self._cuts: deque[_Cut] = deque()
        self._delays: dict[UUID, str] = {}

    def _log(self, origin: TopicPartition) -> str:
        return f"{self._positions[origin].topic_id or origin.topic}/{origin.partition}"

    def open(self, destination: Destination, stored: Offsets) -> None:
        """Note what a table stored when this task first needed it."""
        self._tables[destination.table] = _Table(destination, dict(stored))

    def wanted_from(self, table: str, origin: TopicPartition) -> int:
        """The first offset that a table lacks."""
        return self._tables[table].offsets.get(self._log(origin), 0)

    def doubts_log(self, table: str, origin: TopicPartition) -> bool:
        """Whether a table's offset may come from another topic of the same name.

        Without a topic id, the only sign is an offset that the group never announced.
        """
        has_id = bool(self._positions[origin].topic_id)
        return not has_id and self.wanted_from(table, origin) > self.announced(origin)

    def announced(self, origin: TopicPartition) -> int:
        """Any table may hold rows up to here, so the routing rules stay pinned until then."""
        return self._announced[origin]

    def advance(self, origin: TopicPartition, end: int, tables: Iterable[str]) -> None:
        """A batch that ends at `end` is buffered, and gave rows to these tables."""
        self._read[origin] = end
        for table in tables:
            self._tables[table].unclaimed.add(origin)

    def cut(self, files: Mapping[str, Sequence[File]]) -> dict[TopicPartition, Pending]:
        """Claim all that was read, given its files by table.

        Announce the result before any claim leaves the task.
        """
        ends, self._read = self._read, {}
        claims = [self._claim(self._tables[name], ends, files[name]) for name in files]
        if ends:
            self._cuts.append(_Cut(ends, {claim.id: claim for claim in claims}))
        if not claims:
            return {}
        self._announced |= {
            origin: max(end, self.announced(origin)) for origin, end in ends.items()
        }
        return {origin: Pending(self.announced(origin)) for origin in ends}

    def _claim(
        self, table: _Table, ends: Mapping[TopicPartition, int], files: Sequence[File]
    ) -> Claim:
        offsets = {self._log(origin): ends[origin] for origin in table.unclaimed}
        expected = {log: table.offsets.get(log, 0) for log in offsets}
        table.offsets.update(offsets)
        table.unclaimed.clear()
        return Claim(destination=table.destination, expected=expected, offsets=offsets, files=files)

    @property
    def unsettled(self) -> list[Claim]:
        return [claim for cut in self._cuts for claim in cut.claims.values()]

    @property
    def open_cuts(self) -> int:
        return len(self._cuts)

    @property
    def delay(self) -> str | None:
        """Why a claim of ours could not be committed when it was last tried."""
        return next(reversed(self._delays.values()), None)

    def answer(self, start: Start) -> Answer:
        return Answer(
            round=start.round,
            sender=self._sender,
            partitions=frozenset(self._positions),
            claims=self.unsettled,
        )

    def settle(self, verdicts: Mapping[UUID, Verdict]) -> set[str]:
        """Take in anyone's verdicts, and return the tables that settled a claim of ours."""
        tables = set()
        for cut in self._cuts:
            for claim in [claim for claim in cut.claims.values() if claim.id in verdicts]:
                verdict, table = verdicts[claim.id], claim.destination.table
                if verdict.state == "refused":
                    raise Fenced(f"table {table} took rows of these partitions from another task")
                if verdict.state == "impossible":
                    raise Fatal(verdict.reason)
                self._delays.pop(claim.id, None)
                if verdict.state == "delayed":
                    self._delays[claim.id] = verdict.reason
                else:
                    del cut.claims[claim.id]
                    tables.add(table)
        return tables

    def raise_floor(self) -> dict[TopicPartition, int]:
        """The positions that every table has reached since the last call."""
        floor: dict[TopicPartition, int] = {}
        while self._cuts and not self._cuts[0].claims:
            floor |= self._cuts.popleft().ends
        return floor


class Rounds:
    """The coordinator's side: when to ask for answers, and when to commit them."""

    def __init__(
        self, partitions: frozenset[TopicPartition], interval: float, timeout: float, now: float
    ) -> None:
        self._partitions = partitions
        self._interval = interval
        self._timeout = timeout
        self._started = now
        self._round: UUID | None = None
        self._silent: set[TopicPartition] = set()
        self._answers: dict[UUID, Answer] = {}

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
        return start

    def collect(self, now: float) -> list[Claim]:
        """The claims to commit now. Between rounds, a late answer does not wait."""
        if self._round and self._silent and abs(now - self._started) < self._timeout:
            return []
        answers, self._answers, self._round = self._answers, {}, None
        return [claim for answer in answers.values() for claim in answer.claims]
