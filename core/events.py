"""What a job's agent receives: `Assigned`, then batches and ticks, perhaps `Drain`, `Revoked`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from tailrace.core.positions import Position, TopicPartition

Data = TypeVar("Data")


@dataclass(frozen=True, slots=True)
class Assigned:
    """The task owns these partitions, perhaps none, and reads on from these positions."""

    positions: Mapping[TopicPartition, Position]
    #: The partitions of all the connector's tasks together.
    all_partitions: frozenset[TopicPartition]


@dataclass(frozen=True, slots=True)
class Batch(Generic[Data]):
    """The next stretch of one partition: `Records` for a sink, a `RawBatch` for the mirror."""

    data: Data


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed. It comes about ten times a second, also under load.

    While nothing arrives and all is committed, it comes once a second.
    """

    #: For a Kafka target: it comes early, as the job has been given all that there is to read.
    is_lull: bool = False


@dataclass(frozen=True, slots=True)
class Drain:
    """No more batches will come. The task still owns its partitions: publish and commit."""


@dataclass(frozen=True, slots=True)
class Revoked:
    """The partitions are no longer the task's. Nothing more can be committed."""


Event: TypeAlias = Assigned | Batch[Any] | Tick | Drain | Revoked
