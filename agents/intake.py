"""From fetched bytes to a job: the pipeline's waits, and the order of steps around a bad record."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tailrace.agents.agent import Exchange, deliver, offer
from tailrace.agents.bad_records import BadRecords, SinkBadRecords
from tailrace.agents.dead_letters import DeadLetters
from tailrace.agents.failures import Failure
from tailrace.agents.letter import whole_batch
from tailrace.agents.outlet import Outlet
from tailrace.agents.pipeline import Pipeline
from tailrace.agents.replay import Replay
from tailrace.agents.reporter import Reporter
from tailrace.agents.skips import Skips
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import TransformKeys
from tailrace.core.budget import Account
from tailrace.core.compute import compute
from tailrace.core.errors import Unready
from tailrace.core.events import Batch, Drain
from tailrace.core.holds import Held
from tailrace.core.kernels import Int64s
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.core.sieve import Sieve
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.rows import Unreadable

FIRST_RETRY_SECONDS = 0.3


class Stretch(Protocol):
    """Some records of one partition, and the offset that follows them."""

    @property
    def origin(self) -> TopicPartition: ...

    @property
    def end(self) -> int: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Prepared:
    batch: Stretch
    nbytes: int
    #: The records as they were fetched, where letters, reports or the log will need them.
    originals: Records | None = None
    #: The record after these, if it is to stop the task.
    stop: Failure | None = None


class Intake:
    """For a job that takes Kafka's bytes as they are. It lives for one assignment."""

    async def prepare(self, raw: RawBatch) -> AsyncGenerator[Prepared, None]:
        yield Prepared(raw, len(raw.data))

    async def deliver(self, exchange: Exchange, prepared: Prepared) -> None:
        await deliver(exchange, Batch(prepared.batch))

    async def to_store(self, tp: TopicPartition, position: Position) -> Position:
        """Do what must be done before a position is stored, and complete it."""
        return position


class ConvertingIntake(Intake):
    """What sinks and a mirror share: running a pipeline, and meeting its bad records."""

    def __init__(
        self, settings: TransformKeys, bad: BadRecords, report: Callable[[str | None], None]
    ) -> None:
        self._settings = settings
        self._bad = bad
        self._report = report
        self._shows_all = self._keeps_originals = settings.logs_errors and settings.logs_messages

    def leave_bad_records_to(self, bad: BadRecords) -> None:
        self._bad = bad

    async def _converted(self, raw: RawBatch, pipeline: Pipeline) -> AsyncGenerator[Prepared, None]:
        """Converted batches that cover `raw`, or end with one that stops the task."""
        may_letter = self._may_letter(raw)
        columns = ALL_COLUMNS if self._shows_all or may_letter else pipeline.columns
        pieces, end = map(self._restored, to_records(raw, columns)), raw.start
        while end < raw.end:
            try:
                originals = await compute(pieces.__next__)
            except Unreadable as batch:
                self._bad.judge_batch(raw.origin, max(batch.first, end), batch)
                originals = await self._skip_batch(raw.since(end), batch)
                pieces = map(self._restored, to_records(raw.since(originals.end), columns))
            while end < originals.end:
                prepared = await self._prepare(originals, pipeline, may_letter)
                end = raw.end if prepared.stop else prepared.batch.end
                if end < originals.end:
                    originals = originals.between(end, originals.end)
                else:  # Even an empty slice would keep the whole batch in memory.
                    originals = Records.empty(raw.origin, end, end)
                yield prepared

    def _may_letter(self, raw: RawBatch) -> bool:
        """Whether a record of it may become a dead letter, and so is needed as it was fetched."""
        return False

    async def _withhold(self, records: Records) -> Records:
        return records

    def _show_retry(self, origin: TopicPartition, retried: Failure | None) -> None:
        problem = None
        if retried:
            place = f"{origin} offset {retried.offsets[0]}"
            problem = f"trying the record at {place} again: {retried.reasons[0]}"
        self._report(problem)

    def _restored(self, records: Records) -> Records:
        return records

    def _unlettered(self, records: Records) -> Records:
        return records

    async def _prepare(self, originals: Records, pipeline: Pipeline, may_letter: bool) -> Prepared:
        given = await self._withhold(originals) if may_letter else originals
        records, failures = await self._convert(given, pipeline)
        if not (self._keeps_originals or may_letter):
            originals = Records.empty(originals.origin, originals.start, originals.end)
        skipped, stop = self._bad.judge(records.origin, failures)
        for failure in skipped:
            await self._bad.skip(originals, failure)
        if stop:
            records = records.between(records.start, int(stop.offsets[0]))
        return Prepared(records, records.nbytes + originals.nbytes, originals, stop)

    async def _convert(
        self, originals: Records, pipeline: Pipeline
    ) -> tuple[Records, list[Failure]]:
        """Wait for whatever a step lacks, and for `errors.retry.timeout` on what may yet pass."""
        timeout = self._settings.retry_timeout_ms
        deadline = math.inf if timeout < 0 else time.monotonic() + timeout / 1000
        pause = FIRST_RETRY_SECONDS
        while True:
            try:
                records, failures = await compute(pipeline, originals)
            except Unready as unready:
                await unready.prepare()
                continue
            origin = originals.origin
            rests = (self._bad.unapproved(origin, each) for each in failures if each.retriable)
            retried = next((rest for rest in rests if len(rest.offsets)), None)
            if not retried or time.monotonic() >= deadline:
                self._show_retry(origin, None)
                return records, failures
            self._show_retry(origin, retried)
            pause = min(pause, self._settings.retry_delay_max_ms / 1000)
            await asyncio.sleep(min(pause, deadline - time.monotonic()))
            pause *= 2

    async def _skip_batch(self, raw: RawBatch, batch: Unreadable) -> Records:
        """Set a whole batch aside as one letter. Returns the empty stretch up to its end."""
        whole = whole_batch(raw, batch)
        if len(self._unlettered(whole)):
            reason = f"its batch, offsets {batch.first} to {batch.last}, {batch.fault}"
            await self._bad.skip(whole, Failure(whole.offsets, [reason], "KAFKA_CONSUME", ""))
        return Records.empty(raw.origin, raw.start, whole.end)


