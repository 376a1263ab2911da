"""The commit protocol's messages and its one rule. `ledger` and `rounds` are its two sides.

A table stores, for each source partition, an offset below which it has every row that is routed
to it and from which it has none. A claim moves those offsets and adds the files with the rows
between, and is taken only if the table still stores what the claim expects. So claims may be
lost, repeated, late, or committed by anyone.

The group's position is only a floor: every table has every row below it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field

from tailrace.core.positions import TopicPartition

#: Next offsets by log, which is "<topic id>/<partition>", with "@<era>" after a rewind.
#: An absent log stands at 0.
Offsets = dict[str, int]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Metrics(Model):
    """A data file's metrics, under the names that a manifest gives them."""

    record_count: int
    file_size_in_bytes: int
    split_offsets: list[int] = []
    column_sizes: dict[int, int] = {}
    value_counts: dict[int, int] = {}
    null_value_counts: dict[int, int] = {}
    nan_value_counts: dict[int, int] = {}
    lower_bounds: dict[int, bytes] = {}
    upper_bounds: dict[int, bytes] = {}


class File(Model):
    path: str
    spec_id: int
    #: The partition's values, in Iceberg's binary form for single values.
    partition: tuple[bytes | None, ...]
    metrics: Metrics
    #: pyiceberg's `DataFileContent`: 0 for data, 1 for position deletes.
    content: int = 0
    #: The one data file that a position-delete file names.
    referenced_data_file: str | None = None


class Destination(NamedTuple):
    table: str
    branch: str
    uuid: UUID


class Changes(Model):
    """What makes a claim one of upserts: its key file, which `upserts.key_files` describes."""

    path: str
    id_fields: tuple[int, ...]
    count: int
    key_bytes: int
    #: One for each of the claim's files.
    places: Sequence[int]


class Claim(Model):
    id: UUID = Field(default_factory=uuid4)
    destination: Destination
    expected: Offsets
    offsets: Offsets
    files: Sequence[File]
    changes: Changes | None = None


class Verdict(Model):
    #: "delayed" may pass by itself, and the claim stands. "impossible" needs a person.
    state: Literal["settled", "refused", "delayed", "impossible"]
    reason: str = ""


class Start(Model):
    """From the coordinator: close your files and answer."""

    round: UUID = Field(default_factory=uuid4)


class Answer(Model):
    """From a task: all its unsettled claims, oldest first."""

    round: UUID
    sender: UUID
    partitions: frozenset[TopicPartition]
    claims: Sequence[Claim]
    #: The earliest of the times of its partitions' last records, once each has had one.
    read_through_ms: int | None = None


class Outcome(Model):
    """From the coordinator: a verdict for each claim that it has judged."""

    verdicts: dict[UUID, Verdict]


Message = Start | Answer | Outcome


class Judgement(NamedTuple):
    """`verdicts` hold once the table has `taken` and `offsets`, in one atomic step."""

    taken: list[Claim]
    offsets: Offsets
    verdicts: dict[UUID, Verdict]


def judge(
    stored: Offsets, claims: Iterable[Claim], has_files: Callable[[Claim], bool] = lambda _: True
) -> Judgement:
    """Decide, in order, which claims a table that stores these offsets takes."""
    result = Judgement([], dict(stored), {})
    for claim in claims:
        follows = all(result.offsets.get(log, 0) == at for log, at in claim.expected.items())
        if follows and has_files(claim):
            result.taken.append(claim)
            result.offsets.update(claim.offsets)
        # Whose files brought the rows makes no difference.
        has_rows = all(result.offsets.get(log, 0) >= end for log, end in claim.offsets.items())
        result.verdicts[claim.id] = Verdict(state="settled" if has_rows else "refused")
    return result


def earliest(times: Sequence[int | None]) -> int | None:
    known = [time for time in times if time is not None and time >= 0]
    return min(known, default=None) if len(known) == len(times) else None
