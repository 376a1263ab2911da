"""Marks and fencing, in a database with no transactions.

Each owner keeps one row for each partition, and the row of the highest generation owns it.

1. A new owner writes a higher generation. Every insert checks on the server that its owner's rows
   are the highest, so no earlier owner can start another.
2. An owner's inserts all have its name as their query id, and the server runs one query for an id
   at a time. So the new owner can wait for an insert that has started.
3. Before it inserts, an owner records the offset that it will reach. Rows before an earlier
   owner's reach may be stored already.
4. So may any row that a writer before Tailrace could have stored, until a step finds none of its
   rows in the table.
"""

import asyncio
import time
import uuid
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import pyarrow as pa

from tailrace.core.errors import Fenced, require_format
from tailrace.core.positions import TopicPartition
from tailrace.targets.clickhouse.server import FENCE, Server, StillRunning, literal, quoted
from tailrace.targets.clickhouse.tables import DURABLE
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE, Mark, Move

#: Twice the time after which a server drops a client that has stopped sending.
PATIENCE_SECONDS = 60
#: The longest run of owners that each died before it had waited for those before it.
_OWNERS_READ = 1000
#: A mark comes with a reach of so many more steps, which then need not record their own.
_STRIDES_AHEAD = 4


@dataclass(frozen=True, slots=True)
class Claim:
    topic: str
    partition: int
    owner: str = ""
    generation: int = 0
    #: Counts the owner's writes.
    revision: int = 0
    #: 1 once no earlier owner can write.
    settled: int = 0
    #: Counts the moves of the mark. With none, there is no mark.
    moves: int = 0
    offset: int = 0
    topic_id: str = ""
    era: int = 0
    reach: int = 0
    reach_topic_id: str = ""
    #: 1 once the mark is past all that a writer before Tailrace has stored.
    ahead: int = 0
    format: int = MARK_FORMAT

    @property
    def mark(self) -> Mark | None:
        return Mark(self.offset, self.topic_id, self.era) if self.moves else None


def _partition_of(claim: Claim) -> TopicPartition:
    return TopicPartition(claim.topic, claim.partition)


def _latest(claims: list[Claim]) -> Claim:
    return max(claims, key=lambda claim: claim.moves)


