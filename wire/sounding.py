"""Measuring many logs at one broker in few requests: their edges, their sizes, and what comes next.

Nothing here waits for a leader or asks twice. What a partition's answer lacks is left out, or
given as a reason.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.admin import Edge
from tailrace.wire.batches import DELETE_HORIZON, LOG_APPEND_TIME, RawBatch, read_batches
from tailrace.wire.cluster import Cluster, by_partition, by_topic
from tailrace.wire.codes import Code, check, failure
from tailrace.wire.connection import Connection
from tailrace.wire.schema import Api, Array, boolean, int16, int32, int64, message, rows, text
from tailrace.wire.schema import topic as topic_name

#: A broker sends no part of a batch that does not fit, not even its header, so sizes are tried.
FIRST_PEEK, PEEK_GROWTH, MAX_PEEK = 4 << 10, 4, 2 << 20
_NEEDS: dict[int, str] = {Code.TOPIC_AUTHORIZATION_FAILED: "needs DescribeConfigs on the topic"}

DESCRIBE_LOG_DIRS = Api(
    "DescribeLogDirs",
    key=35,
    versions=range(1, 4),
    flexible=2,
    request=message(topics=rows(name=topic_name, partitions=Array(int32))),
    response=message(
        throttle_ms=int32,
        error=int16(0).since(3),
        folders=rows(
            error=int16,
            path=text,
            topics=rows(
                name=topic_name,
                partitions=rows(index=int32, size=int64, behind=int64, is_future=boolean),
            ),
        ),
    ),
)


class Peek(NamedTuple):
    """The first committed records from some offset on, going by their batch headers."""

    records: int
    #: The offset after what was read.
    end: int
    #: Of the first batch, in ms, or -1 if its records have no timestamps.
    first_time: int = -1
    max_time: int = -1
    bytes_per_offset: float = 0.0


@dataclass
class Allowance:
    """The bytes that may still be fetched, from all brokers together."""

    left: int


async def ask(broker: Connection, api: Api, request: Mapping[str, Any]) -> Any:
    return await compute(broker.decode, api, await broker.send(api, request))


async def edges(
    broker: Connection, partitions: Iterable[TopicPartition], edge: Edge
) -> dict[TopicPartition, int | TailraceError]:
    timestamp, isolation = edge.value
    topics = by_topic((tp, {"index": tp.partition, "timestamp": timestamp}) for tp in partitions)
    response = await ask(broker, apis.LIST_OFFSETS, {"isolation": isolation, "topics": topics})
    return {
        tp: failure(entry.error, "list its offsets") if entry.error else entry.offset
        for tp, entry in by_partition(response.topics)
    }


async def log_sizes(
    broker: Connection, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, int]:
    """Empty without the right to describe the cluster."""
    request = {"topics": by_topic((tp, tp.partition) for tp in partitions)}
    return {
        tp: entry.size
        for folder in (await ask(broker, DESCRIBE_LOG_DIRS, request)).folders
        for tp, entry in by_partition(folder.topics)
        if not entry.is_future
    }


async def some_configs(
    cluster: Cluster, topics: Collection[str], keys: Collection[str]
) -> dict[str, Mapping[str, str] | TailraceError]:
    request = {"topics": [{"name": name, "keys": list(keys)} for name in topics]}
    response = await ask(await cluster.any_broker(), apis.DESCRIBE_CONFIGS, request)
    return {
        topic.name: failure(topic.error, "read its topic's configs", _NEEDS.get(topic.error))
        if topic.error
        else {entry.name: entry.value for entry in topic.configs}
        for topic in response.topics
    }


class Peeker:
    """Reads past markers and aborted records to each partition's next committed batch."""

    def __init__(self, cluster: Cluster, broker: Connection, allowance: Allowance) -> None:
        #: Filled as answers come, so that a deadline loses only the rest.
        self.found: dict[TopicPartition, Peek | TailraceError] = {}
        self._cluster = cluster
        self._broker = broker
        self._allowance = allowance

    async def peek(self, ranges: Mapping[TopicPartition, range]) -> None:
        """In the given order, but small batches first, until the allowance is spent."""
        waiting = deque((tp, offsets, FIRST_PEEK) for tp, offsets in ranges.items())
        while waiting and self._allowance.left > 0:
            asked, room = {}, MAX_PEEK
            while waiting and waiting[0][2] <= room:
                tp, offsets, size = waiting.popleft()
                asked[tp], room = (offsets, size), room - size
            answers = await self._fetch(asked)
            self._allowance.left -= sum(len(each.records or b"") for each in answers.values())
            for tp, outcome in (await compute(_read, asked, answers)).items():
                if isinstance(outcome, range):
                    waiting.append((tp, outcome, min(MAX_PEEK, asked[tp][1] * PEEK_GROWTH)))
                else:
                    self.found[tp] = outcome

    async def _fetch(
        self, asked: Mapping[TopicPartition, tuple[range, int]]
    ) -> dict[TopicPartition, Any]:
        any_epoch = {"current_epoch": -1, "last_epoch": -1}
        topics = by_topic(
            (tp, {"index": tp.partition, "offset": offsets.start, "max_bytes": size, **any_epoch})
            for tp, (offsets, size) in asked.items()
        )
        for topic in topics:
            topic["id"] = bytes.fromhex(self._cluster.topics[topic["name"]].id)
        request = {"max_wait_ms": 0, "max_bytes": MAX_PEEK, "topics": topics}
        response = await ask(self._broker, apis.FETCH, request)
        check(response.error, f"fetch from {self._broker.address}")
        names = {topic["id"]: topic["name"] for topic in topics}
        return {
            TopicPartition(topic.name or names[topic.id], answer.index): answer
            for topic in response.topics
            for answer in topic.partitions
        }


def _read(
    asked: Mapping[TopicPartition, tuple[range, int]], answers: Mapping[TopicPartition, Any]
) -> dict[TopicPartition, Peek | TailraceError | range]:
    """For each partition, a result or the offsets that are left to look through."""
    outcomes: dict[TopicPartition, Peek | TailraceError | range] = {}
    for tp, (offsets, size) in asked.items():
        # A broker that throttles a fetch answers for no partition.
        answer = answers.get(tp)
        try:
            check(answer.error if answer else 0, "fetch its records")
            if answer and answer.records:
                aborted = [(entry.producer, entry.first) for entry in answer.aborted or ()]
                raw = read_batches(tp, offsets.start, answer.records, aborted).until(offsets.stop)
                is_settled = len(raw.headers) or raw.end == offsets.stop
                outcomes[tp] = _summary(raw) if is_settled else range(raw.end, offsets.stop)
            elif size < MAX_PEEK:
                outcomes[tp] = offsets
            elif answer:
                # Asked for alone, any batch is sent. So a cleaner has removed all that was here.
                outcomes[tp] = Peek(0, offsets.stop)
        except TailraceError as error:
            outcomes[tp] = error
    return outcomes


def _summary(raw: RawBatch) -> Peek:
    headers = raw.headers
    if not len(headers):
        return Peek(0, raw.end)
    first = headers[0]
    # With either flag, the base timestamp is no record's.
    has_first_time = not first["attributes"] & (LOG_APPEND_TIME | DELETE_HORIZON)
    return Peek(
        int(np.minimum(headers["records"], headers["last"] + 1 - raw.start).sum()),
        raw.end,
        int(first["base_time" if has_first_time else "max_time"]),
        int(first["max_time"]),
        int(headers["size"].sum()) / int((headers["last"] + 1 - headers["base"]).sum()),
    )
