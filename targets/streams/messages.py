"""A source batch as the records of target topics. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core import headers
from tailrace.core.changes import Changes
from tailrace.core.columns import rows_by
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Int64s, spans
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.json.faults import refuse
from tailrace.formats.plain_rows import json_rows
from tailrace.targets.streams import debezium
from tailrace.targets.streams.settings import FALLBACK_SUFFIX, StreamSettings
from tailrace.targets.transfer.direct import merged, refuse_kept, sift, since
from tailrace.targets.transfer.function import FAILED
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.packing import pack
from tailrace.wire.partitioning import partitions_of

#: The most that a batch of one record adds to its key and value, and what each header adds.
RECORD_OVERHEAD, HEADER_OVERHEAD = 128, 10
REASON_HEADER = "__tailrace.reason"
#: Rows are serialized so many cells at a time, since each event repeats its table's schema.
EVENT_CELLS = 50_000


class Room(NamedTuple):
    """What a target topic takes."""

    partitions: int
    batch_bytes: int


class Missing(Exception):
    """A topic must be made ready first."""

    def __init__(self, topic: str, is_fallback: bool) -> None:
        self.topic, self.is_fallback = topic, is_fallback


Batches = list[tuple[TopicPartition, Outgoing]]


class Messages:
    """For one try at one batch, from the offset `start` on."""

    def __init__(self, settings: StreamSettings, rooms: Mapping[str, Room], start: int) -> None:
        self.set_aside: list[Changes] = []
        self._settings = settings
        self._rooms = rooms
        self._start = start

    def batches(
        self, records: Records, failed: Records, parsed: Sequence[Changes], now_ms: int
    ) -> Batches:
        """`failed` are those that the function failed on. Raises `Missing` and `Fatal`."""
        batches = []
        for topic, share in self.shares(records, failed, parsed):
            room = self._rooms[topic]
            share = replace(share, timestamps=np.full(len(share), now_ms))
            places = partitions_of(share.key, room.partitions)
            places[places < 0] = records.origin.partition % room.partitions
            for rows in rows_by(places):
                tp = TopicPartition(topic, int(places[rows[0]]))
                packed = pack(share.take(rows), self._settings.codec, room.batch_bytes)
                batches += [(tp, batch) for batch in packed]
        return batches

    def shares(
        self, records: Records, failed: Records, parsed: Sequence[Changes]
    ) -> Iterator[tuple[str, Records]]:
        """The messages by topic, under the offsets of their source."""
        if self._settings.copies:
            shares = [*self._copies(records, ""), *self._copies(failed, f"_{FAILED}")]
        else:
            records = merged([records, failed])
            parsed = [new for changes in parsed if len(new := since(changes, self._start))]
            shares = [share for changes in parsed for share in self._rows(records, changes)]
        return _in_source_order(shares)

    def _copies(self, records: Records, ending: str) -> Iterator[tuple[str, Records]]:
        records = records.between(self._start, records.end)
        for source, share in _by_shown_topic(records):
            name = self._settings.copied_table(source) + ending
            topic = self._settings.topic_for(name, is_fallback=bool(ending))
            is_large = _sizes(share) > self._room(topic, bool(ending)).batch_bytes
            yield topic, share.take(np.flatnonzero(~is_large))
            if len(large := share.take(np.flatnonzero(is_large))):
                reason = {REASON_HEADER: pa.repeat(self._too_large(topic).encode(), len(large))}
                large = replace(large, headers=headers.add_headers(large.headers, reason))
                aside = self._settings.topic_for(name + FALLBACK_SUFFIX, is_fallback=True)
                yield aside, self._last_resort(aside, large)

    def _rows(self, records: Records, changes: Changes) -> Iterator[tuple[str, Records]]:
        table = changes.table
        is_fallback = not changes.fallback or table.name.endswith(f"_{FAILED}")
        topic = self._settings.topic_for(table, is_fallback=is_fallback)
        self._room(topic, is_fallback)
        if is_fallback:
            self.set_aside.append(changes)
        if not changes.fallback:
            yield topic, self._last_resort(topic, _serialized(records, changes, as_events=False))
            return
        step = len(changes)
        if self._settings.writes_events:
            step = max(1, EVENT_CELLS // len(changes.table.schema))
        for start in range(0, len(changes), step):
            some = changes.take(np.arange(start, min(start + step, len(changes))))
            _, share, aside = sift(some, partial(self._fitting, topic, records))
            if share:
                yield topic, share
            for rejected in aside:
                yield from self._rows(records, rejected)

    def _fitting(self, topic: str, records: Records, changes: Changes) -> Records:
        limit = self._room(topic).batch_bytes
        share = _serialized(records, changes, as_events=self._settings.writes_events)
        refuse(_sizes(share) > limit, self._too_large(topic))
        return share

    def _last_resort(self, topic: str, share: Records) -> Records:
        limit, sizes = self._room(topic, is_fallback=True).batch_bytes, _sizes(share)
        if sizes[largest := sizes.argmax()] > limit:
            raise Fatal(
                f"offset {share.offsets[largest]} of {share.origin} cannot be set aside: raise "
                f"max.message.bytes of topic {topic} to {sizes[largest]}, and restart the task"
            )
        return share

    def _room(self, topic: str, is_fallback: bool = False) -> Room:
        if topic not in self._rooms:
            raise Missing(topic, is_fallback)
        return self._rooms[topic]

    def _too_large(self, topic: str) -> str:
        return f"it is over the {self._rooms[topic].batch_bytes} bytes that topic {topic} takes"


def _serialized(records: Records, changes: Changes, *, as_events: bool) -> Records:
    """Under the offsets of their source, which may repeat. Raises `Rejected`."""
    offsets = changes.sources.column("offset").to_numpy()
    rows = records.offsets.searchsorted(offsets)
    times = records.timestamps[rows]
    if as_events:
        keys, values = debezium.events(changes, times)
    else:
        refuse_kept(changes, "JSON cannot say so: use target.serializer=debezium")
        values = json_rows(changes.rows)
        if changes.deletes is not None:
            values = pc.if_else(changes.deletes, pa.scalar(None, pa.string()), values)
        if changes.table.appends:
            # Its own key holds the offset, and would spread the records of a source key out.
            keys = records.key.take(rows)
        else:
            keys = json_rows(changes.rows.select(changes.table.key))
    columns = keys.view(pa.binary()), values.view(pa.binary()), headers.no_headers(len(rows))
    return Records(records.origin, records.start, records.end, offsets, times, *columns)


def _in_source_order(shares: list[tuple[str, Records]]) -> Iterator[tuple[str, Records]]:
    """A table's rows may come in several shares that interleave, one for each schema."""
    by_topic: dict[str, list[Records]] = {}
    for topic, share in shares:
        if len(share):
            by_topic.setdefault(topic, []).append(share)
    for topic, some in by_topic.items():
        offsets = np.concatenate([share.offsets for share in some])
        if (offsets[:-1] <= offsets[1:]).all():
            yield from ((topic, share) for share in some)
        else:
            yield topic, merged(some)


def _by_shown_topic(records: Records) -> Iterator[tuple[str, Records]]:
    """Transforms may have given records other topics."""
    if records.places is None:
        yield from [(records.origin.topic, records)] if len(records) else []
        return
    topics = records.places.field("topic")
    for rows in rows_by(topics.dictionary_encode().indices.to_numpy()):
        yield topics[int(rows[0])].as_py(), records.take(rows)


def _sizes(records: Records) -> Int64s:
    def lengths(column: pa.Array) -> Int64s:
        return np.diff(spans(column)[1]).astype(np.int64)

    sizes = lengths(records.key) + lengths(records.value) + RECORD_OVERHEAD
    bounds, names, values = headers.opened(records.headers)
    if len(names):
        filled = np.append(0, np.cumsum(lengths(names) + lengths(values) + HEADER_OVERHEAD))
        sizes += np.diff(filled[bounds])
    return sizes