class Claims:
    """One owner. After any fault it must give way to a new one."""

    def __init__(self, server: Server, group: str) -> None:
        self._server = server
        self._group = group
        self._held: dict[TopicPartition, Claim] = {}
        self._revision = 0
        self._name = f"tailrace-{uuid.uuid4()}"
        self._of_group = f"FROM {quoted(MARKS_TABLE)} WHERE `group` = {literal(group)}"
        #: An earlier owner may have stored rows before these offsets.
        self.doubted: dict[TopicPartition, int] = {}
        #: A topic was deleted and made again, so two records may have had one offset.
        self.reuses_offsets = False

    async def create_table(self) -> None:
        columns = ", ".join(
            f"{quoted(field.name)} {'String' if field.type is str else 'Int64'}"
            for field in fields(Claim)
        )
        await self._server.run(
            f"CREATE TABLE IF NOT EXISTS {quoted(MARKS_TABLE)} (`group` String, {columns}) "
            "ENGINE = ReplacingMergeTree(revision) ORDER BY (`group`, topic, `partition`, owner) "
            f"SETTINGS {DURABLE}"
        )

    async def marks(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Mark]:
        stored = await self._read()
        return {
            tp: mark for tp in partitions if tp in stored and (mark := _latest(stored[tp]).mark)
        }

    async def insert(self, table: str, columns: Mapping[str, pa.Array]) -> None:
        """Raises `Fenced`, with nothing stored, if this owner has lost any partition."""
        lost = (
            f"SELECT count() FROM (SELECT 1 {self._of_group} GROUP BY topic, `partition` "
            f"HAVING countIf(owner = '{self._name}') > 0 "
            f"AND argMax(owner, (generation, owner)) != '{self._name}')"
        )
        condition = f"throwIf(({lost}) > 0, '{FENCE}') = 0"
        await self._server.insert(table, columns, condition, self._name)

    async def begin(self, moves: Mapping[TopicPartition, Move]) -> None:
        if new := {tp: move for tp, move in moves.items() if tp not in self._held}:
            await self._take(new)
        intents = []
        for tp, move in moves.items():
            claim = self._held[tp]
            _expect(tp, claim, move)
            reach = max(self.doubted[tp], claim.reach, move.new.offset)
            if claim.reach_topic_id != move.new.topic_id:
                reach = move.new.offset
            intents.append(replace(claim, settled=1, reach=reach, reach_topic_id=move.new.topic_id))
        await self._write([each for each in intents if each != self._held[_partition_of(each)]])

    def is_ahead(self, partition: TopicPartition) -> bool:
        return bool(self._held[partition].ahead)

    async def finish(
        self, moves: Mapping[TopicPartition, Move], ahead: Collection[TopicPartition]
    ) -> None:
        claims = []
        for tp, move in moves.items():
            claim = self._held[tp]
            stride = move.new.offset - claim.offset if claim.moves else 0
            reach = max(claim.reach, move.new.offset + _STRIDES_AHEAD * stride)
            claim = replace(claim, reach=reach, **move.new._asdict())
            claims.append(replace(claim, moves=claim.moves + 1, ahead=claim.ahead | (tp in ahead)))
        await self._write(claims)

    async def _take(self, moves: Mapping[TopicPartition, Move]) -> None:
        stored = await self._read()
        claims = []
        for tp, move in moves.items():
            earlier = stored.get(tp, [Claim(*tp)])
            _expect(tp, _latest(earlier), move)
            generation = earlier[0].generation + 1
            claims.append(
                replace(_latest(earlier), owner=self._name, generation=generation, settled=0)
            )
        await self._write(claims)
        stored = await self._read()
        await self._wait_for({name for tp in moves for name in self._writers(stored[tp])})
        stored = await self._read()
        for tp, move in moves.items():
            _expect(tp, _latest(stored[tp]), move)
            self.doubted[tp] = max(
                (each.reach for each in stored[tp] if each.reach_topic_id == move.new.topic_id),
                default=0,
            )
            logs = {each.reach_topic_id for each in stored[tp]} | {move.new.topic_id}
            self.reuses_offsets |= len(logs - {""}) > 1
            self._held[tp] = replace(self._held[tp], reach=0, reach_topic_id=move.new.topic_id)

    def _writers(self, claims: list[Claim]) -> set[str]:
        """The other owners that may have an insert running."""
        last = next((n for n, claim in enumerate(claims) if claim.settled), len(claims))
        return {claim.owner for claim in claims[: last + 1]} - {self._name}

    async def _wait_for(self, owners: Collection[str]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        waiting = list(owners)
        while waiting:
            try:
                await self._server.run("SELECT 1", query_id=waiting[-1])
                waiting.pop()
            except StillRunning:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.2)

    async def _read(self) -> dict[TopicPartition, list[Claim]]:
        """Each partition's claims, the highest first."""
        rows = await self._server.select(
            f"SELECT * FROM (SELECT * {self._of_group} ORDER BY revision DESC "
            "LIMIT 1 BY topic, `partition`, owner) ORDER BY generation DESC, owner DESC "
            f"LIMIT {_OWNERS_READ} BY topic, `partition`"
        )
        claims: dict[TopicPartition, list[Claim]] = {}
        for row in rows.drop_columns("group").to_pylist():
            require_format(f"The table {MARKS_TABLE}", row["format"], MARK_FORMAT)
            claim = Claim(**{name: _decoded(value) for name, value in row.items()})
            claims.setdefault(_partition_of(claim), []).append(claim)
        return claims

    async def _write(self, claims: list[Claim]) -> None:
        if not claims:
            return
        self._revision += 1
        ours = {"group": self._group, "revision": self._revision}
        rows = pa.RecordBatch.from_pylist([asdict(claim) | ours for claim in claims])
        await self.insert(MARKS_TABLE, dict(zip(rows.column_names, rows.columns, strict=True)))
        self._held |= {_partition_of(claim): claim for claim in claims}


def _decoded(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _expect(partition: TopicPartition, claim: Claim, move: Move) -> None:
    if claim.mark != move.old:
        raise Fenced(f"another task has moved the mark of {partition} in ClickHouse")
