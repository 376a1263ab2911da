"""Getting a connector's log lines from the other workers, and giving them this one's.

A reader asks once and is then sent what is new, so following a quiet log costs next to no rows.
"""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from uuid import uuid4

from cachetools import TTLCache

from tailrace.core.errors import Transient
from tailrace.service.log_lines import Line, LogLines, Tail
from tailrace.tables.cluster import Cluster
from tailrace.tables.log_relay import (
    ANSWER,
    ASK,
    LogAnswer,
    LogAsk,
    flash,
    pack_lines,
    unpack_lines,
)
from tailrace.tables.shared import Changes

#: How long an ask is good for: for a first page, for one who follows, and for those who answer.
FRESH_SECONDS, FOLLOW_SECONDS, SENDING_SECONDS = 5.0, 30.0, 40.0
ANSWER_SECONDS = 1.5
PUSH_SECONDS = 1.0
PUSH_BYTES_PER_SECOND = 1000
MAX_READERS = 32
KEEP_SECONDS = 300.0
#: Lines are logged before a connector is stored, so those of an unknown one are kept for a while.
ORPHAN_SECONDS = 90.0
ELSEWHERE = "; the record is quoted in its worker's own log"


@dataclass
class Reader:
    """What this worker knows of one connector's lines on the others."""

    id: str = field(default_factory=lambda: uuid4().hex)
    round: int = 0
    asked_at: float = -math.inf
    asking: asyncio.Task[None] | None = None
    #: The workers that have answered the last ask.
    answered: set[str] = field(default_factory=set)
    tails: dict[str, Tail] = field(default_factory=lambda: defaultdict(Tail))


class LogRelay:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.lines = LogLines(cluster.scrubber)
        self._answers = Changes()
        self._readers: TTLCache[str, Reader] = TTLCache(MAX_READERS, KEEP_SECONDS)
        self._sending: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        """For ever. Begin once the tables are read, so as to answer no ask from before."""
        cluster = self._cluster
        cluster.statuses.notices.listen(ASK, self._on_ask)
        cluster.statuses.notices.listen(ANSWER, self._on_answer)
        await asyncio.gather(self._drop_deleted(), self._drop_orphans())

    async def gather(self, name: str, *, follows: bool) -> tuple[dict[str, list[Line]], list[str]]:
        """A connector's lines by worker, and the workers that have not answered."""
        cluster = self._cluster
        reader = self._readers[name] = self._readers.get(name) or Reader()

        def missing() -> list[str]:
            heard = () if cluster.outage else reader.answered
            return [each for each in cluster.workers if each != cluster.me and each not in heard]

        good_for = FOLLOW_SECONDS if follows and not missing() else FRESH_SECONDS
        is_due = time.monotonic() > reader.asked_at + good_for and len(cluster.workers) > 1
        if is_due and not cluster.outage and (reader.asking is None or reader.asking.done()):
            reader.round, reader.asked_at = reader.round + 1, time.monotonic()
            reader.answered = set()
            reader.tails = defaultdict(Tail, self._worth_keeping(reader))
            reader.asking = asyncio.create_task(self._ask(name, reader))
        if (patience := reader.asked_at + ANSWER_SECONDS - time.monotonic()) > 0:
            await self._answers.within(patience, lambda: not missing())
        lines = {worker: [*tail.lines] for worker, tail in reader.tails.items()}
        return lines | {cluster.me: self.lines.after(name, 0)}, missing()

    def _worth_keeping(self, reader: Reader) -> dict[str, Tail]:
        """The last words of a worker that has gone stay for a while."""
        since, live = time.time() - KEEP_SECONDS, self._cluster.workers
        return {
            worker: tail
            for worker, tail in reader.tails.items()
            if worker in live or (tail.lines and tail.lines[-1].time > since)
        }

    async def _ask(self, name: str, reader: Reader) -> None:
        have = {worker: tail.last for worker, tail in reader.tails.items()}
        ask = LogAsk(reader=reader.id, connector=name, round=reader.round, have=have)
        with suppress(Transient):
            await flash(self._cluster.statuses.notices, ASK, ask)

    def _reader(self, reader_id: str) -> Reader | None:
        return next((each for each in self._readers.values() if each.id == reader_id), None)

    def _on_answer(self, _: object, value: bytes | None) -> None:
        if value and (reader := self._reader((answer := LogAnswer.decode(value)).reader)):
            rows = unpack_lines(answer.lines)
            reader.tails[answer.worker].extend(Line(*row[: len(Line._fields)]) for row in rows)
            if answer.round == reader.round:
                reader.answered.add(answer.worker)
            self._answers.notify()

    def _on_ask(self, _: object, value: bytes | None) -> None:
        if not value or self._reader((ask := LogAsk.decode(value)).reader):
            return
        self._sending = {key: task for key, task in self._sending.items() if not task.done()}
        if earlier := self._sending.pop(ask.reader, None):
            earlier.cancel()
        self._sending[ask.reader] = asyncio.create_task(self._send(ask))

    async def _send(self, ask: LogAsk) -> None:
        me, until = self._cluster.me, time.monotonic() + SENDING_SECONDS
        sent, has_answered = ask.have.get(me, 0), False
        while time.monotonic() < until:
            lines, pause = self.lines.after(ask.connector, sent), PUSH_SECONDS
            if lines or not has_answered:
                packed = pack_lines([[*line[:-1], line.contents and ELSEWHERE] for line in lines])
                answer = LogAnswer(reader=ask.reader, round=ask.round, worker=me, lines=packed)
                with suppress(Transient):
                    await flash(self._cluster.statuses.notices, ANSWER, answer)
                    if has_answered:
                        pause = max(pause, len(packed) / PUSH_BYTES_PER_SECOND)
                    sent, has_answered = lines[-1].number if lines else sent, True
            await asyncio.sleep(pause)

    async def _drop_deleted(self) -> None:
        with self._cluster.specs.watch() as revisions:
            while True:
                await self._cluster.changes.until(lambda: revisions)
                for name in {spec.name for spec in revisions if not spec.exists}:
                    self.lines.drop(name)
                    self._readers.pop(name, None)
                revisions.clear()

    async def _drop_orphans(self) -> None:
        while True:
            await asyncio.sleep(ORPHAN_SECONDS)
            self._readers.expire()
            for name in self.lines.silent_since(time.time() - ORPHAN_SECONDS):
                if not self._cluster.specs[name].exists:
                    self.lines.drop(name)


@cache
def relay_of(cluster: Cluster) -> LogRelay:
    return LogRelay(cluster)
