"""The checkpoints topic: MirrorMaker 2's records, each with a header that its readers pass over.

The header says which log the source offset belongs to, and what else a failover needs to know
once the source is down.
"""

import time
from collections.abc import Mapping
from contextlib import aclosing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.core.compute import compute
from tailrace.core.headers import add_headers, last_header, no_headers
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.codes import Denied
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.packing import pack
from tailrace.wire.produce import Producer

HEADER = "tailrace"


class Stamped(NamedTuple):
    value: bytes
    #: None if MirrorMaker 2 or an earlier release wrote the record.
    note: bytes | None
    #: Seconds since the epoch.
    at: float


class CheckpointLog:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.latest: dict[bytes, Stamped] = {}
        self._cluster = cluster
        self._tp = TopicPartition(topic, 0)
        self._topic_id: str | None = None
        self._offset = 0

    async def catch_up(self) -> None:
        cluster, tp = self._cluster, self._tp
        if not (topic := (await cluster.refresh([tp.topic])).get(tp.topic)):
            if tp.topic in cluster.denied:
                raise Denied(cluster.why_offline(tp))
            return
        end = (await list_offsets(cluster, [tp], Edge.END))[tp]
        if topic.id != self._topic_id or end < self._offset:
            self.latest, self._topic_id, self._offset = {}, topic.id, 0
        if end > self._offset:
            async with aclosing(log.read_between(cluster, tp, self._offset, end)) as batches:
                async for raw in batches:
                    await compute(self._take, raw)

    async def write(self, checkpoints: Mapping[bytes, Stamped]) -> None:
        batches = await compute(
            lambda: list(pack(self._records(checkpoints), Codec.NONE, log.BATCH_BYTES))
        )
        async with Producer(self._cluster) as producer:
            for batch in batches:
                await producer.send(self._tp, batch)
            await producer.flush()

    def _take(self, raw: RawBatch) -> None:
        for records in to_records(raw, ALL_COLUMNS):
            columns = records.key, records.value, last_header(records.headers, HEADER)
            times = np.minimum(records.timestamps / 1000, time.time()).tolist()
            for key, value, note, at in zip(*(c.to_pylist() for c in columns), times, strict=True):
                if key and value:
                    self.latest[key] = Stamped(value, note, at)
                else:
                    self.latest.pop(key, None)
        self._offset = raw.end

    def _records(self, checkpoints: Mapping[bytes, Stamped]) -> Records:
        count = len(checkpoints)
        values, notes, times = zip(*checkpoints.values(), strict=True)
        keys, values, notes = (pa.array(c, pa.binary()) for c in (list(checkpoints), values, notes))
        headers = add_headers(no_headers(count), {HEADER: notes})
        stamps = (np.array(times) * 1000).astype(np.int64)
        return Records(self._tp, 0, count, np.arange(count), stamps, keys, values, headers)
