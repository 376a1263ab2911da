"""The records that a step has rejected, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Int64s

#: Kafka Connect's names for where a record failed.
Stage = Literal[
    "KAFKA_CONSUME",
    "KEY_CONVERTER",
    "VALUE_CONVERTER",
    "HEADER_CONVERTER",
    "TRANSFORMATION",
    "TASK_PUT",
    "KAFKA_PRODUCE",
]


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
