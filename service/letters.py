"""A connector's dead letters, as its API lists them. Their contents stay in Kafka."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress

from tailrace.agents.letter import Identity, Letter, letters_in
from tailrace.agents.outlet import KafkaOutlet, side_clients
from tailrace.agents.plan import Plan
from tailrace.config.clients import connector_client
from tailrace.config.connector import ConnectorSettings, SinkSettings
from tailrace.config.pipeline import DEAD_LETTER_TOPIC, ReplayGoal
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import InvalidConfig
from tailrace.core.holds import lettered_places
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.service.mirror_replay import replayed_until
from tailrace.service.status import Json
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Denied
from tailrace.wire.log import read_between
from tailrace.wire.offsets import GroupOffsets

MAX_PAGE = 1000
#: A page ends after this long, since a shared topic may hold few letters of one connector.
PAGE_SECONDS = 5.0

#: An offset for some partitions of the dead-letter topic.
Cursor = Mapping[int, int]


def parse_cursor(text: str) -> Cursor:
    pairs = [pair.partition(":")[::2] for pair in text.split(",") if pair]
    if not all(number.isdecimal() and len(number) < 19 for pair in pairs for number in pair):
        raise InvalidConfig({"from": "must be partition:offset pairs, as in a reply's next"})
    return {int(partition): int(offset) for partition, offset in pairs}


@asynccontextmanager
async def letter_box(plan: Plan) -> AsyncIterator["LetterBox"]:
    settings, worker = plan.settings, plan.worker
    problem = f"is not set for connector {settings.name}, and it has skipped no record"
    if not plan.connector.has_job:
        raise InvalidConfig({DEAD_LETTER_TOPIC: problem})
    if plan.pipeline:
        writer, _ = await asyncio.to_thread(side_clients, "letters", settings, worker)
        reader = await asyncio.to_thread(connector_client, "consumer", settings, worker)
    else:
        writer = reader = (await asyncio.to_thread(plan.connector.link, settings, worker)).home
    topic = settings.letter_topic.name
    is_named = plan.pipeline and settings.dead_letter_topic
    is_expected = is_named or lettered_places(settings.resolved)
    client_id = f"connector-dlq-consumer-{settings.name}"
    with Cluster(writer, client_id) as cluster, Cluster(reader, client_id) as source:
        # A connector that has never skipped a record needs no right to the default topic.
        with nullcontext() if is_expected else suppress(Denied):
            await together(cluster.refresh([topic]), source.refresh([]))
        if not (is_expected or topic in cluster.topics):
            raise InvalidConfig({DEAD_LETTER_TOPIC: problem})
        yield LetterBox(settings, topic, cluster, source)


class LetterBox:
    def __init__(self, settings: ConnectorSettings, topic: str, cluster: Cluster, source: Cluster):
        self._settings = settings
        self._topic = topic
        self._cluster = cluster
        self._source = source
        self._outlet = KafkaOutlet(cluster, topic) if topic in cluster.topics else None

    async def goal(self) -> ReplayGoal | None:
        """What a replay of all letters so far must reach, or None if their topic holds no more.

        It raises what the tasks would meet: a goal that they cannot read would fail them for good.
        """
        assert isinstance(self._settings, SinkSettings)
        if problems := self._settings.replay_problems():
            raise InvalidConfig(problems)
        if self._cluster.id != self._source.id:
            problem = "is on another cluster than the connector reads, and so cannot be replayed"
            raise InvalidConfig({DEAD_LETTER_TOPIC: problem})
        ends, replayed = await self._ends(), await self._replayed()
        for partition, end in ends.items():
            if replayed.get(partition, 0) < end and await self._holds(partition, end - 1):
                topic_id = self._cluster.topics[self._topic].id
                return ReplayGoal(self._topic, topic_id, tuple(ends.values()))
        return None

    async def page(self, cursor: Cursor | None, limit: int) -> Json:
        """Letters in the order of their topic. With no cursor, those that no replay has passed."""
        ends, replayed = await self._ends(), await self._replayed()
        start = replayed if cursor is None else cursor
        at = {partition: start.get(partition, 0) for partition in ends}
        letters: list[Json] = []
        deadline = time.monotonic() + PAGE_SECONDS
        for partition, end in ends.items():
            assert self._outlet
            stops = None
            async with aclosing(self._outlet.read(partition, at[partition], end)) as batches:
                async for records in batches:
                    opened = await compute(lambda r: [*letters_in(r, self._settings)], records)
                    if stops is None and not all(letter.skipped for _, letter in opened):
                        stops = await self._last_letters(partition, records.start, end)
                    listed = [
                        (row, letter)
                        for row, letter in opened
                        if letter.skipped
                        or (stops or {}).get(letter.identity, 0) <= records.offsets[row]
                    ]
                    found = _described(records, listed[: limit - len(letters)], replayed)
                    letters += found
                    is_full = len(letters) == limit
                    at[partition] = found[-1]["letter"]["offset"] + 1 if is_full else records.end
                    if is_full or time.monotonic() > deadline:
                        return self._reply(letters, at, ends)
            at[partition] = end
        return self._reply(letters, at, ends)

    async def everything(self) -> AsyncGenerator[tuple[Records, int], None]:
        """The topic's headers, each batch with the offset that replays have reached there."""
        replayed = await self._replayed()
        for partition, end in (await self._ends()).items():
            assert self._outlet
            async with aclosing(self._outlet.read(partition, 0, end)) as batches:
                async for records in batches:
                    yield records, replayed.get(partition, 0)

    async def skipped_offsets(self) -> dict[TopicPartition, set[int]]:
        """Of the records that have become letters, replayed or not."""
        found: dict[TopicPartition, set[int]] = defaultdict(set)

        def note(records: Records) -> None:
            for _, letter in letters_in(records, self._settings):
                if letter.skipped:
                    found[TopicPartition(letter.topic, letter.partition)].add(letter.offset)

        async with aclosing(self.everything()) as batches:
            async for records, _ in batches:
                await compute(note, records)
        return found

    async def has_lost_any(self) -> bool:
        partitions = [TopicPartition(self._topic, index) for index in await self._ends()]
        return any((await list_offsets(self._cluster, partitions, Edge.EARLIEST)).values())

    async def _last_letters(self, partition: int, start: int, end: int) -> dict[Identity, int]:
        """Where the last letter is of each record that has stopped a task.

        Every task that meets such a record writes one, and a skip writes one more.
        """
        assert self._outlet
        last: dict[Identity, int] = {}

        def note(records: Records) -> None:
            for row, letter in letters_in(records, self._settings):
                if not letter.skipped or letter.identity in last:
                    last[letter.identity] = int(records.offsets[row])

        deadline = time.monotonic() + PAGE_SECONDS
        async with aclosing(self._outlet.read(partition, start, end)) as batches:
            async for records in batches:
                await compute(note, records)
                if time.monotonic() > deadline:
                    break
        return last

    def _reply(self, letters: list[Json], at: Cursor, ends: Cursor) -> Json:
        has_more = any(at[partition] < end for partition, end in ends.items())
        cursor = ",".join(f"{partition}:{offset}" for partition, offset in at.items())
        return {"topic": self._topic, "letters": letters, "next": cursor if has_more else None}

    async def _ends(self) -> dict[int, int]:
        if not (outlet := self._outlet):
            return {}
        return {partition: await outlet.end(partition) for partition in range(outlet.partitions)}

    async def _holds(self, partition: int, offset: int) -> bool:
        """Read with both clients, as a task that replays does."""
        tp = TopicPartition(self._topic, partition)
        for cluster in (self._source, self._cluster):
            async with aclosing(read_between(cluster, tp, offset, offset + 1)) as batches:
                if await anext(batches, None) is None:
                    return False
        return True

    async def _replayed(self) -> Cursor:
        if not self._outlet or self._cluster.id != self._source.id:
            return {}
        if not isinstance(self._settings, SinkSettings):
            return {0: await replayed_until(self._cluster, self._topic, self._settings.group)}
        partitions = [TopicPartition(self._topic, n) for n in range(self._outlet.partitions)]
        committed = await GroupOffsets(self._source, self._settings.group).read(partitions)
        return {tp.partition: at.offset for tp, at in committed.items()}


def _described(
    records: Records, letters: Sequence[tuple[int, Letter]], replayed: Cursor
) -> list[Json]:
    partition = records.origin.partition
    return [
        {
            "letter": {"partition": partition, "offset": int(records.offsets[row])},
            "topic": letter.topic,
            "partition": letter.partition,
            "offset": letter.offset,
            "timestamp": int(records.timestamps[row]),
            "stage": letter.stage,
            "class": letter.class_name,
            "reason": letter.reason,
            "state": _state(letter, bool(records.offsets[row] < replayed.get(partition, 0))),
        }
        for row, letter in letters
    ]


def _state(letter: Letter, is_passed: bool) -> str:
    if not letter.can_be_replayed:
        return "UNREADABLE" if letter.skipped else "STOPPED_TASK"
    return "REPLAYED" if is_passed else "WAITING"
