"""A task's side of the commit protocol, with no I/O."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from tailrace.core.errors import Fatal, Fenced
from tailrace.core.positions import Pending, Position, TopicPartition
from tailrace.targets.iceberg.protocol import (
    Answer,
    Changes,
    Claim,
    Destination,
    File,
    Offsets,
    Start,
    Verdict,
)
from tailrace.targets.iceberg.receipts import Receipts


@dataclass
class _Table:
    destination: Destination
    #: What the table will store once all our claims are taken.
    offsets: Offsets
    unclaimed: set[TopicPartition] = field(default_factory=set)


class _Cut(NamedTuple):
    ends: dict[TopicPartition, int]
    claims: dict[UUID, Claim]


def log_of(origin: TopicPartition, at: Position) -> str:
    """The name under which tables store a partition's offset."""
    return f"{at.topic_id or origin.topic}/{origin.partition}" + f"@{at.era}" * bool(at.era)


class Ledger:
    """One task's side, for one assignment: what it has read, claimed and seen settled."""

    def __init__(
        self, positions: Mapping[TopicPartition, Position], accepted_ms: int | None = None
    ) -> None:
        self._positions = positions
        self._receipts = {
            self._log(origin): Receipts(at.receipts, self._log(origin), accepted_ms)
            for origin, at in positions.items()
        }
        self._announced = {origin: at.reach for origin, at in positions.items()}
        self._sender = uuid4()
        self._tables: dict[str, _Table] = {}
        self._read: dict[TopicPartition, int] = {}
        self._cuts: deque[_Cut] = deque()
        self._delays: dict[UUID, str] = {}
        #: When tables were last committed to. Whoever shows them takes them out.
        self.commit_times: dict[str, float] = {}

    def _log(self, origin: TopicPartition) -> str:
        return log_of(origin, self._positions[origin])

    def open(self, destination: Destination, stored: Offsets) -> None:
        """Note what a table stored when this task first needed it."""
        self._tables[destination.table] = _Table(destination, dict(stored))
        self._note(destination, stored)

    def loss(self, destination: Destination, stored: Offsets) -> str | None:
        """Which rows below the positions a table once had, if it now stores less."""
        for origin in self._positions:
            log = self._log(origin)
            had = self._receipts[log].of(destination.table, destination.branch)
            if (has := stored.get(log, 0)) < had:
                return f"the rows of {origin} from offset {has} to {had - 1}"
        return None

    def receipts(self, floor: Mapping[TopicPartition, int]) -> dict[TopicPartition, dict[str, Any]]:
        """What to store with these positions."""
        return {tp: self._receipts[self._log(tp)].to_store(at) for tp, at in floor.items()}

    def _note(self, destination: Destination, offsets: Offsets) -> None:
        for log in offsets.keys() & self._receipts.keys():
            self._receipts[log].note(destination.table, destination.branch, offsets[log])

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

    def cut(
        self, files: Mapping[str, Sequence[File]], changes: Mapping[str, Changes] | None = None
    ) -> dict[TopicPartition, Pending]:
        """Claim all that was read, given its files and any key files by table.

        Announce the result before any claim leaves the task.
        """
        ends, self._read = self._read, {}
        changes = changes or {}
        claims = [
            self._claim(self._tables[name], ends, files.get(name, ()), changes.get(name))
            for name in {**files, **changes}
        ]
        if ends:
            self._cuts.append(_Cut(ends, {claim.id: claim for claim in claims}))
        if not claims:
            return {}
        self._announced |= {
            origin: max(end, self.announced(origin)) for origin, end in ends.items()
        }
        return {origin: Pending(self.announced(origin)) for origin in ends}

    def _claim(
        self,
        table: _Table,
        ends: Mapping[TopicPartition, int],
        files: Sequence[File],
        changes: Changes | None,
    ) -> Claim:
        offsets = {self._log(origin): ends[origin] for origin in table.unclaimed}
        expected = {log: table.offsets.get(log, 0) for log in offsets}
        table.offsets.update(offsets)
        table.unclaimed.clear()
        return Claim(
            destination=table.destination,
            expected=expected,
            offsets=offsets,
            files=files,
            changes=changes,
        )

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

    def answer(self, start: Start, read_through_ms: int | None = None) -> Answer:
        return Answer(
            round=start.round,
            sender=self._sender,
            partitions=frozenset(self._positions),
            claims=self.unsettled,
            read_through_ms=read_through_ms,
        )

    def settle(self, verdicts: Mapping[UUID, Verdict]) -> set[str]:
        """Take in anyone's verdicts, and return the tables that settled a claim of ours."""
        tables = set()
        for cut in self._cuts:
            for claim in [claim for claim in cut.claims.values() if claim.id in verdicts]:
                verdict, table = verdicts[claim.id], claim.destination.table
                if verdict.state == "refused":
                    raise Fenced(f"table {table} took rows from another task, or has lost some")
                if verdict.state == "impossible":
                    raise Fatal(verdict.reason)
                self._delays.pop(claim.id, None)
                if verdict.state == "delayed":
                    self._delays[claim.id] = verdict.reason
                else:
                    del cut.claims[claim.id]
                    tables.add(table)
                    self._note(claim.destination, claim.offsets)
        return tables

    def raise_floor(self) -> dict[TopicPartition, int]:
        """The positions that every table has reached since the last call."""
        floor: dict[TopicPartition, int] = {}
        while self._cuts and not self._cuts[0].claims:
            floor |= self._cuts.popleft().ends
        return floor
