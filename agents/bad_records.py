"""What becomes of records that a converter, a transform or the job has rejected."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.agents.dead_letters import DeadLetters
from tailrace.agents.failures import Failure, merged
from tailrace.agents.reporter import Reporter
from tailrace.agents.skips import Skips
from tailrace.config.connector import SinkSettings
from tailrace.config.pipeline import TransformKeys
from tailrace.core import metrics
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.subjects import RecordContents
from tailrace.wire.rows import Unreadable

log = logging.getLogger(__name__)

QUIET_SECONDS = 60.0
MAX_LOGGED_BYTES = 1000
#: A letter takes kilobytes to build, however small its record is.
RECORDS_AT_ONCE = 2000


class BadRecords:
    """`originals` is the batch as it was fetched, or an empty one if nothing here needs it."""

    def __init__(self, connector: str, settings: TransformKeys) -> None:
        self._connector = connector
        self._settings = settings
        self._warned_at = -math.inf

    def are_tolerated(self, origin: TopicPartition) -> bool:
        return self._settings.tolerance == "all"

    def unapproved(self, origin: TopicPartition, failure: Failure) -> Failure:
        """A failure from its first record on that nobody has asked to skip."""
        return failure

    def judge(
        self, origin: TopicPartition, failures: Sequence[Failure]
    ) -> tuple[list[Failure], Failure | None]:
        """The failures to skip, and the one after them that stops the task, if any."""
        if not failures or self.are_tolerated(origin):
            return [*merged(failures)], None
        rests = (self.unapproved(origin, failure) for failure in failures)
        stops = (rest for rest in rests if len(rest.offsets))
        if stop := min(stops, key=lambda rest: rest.offsets[0], default=None):
            failures = [failure.before(stop.offsets[0]) for failure in failures]
        return [failure for failure in failures if len(failure.offsets)], stop

    def judge_batch(self, origin: TopicPartition, offset: int, batch: Unreadable) -> None:
        """Raise, unless a batch that cannot be read from an offset on is to be skipped."""
        if not self.are_tolerated(origin):
            raise batch

    async def skip(self, originals: Records, failure: Failure) -> None:
        """Only once this has returned may the job hear of these offsets."""
        name = self._connector
        for first in range(0, len(failure.offsets), RECORDS_AT_ONCE):
            some = failure[first : first + RECORDS_AT_ONCE]
            await self._tell(originals, some, skipped=True)
            metrics.RECORDS_SKIPPED.labels(name, failure.stage).inc(len(some.offsets))
        if not self._settings.logs_errors and time.monotonic() > self._warned_at + QUIET_SECONDS:
            self._warned_at = time.monotonic()
            log.warning(
                "Connector %s skips bad records: %s", name, name_record(originals, failure, 0)
            )

    async def stop_at(self, originals: Records, failure: Failure) -> Fatal:
        """The error that ends the task at the first record of a failure."""
        await self._tell(originals, failure[:1], skipped=False)
        return Fatal(name_record(originals, failure, 0))

    async def _tell(self, originals: Records, failure: Failure, *, skipped: bool) -> None:
        records = originals
        if len(originals):
            records = await compute(originals.take, originals.offsets.searchsorted(failure.offsets))
        if self._settings.logs_errors:
            await compute(self._log, records, failure)
        await self._set_aside(records, failure, skipped=skipped)

    async def _set_aside(self, records: Records, failure: Failure, *, skipped: bool) -> None:
        """Keep word of these records in Kafka."""

    def _log(self, records: Records, failure: Failure) -> None:
        for row in range(len(failure.offsets)):
            contents = ""
            if self._settings.logs_messages:
                key, value = _start(records.key[row]), _start(records.value[row])
                contents = RecordContents(f"; key {key}, value {value}")
            log.error(
                "Connector %s, stage %s, class %s: %s%s",
                self._connector,
                failure.stage,
                failure.class_name,
                name_record(records, failure, row),
                contents,
            )


class SinkBadRecords(BadRecords):
    def __init__(
        self,
        settings: SinkSettings,
        letters: DeadLetters | None,
        reporter: Reporter,
        fence: Callable[[], Awaitable[None]],
        skips: Skips,
    ) -> None:
        super().__init__(settings.name, settings)
        self._replayed = settings.replayed_topic
        self._letters = letters
        self._reporter = reporter
        self._fence = fence
        self._skips = skips
        self._letters_all = bool(settings.dead_letter_topic)

    def are_tolerated(self, origin: TopicPartition) -> bool:
        """A letter that fails again was set aside before, and so stops nothing now."""
        return super().are_tolerated(origin) or origin.topic == self._replayed

    def unapproved(self, origin: TopicPartition, failure: Failure) -> Failure:
        return self._skips.unapproved(origin, failure)

    def judge_batch(self, origin: TopicPartition, offset: int, batch: Unreadable) -> None:
        if not (self.are_tolerated(origin) or self._skips.covers(origin, offset)):
            raise self._skips.stuck(origin, offset, str(batch))

    async def stop_at(self, originals: Records, failure: Failure) -> Fatal:
        cause = str(await super().stop_at(originals, failure))
        return self._skips.stuck(originals.origin, int(failure.offsets[0]), cause)

    async def _set_aside(self, records: Records, failure: Failure, *, skipped: bool) -> None:
        # The report comes first: once there is a letter, no later owner meets the record again.
        await self._reporter.failed(records, failure)
        if not self._letters:
            return
        if self._letters_all or records.origin.topic == self._replayed:
            await self._fence()
            await self._letters.write(records, failure, skipped=skipped)
            return
        # The default topic gets only what was skipped by hand.
        for row, offset in enumerate(failure.offsets.tolist()):
            if self._skips.covers(records.origin, offset):
                await self._fence()
                one = records.take(np.array([row]))
                await self._letters.write(one, failure[row : row + 1], skipped=skipped)


def _start(scalar: pa.Scalar) -> str:
    start = bytes(scalar.as_buffer()[:MAX_LOGGED_BYTES]) if scalar.is_valid else None
    return repr(start)[:MAX_LOGGED_BYTES]


def name_record(records: Records, failure: Failure, row: int) -> str:
    return f"bad record at {records.origin} offset {failure.offsets[row]}: {failure.reasons[row]}"
