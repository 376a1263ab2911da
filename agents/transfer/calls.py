"""Passing batches of records through a transfer's function."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.records import Records
from tailrace.targets.transfer.function import ENVELOPE_BYTES, Call, Failed, Given, Outcome

#: What the answers for one buffer of records may take.
MAX_ANSWERS_BYTES = 128 << 20


def request_size(records: Records) -> int:
    return records.nbytes * 4 // 3 + len(records) * ENVELOPE_BYTES


async def through(
    call: Call, batches: Sequence[Records], max_bytes: int
) -> list[tuple[Records, Records]]:
    """For each batch, the records with new values, and those that failed as they were.

    A null or empty value goes on unseen.
    """
    outcomes: list[Outcome] = []
    requests, size = _requests(batches, max_bytes), 0
    while request := await compute(next, requests, None):
        answers = await call(request)
        outcomes += answers
        size += sum(len(answer) for answer in answers if isinstance(answer, bytes))
        if size > MAX_ANSWERS_BYTES:
            raise Fatal(f"the function made over {MAX_ANSWERS_BYTES >> 20} MiB of one batch")
    unclaimed = iter(outcomes)
    return await compute(lambda: [_sorted_out(records, unclaimed) for records in batches])


def _seen(records: Records) -> np.ndarray:
    return np.flatnonzero(pc.binary_length(records.value).fill_null(0).to_numpy())


def _given(records: Records) -> Iterator[Given]:
    seen = records.take(_seen(records))
    columns = seen.shown_places().to_pylist(), seen.timestamps.tolist(), seen.value.to_pylist()
    for place, timestamp, value in zip(*columns, strict=True):
        yield Given(f"{place['topic']}-{place['partition']}", place["offset"], timestamp, value)


def _requests(batches: Sequence[Records], max_bytes: int) -> Iterator[list[Given]]:
    request: list[Given] = []
    size = 0
    for record in chain.from_iterable(map(_given, batches)):
        if request and size + record.size > max_bytes:
            yield request
            request, size = [], 0
        request.append(record)
        size += record.size
    yield request


def _sorted_out(records: Records, outcomes: Iterator[Outcome]) -> tuple[Records, Records]:
    seen = _seen(records).tolist()
    values = records.value.to_pylist()
    passed, failed = np.ones(len(records), np.bool_), []
    for row, outcome in zip(seen, islice(outcomes, len(seen)), strict=True):
        if isinstance(outcome, bytes):
            values[row] = outcome
        else:
            passed[row] = False
            if isinstance(outcome, Failed):
                failed.append(row)
    changed = replace(records, value=pa.array(values, pa.binary()))
    return changed.take(np.flatnonzero(passed)), records.take(np.array(failed, np.int64))
