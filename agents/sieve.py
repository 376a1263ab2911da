"""Narrowing a failed batch down to its bad records. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.kernels import Int64s

#: Kafka Connect's names for where a record failed.
Stage = Literal[
    "KAFKA_CONSUME",
    "KEY_CONVERTER",
    "VALUE_CONVERTER",
    "HEADER_CONVERTER",
    "TRANSFORMATION",
    "TASK_PUT",
]

#: After this many rejections the rest is tried in halves, or a check that names one bad row at a
#: time would take quadratic time.
WHOLE_TRIES = 4


@dataclass(frozen=True)
class Failure:
    """Some records of one partition that one step has rejected."""

    offsets: Int64s
    reasons: Sequence[str]
    stage: Stage
    class_name: str
    retriable: bool = False

    @classmethod
    def of(
        cls, rejected: Rejected, offsets: Int64s, stage: Stage, class_name: str, label: str = ""
    ) -> "Failure":
        reasons = [f"{label}: {text}" for text in rejected.reasons] if label else rejected.reasons
        return cls(offsets[list(rejected.rows)], reasons, stage, class_name, rejected.retriable)

    def __getitem__(self, rows: slice) -> "Failure":
        return replace(self, offsets=self.offsets[rows], reasons=self.reasons[rows])

    def before(self, offset: int) -> "Failure":
        return self[: int(self.offsets.searchsorted(offset))]


def merged(failures: Iterable[Failure]) -> Iterator[Failure]:
    """One failure for each step, since every one costs round trips to Kafka."""
    by_step = defaultdict(list)
    for failure in failures:
        by_step[failure.stage, failure.class_name].append(failure)
    for (stage, class_name), some in by_step.items():
        offsets = np.concatenate([failure.offsets for failure in some])
        reasons = [reason for failure in some for reason in failure.reasons]
        order = np.argsort(offsets)
        yield Failure(offsets[order], [reasons[at] for at in order.tolist()], stage, class_name)


class Sieve:
    """Yields sets of rows to try, in order, until each row has passed or been rejected.

    A set may be empty: what is left of one whose rows were all bad.
    """

    def __init__(self, count: int) -> None:
        self._waiting: list[tuple[Rows, int]] = [(np.arange(count), 0)]

    def __iter__(self) -> Iterator[Rows]:
        while self._waiting:
            self._rows, self._tries = self._waiting.pop()
            yield self._rows

    @property
    def next_row(self) -> int | None:
        """The first row after the present set that is still to be tried."""
        return int(self._waiting[-1][0][0]) if self._waiting else None

    def reject(self, rejected: Rejected) -> Rejected | None:
        """The present set has failed. Returns the rows that are now known to be bad, if any."""
        rows = self._rows
        if not len(rows):
            raise Fatal(f"a batch with no records was rejected: {rejected.reason}")
        if not len(rejected.rows):
            if len(rows) > 1:
                self._halve(rows)
                return None
            rejected = Rejected([0], rejected.reason, retriable=rejected.retriable)
        rest = np.delete(rows, rejected.rows)
        if self._tries >= WHOLE_TRIES and len(rest) > 1:
            self._halve(rest)
        else:
            self._waiting.append((rest, self._tries + 1))
        return rejected.among(rows)

    def _halve(self, rows: Rows) -> None:
        self._waiting += [(half, 0) for half in reversed(np.array_split(rows, 2))]
