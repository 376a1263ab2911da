"""What a dead letter says of itself, in its headers. No I/O."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.agents import stored
from tailrace.agents.failures import Failure
from tailrace.config.connector import ConnectorSettings, SinkSettings
from tailrace.core import headers
from tailrace.core.errors import require_format
from tailrace.core.records import Records
from tailrace.wire.batches import RawBatch
from tailrace.wire.rows import Unreadable

OWN_HEADER = "__tailrace.letter"
CONNECT_PREFIX = "__connect.errors."
#: What Kafka Connect's converters and transforms throw, and so what readers of letters match.
EXCEPTION = "org.apache.kafka.connect.errors.DataException"
MAX_REASON_LENGTH = 1000

_CONNECT_FIELDS = ("topic", "partition", "offset", "stage", "class.name", "exception.message")
_CONNECT_HEADERS = (
    *_CONNECT_FIELDS,
    *("connector.name", "task.id", "exception.class.name", "exception.stacktrace"),
)

#: A topic, a partition, its count of breaks, and an offset.
Identity = tuple[str, int, int, int]


class Letter(NamedTuple):
    #: Where the record was first read.
    topic: str
    partition: int
    offset: int
    stage: str
    class_name: str
    reason: str
    #: False if the record stopped its task instead, and so will be read again.
    skipped: bool
    #: The topic, partition and offset that it was read from this time: for a record that failed
    #: again in a replay, its earlier letter's.
    read: tuple[str, int, int]
    #: The `Position.breaks` of that partition.
    breaks: int = 0

    @property
    def identity(self) -> Identity:
        """Letters that agree on this are copies."""
        return *self.read[:2], self.breaks, self.read[2]

    @property
    def can_be_replayed(self) -> bool:
        return self.skipped and self.stage != "KAFKA_CONSUME"


class Addressee(NamedTuple):
    """What a letter needs of a connector that is no sink."""

    name: str
    group: str
    context_headers: bool


def whole_batch(raw: RawBatch, batch: Unreadable) -> Records:
    """A batch that cannot be opened as one record, with its bytes for a value."""
    first, end = max(batch.first, raw.start), min(batch.last + 1, raw.end)
    key, value = pa.nulls(1, pa.binary()), pa.array([batch.data.tobytes()])
    numbers = np.array([first]), np.array([batch.timestamp])
    return Records(raw.origin, first, end, *numbers, key, value, headers.no_headers(1))


def addressed(
    records: Records,
    failure: Failure,
    settings: SinkSettings | Addressee,
    task: int,
    skipped: bool,
    breaks: int,
) -> Records:
    """The records of a failure, as they were fetched, with the headers of dead letters."""
    topics, partitions, offsets = records.shown_places().flatten()
    reasons = [reason[:MAX_REASON_LENGTH] for reason in failure.reasons]
    places = zip(topics.to_pylist(), partitions.to_pylist(), offsets.to_pylist(), strict=True)
    step = failure.stage, failure.class_name
    letters = (
        Letter(*place, *step, reason, skipped, (*records.origin, read), breaks)
        for place, reason, read in zip(places, reasons, records.offsets.tolist(), strict=True)
    )
    own = [stored.encode(group=settings.group, **letter._asdict()) for letter in letters]
    context = {
        "topic": topics,
        "partition": partitions,
        "offset": offsets,
        "connector.name": pa.repeat(settings.name, len(own)),
        "task.id": pa.repeat(task, len(own)),
        "stage": pa.repeat(failure.stage, len(own)),
        "class.name": pa.repeat(failure.class_name, len(own)),
        "exception.class.name": pa.repeat(EXCEPTION, len(own)),
        "exception.message": pa.array(reasons),
        "exception.stacktrace": pa.array([f"{EXCEPTION}: {reason}" for reason in reasons]),
    }
    added = {
        CONNECT_PREFIX + name: column.cast(pa.string()).view(pa.binary())
        for name, column in context.items()
        if settings.context_headers
    }
    added[OWN_HEADER] = pa.array(own, pa.binary())
    return replace(records, headers=headers.add_headers(records.headers, added))


def letters_in(records: Records, settings: ConnectorSettings) -> Iterator[tuple[int, Letter]]:
    """The rows that are this connector's letters. Those that Kafka Connect wrote count too."""
    own = headers.last_header(records.headers, OWN_HEADER).to_pylist()
    columns = [own]
    if None in own:
        names = (CONNECT_PREFIX + name for name in ("connector.name", *_CONNECT_FIELDS))
        columns += [headers.last_header(records.headers, name).to_pylist() for name in names]
    for row, (text, *context) in enumerate(zip(*columns, strict=True)):
        # Anyone may write to the topic: what does not read as a letter is none.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            if (
                letter := _own(text, settings.group)
                if text
                else _of_connect(context, settings.name)
            ):
                yield row, letter


def unaddressed(records: Records, connector: str) -> Records:
    """Letters with only the headers that their records had, which may be another's letters."""
    bounds, names, _ = headers.opened(records.headers)
    writers = headers.last_header(records.headers, CONNECT_PREFIX + "connector.name")
    has_context = np.asarray(pc.equal(writers, connector.encode()).fill_null(False))
    kept = np.ones(len(names), np.bool_)
    for name in (OWN_HEADER, *(CONNECT_PREFIX + name for name in _CONNECT_HEADERS)):
        last = headers.last_places(bounds, names, name)
        kept[last[(last >= 0) & (has_context | (name == OWN_HEADER))]] = False
    return replace(records, headers=headers.keep_headers(records.headers, kept))


def _own(text: bytes, group: str) -> Letter | None:
    fields = orjson.loads(text)
    if fields["group"] != group:
        return None
    require_format("a dead letter", fields["tailrace"], stored.FORMAT)
    topic, partition, offset = fields["read"]
    stage, class_name, reason = (str(fields[name]) for name in ("stage", "class_name", "reason"))
    place = _place(fields["topic"], fields["partition"], fields["offset"])
    read, breaks = _place(topic, partition, offset), int(fields.get("breaks", 0))
    return Letter(*place, stage, class_name, reason, fields["skipped"], read, breaks)


def _of_connect(context: list[bytes | None], connector: str) -> Letter | None:
    name, topic, partition, offset, stage, class_name, reason = (
        (text or b"").decode(errors="replace") for text in context
    )
    if name != connector:
        return None
    place = _place(topic, partition, offset)
    return Letter(*place, stage, class_name, reason[:MAX_REASON_LENGTH], True, place)


def _place(topic: str, partition: str | int, offset: str | int) -> tuple[str, int, int]:
    if not (0 <= int(partition) < 2**31 and 0 <= int(offset) < 2**63):
        raise ValueError("no record is there")
    return str(topic), int(partition), int(offset)
