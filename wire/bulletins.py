"""A one-partition topic of single small values, which every worker writes and reads all the time.

`log.py` would load the compiled loops, which a worker without tasks otherwise does without.
"""

import time

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster, by_partition, by_topic
from tailrace.wire.codes import check
from tailrace.wire.connection import Connection

WAIT_MS = 5000
FETCH_BYTES = 128 << 10


class Bulletins:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._tp = TopicPartition(topic, 0)

    async def since(self, seconds_ago: float, most: int) -> range:
        """The offsets of the latest values."""
        cluster, tp = self._cluster, self._tp
        moment = round((time.time() - seconds_ago) * 1000)
        start = (await list_offsets(cluster, [tp], moment))[tp]
        end = (await list_offsets(cluster, [tp], Edge.END))[tp]
        return range(end if start < 0 else max(start, end - most), end)

    async def post(self, key: bytes, value: bytes) -> None:
        batch = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, batch_size=2**31 - 1)
        batch.append(0, round(time.time() * 1000), key, value, [])
        topics = by_topic([(self._tp, {"index": 0, "records": [bytes(batch.build())]})])
        request = {"transactional_id": None, "acks": 1, "timeout_ms": WAIT_MS, "topics": topics}
        response = await (await self._leader("post")).call(apis.PRODUCE, request)
        for _, answer in by_partition(response.topics):
            check(answer.error, f"write to {self._tp.topic}")

    async def read(self, offset: int) -> list[tuple[int, bytes]]:
        """The next values from an offset on, with their offsets. It waits a while for some."""
        broker, doing = await self._leader("read"), f"read {self._tp.topic}"
        any_epoch = {"current_epoch": -1, "last_epoch": -1}
        topic = {
            "name": self._tp.topic,
            "id": bytes.fromhex(self._cluster.topics[self._tp.topic].id),
            "partitions": [{"index": 0, "offset": offset, "max_bytes": FETCH_BYTES, **any_epoch}],
        }
        request = {"max_wait_ms": WAIT_MS, "max_bytes": FETCH_BYTES, "topics": [topic]}
        timeout = WAIT_MS / 1000 + self._cluster.client.request_timeout
        response = await broker.call(apis.FETCH, request, timeout)
        check(response.error, doing)
        values = []
        for answer in (answer for each in response.topics for answer in each.partitions):
            check(answer.error, doing)
            for batch in iter(MemoryRecords(bytes(answer.records or b"")).next_batch, None):
                values += [(each.offset, each.value or b"") for each in batch]
        return [pair for pair in values if pair[0] >= offset]

    async def _leader(self, lane: str) -> Connection:
        if not self._cluster.leader(self._tp):
            await self._cluster.await_leaders([self._tp])
        return await self._cluster.connect(self._cluster.leader(self._tp) or "", lane)