def _without(records: Records, *offsets: Int64s) -> Records:
    return records.take(np.flatnonzero(~np.isin(records.offsets, np.concatenate(offsets))))


class SinkIntake(ConvertingIntake):
    _settings: SinkSettings

    def __init__(
        self,
        settings: SinkSettings,
        pipeline: Pipeline,
        index: int,
        outlets: Mapping[str, Outlet],
        memory: Account,
        fence: Callable[[], Awaitable[None]],
        report: Callable[[str | None], None],
        skips: Skips | None = None,
        hold: Callable[[Held | None], None] = lambda held: None,
    ) -> None:
        """`outlets` are by role. `fence` raises `Fenced` if the partitions have a new owner.

        `hold` hears of the record that is being tried again, and None when that is over.
        """
        self._skips = skips or Skips(settings, {})
        self._hold = hold
        self._pipeline = pipeline
        self._outlets = outlets
        self._letters = None
        if "letters" in outlets:
            self._letters = DeadLetters(outlets["letters"], settings, index)
        self._reporter = Reporter(outlets, settings, memory)
        bad = SinkBadRecords(settings, self._letters, self._reporter, fence, self._skips)
        super().__init__(settings, bad, report)
        self._replays: dict[TopicPartition, Replay] = {}
        self._keeps_originals |= bool(outlets.keys() - {"letters"})

    async def start(
        self,
        positions: Mapping[TopicPartition, Position],
        log_ends: Mapping[TopicPartition, int],
        replays: Mapping[TopicPartition, int],
    ) -> None:
        """`replays` holds the offset up to which each partition of dead letters is read."""
        if self._letters:
            await self._letters.inherit(positions, log_ends)
        for tp, end in replays.items():
            if positions[tp].offset < end:
                replay = self._replays[tp] = Replay(self._settings)
                await replay.recall(self._outlets["letters"], tp.partition, positions[tp].offset)

    def prepare(self, raw: RawBatch) -> AsyncGenerator[Prepared, None]:
        return self._converted(raw, self._pipeline)

    async def deliver(self, exchange: Exchange, prepared: Prepared) -> None:
        records = prepared.batch
        assert isinstance(records, Records)
        originals = prepared.originals or Records.empty(records.origin, records.start, records.end)
        stop = await self._hand_over(exchange, records, originals) or prepared.stop
        if stop:
            await deliver(exchange, Drain())
            raise await self._bad.stop_at(originals, stop)

    async def to_store(self, tp: TopicPartition, position: Position) -> Position:
        await self._reporter.published(tp, position.offset)
        mark = self._letters.mark(tp, position.offset) if self._letters else None
        return replace(position, letters=mark)

    def _may_letter(self, raw: RawBatch) -> bool:
        return bool(self._letters) and (
            bool(self._settings.dead_letter_topic)
            or raw.origin in self._replays
            or self._skips.any_within(raw.origin, raw.start, raw.end)
        )

    async def _withhold(self, records: Records) -> Records:
        if not (failure := self._skips.withheld(records, self._pipeline.connector_class)):
            return records
        await self._bad.skip(records, failure)
        return _without(records, failure.offsets)

    def _show_retry(self, origin: TopicPartition, retried: Failure | None) -> None:
        super()._show_retry(origin, retried)
        held = None
        if retried:
            held = self._skips.stuck(origin, int(retried.offsets[0]), retried.reasons[0])
        self._hold(held)

    def _restored(self, records: Records) -> Records:
        if replay := self._replays.get(records.origin):
            records = replay.restored(records)
        return self._unlettered(records)

    def _unlettered(self, records: Records) -> Records:
        return self._letters.unlettered(records) if self._letters else records

    async def _hand_over(
        self, exchange: Exchange, records: Records, originals: Records
    ) -> Failure | None:
        """Offer the job pieces that cover a batch, without the records that it rejects.

        If such a record is not tolerated, the job gets those before it and its failure is returned.
        """
        sieve, start = Sieve(len(records)), records.start
        gone = [np.empty(0, np.int64)]
        for rows in sieve:
            end = records.end if sieve.next_row is None else int(records.offsets[sieve.next_row])
            piece = records if len(rows) == len(records) else await compute(records.take, rows)
            piece = replace(piece, start=start, end=end)
            if "success" in self._outlets:
                handed = originals.take(originals.offsets.searchsorted(piece.offsets))
                await self._reporter.handing(replace(handed, start=start, end=end))
            if not (rejected := await offer(exchange, Batch(piece))):
                start = end
                continue
            self._reporter.refused(records.origin)
            if bad := sieve.reject(rejected):
                failure = Failure.of(
                    bad, records.offsets, "TASK_PUT", self._pipeline.connector_class
                )
                skipped, stop = self._bad.judge(records.origin, [failure])
                for each in skipped:
                    await self._bad.skip(originals, each)
                    gone.append(each.offsets)
                if stop:
                    before = _without(records.between(start, int(stop.offsets[0])), *gone)
                    return await self._hand_over(exchange, before, originals) or stop
        return None
