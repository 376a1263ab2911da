"""The Reporter: a message for each record that reached the target, and for each that failed."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zstandard

from tailrace.agents.failures import Failure
from tailrace.agents.outlet import Outlet, partition_for
from tailrace.config.connector import SinkSettings
from tailrace.core import headers
from tailrace.core.budget import Account
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.json import quote

ENTRY_OVERHEAD_BYTES = 300
#: A report takes a kilobyte to build, however small its record is.
REPORTS_AT_ONCE = 20_000


@dataclass(frozen=True, slots=True)
class _Unreported:
    """What reports say of a batch, kept small: a job may hold minutes of records."""

    origin: TopicPartition
    start: int
    end: int
    packed: bytes
    places: pa.Array | None

    @classmethod
    def of(cls, records: Records) -> Self:
        steps = np.diff([records.offsets, records.timestamps], prepend=0)
        packed = zstandard.compress(steps.tobytes(), 1)
        return cls(records.origin, records.start, records.end, packed, records.places)

    @property
    def nbytes(self) -> int:
        places = 0 if self.places is None else self.places.nbytes
        return ENTRY_OVERHEAD_BYTES + len(self.packed) + places

    def unpacked(self) -> Records:
        steps = np.frombuffer(zstandard.decompress(self.packed), np.int64).reshape(2, -1)
        offsets, timestamps = steps.cumsum(axis=1)
        nulls, none = pa.nulls(len(offsets), pa.binary()), headers.no_headers(len(offsets))
        columns = offsets, timestamps, nulls, nulls, none, self.places
        return Records(self.origin, self.start, self.end, *columns)


class Reporter:
    """Reports are at least once: each is acknowledged before a position passes its record."""

    def __init__(
        self, outlets: Mapping[str, Outlet], settings: SinkSettings, memory: Account
    ) -> None:
        self._successes, self._errors = outlets.get("success"), outlets.get("error")
        self._settings = settings
        self._memory = memory
        self._handed: dict[TopicPartition, deque[_Unreported]] = defaultdict(deque)

    async def handing(self, records: Records) -> None:
        """The job is about to get these records, and may commit them at once."""
        if self._successes:
            self._keep(await compute(_Unreported.of, records), last=True)

    def refused(self, origin: TopicPartition) -> None:
        """The job has kept none of the records that it was handed last."""
        if self._successes:
            self._memory.add(-self._handed[origin].pop().nbytes)

    async def published(self, origin: TopicPartition, offset: int) -> None:
        """The records before an offset are in the target."""
        handed = self._handed[origin]
        while self._successes and handed and handed[0].start < offset:
            self._memory.add(-handed[0].nbytes)
            records = await compute(handed.popleft().unpacked)
            if offset < records.end:
                self._keep(_Unreported.of(records.between(offset, records.end)), last=False)
            done = records.between(records.start, offset)
            for first in range(0, len(done), REPORTS_AT_ONCE):
                some = done.take(np.arange(first, min(first + REPORTS_AT_ONCE, len(done))))
                await self._write(self._successes, some, self._settings.success_format, None)

    async def failed(self, records: Records, failure: Failure) -> None:
        if self._errors:
            await self._write(self._errors, records, self._settings.error_format, failure)

    def _keep(self, entry: _Unreported, *, last: bool) -> None:
        handed = self._handed[entry.origin]
        handed.insert(len(handed) if last else 0, entry)
        self._memory.add(entry.nbytes)

    async def _write(
        self, outlet: Outlet, records: Records, style: str, failure: Failure | None
    ) -> None:
        reports = await compute(_reports, records, style, failure)
        await outlet.write(partition_for(records.origin, outlet), reports)


def _reports(records: Records, style: str, failure: Failure | None) -> Records:
    topic, partition, offset = (part.cast(pa.string()) for part in records.shown_places().flatten())
    pieces: list[Any]
    if style == "json":
        pieces = ['{"topic":', quote(topic).storage, ',"partition":', partition]
        pieces += [',"offset":', offset]
        if failure:
            reasons = quote(pa.array(failure.reasons)).storage
            pieces += [f',"stage":"{failure.stage}","reason":', reasons]
        pieces.append("}")
    else:
        pieces = ["topic ", topic, " partition ", partition, " offset ", offset, ": "]
        pieces.append(pa.array(failure.reasons) if failure else "delivered")
    about = {
        "input_record_offset": offset,
        "input_record_timestamp": pa.array(records.timestamps).cast(pa.string()),
        "input_record_partition": partition,
        "input_record_topic": topic,
    }
    return replace(
        records,
        timestamps=np.full(len(records), np.datetime64("now", "ms").astype(np.int64)),
        key=pa.nulls(len(records), pa.binary()),
        value=pc.binary_join_element_wise(*pieces, "").view(pa.binary()),
        headers=headers.add_headers(
            headers.no_headers(len(records)),
            {name: column.view(pa.binary()) for name, column in about.items()},
        ),
    )
