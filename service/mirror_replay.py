"""Replaying a mirror's dead letters, which its tasks cannot read beside their source.

One transaction appends the records to their copies, as any other producer might, and notes in the
letters' topic how far it got. Starting it fences an earlier one, so no letter is replayed twice.
"""

import asyncio
from contextlib import aclosing

import numpy as np
import orjson

from tailrace.agents import stored
from tailrace.agents.letter import Identity, letters_in, unaddressed
from tailrace.agents.mirror.letters import send_each
from tailrace.agents.plan import Plan
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.packing import pack
from tailrace.wire.produce import Producer
from tailrace.wire.refusals import Refusal
from tailrace.wire.transaction import Transaction

TIMEOUT_MS = 60_000
BY_HAND = "so its letters cannot be replayed: produce the records again"


def _mark_key(group: str) -> bytes:
    return orjson.dumps([group, "replayed"])


async def replayed_until(target: Cluster, topic: str, group: str) -> int:
    until = 0
    async for pairs in log.read_all(target, topic):
        for key, value in pairs:
            if key == _mark_key(group):
                until = stored.decode(f"a record of {topic}", value)["until"]
    return until


async def replay_mirror(plan: Plan) -> int | None:
    """The offset up to which letters were replayed, or None if none was waiting."""
    settings: MirrorSettings = plan.settings
    if settings.transforms:
        raise InvalidConfig({"transforms": f"this mirror changes records, {BY_HAND}"})
    if settings.keeps_names:
        problem = f"a mirror in the other direction would copy this one's replays back, {BY_HAND}"
        raise InvalidConfig({"replication.policy.class": problem})
    link = await asyncio.to_thread(plan.connector.link, settings, plan.worker)
    with Cluster(link.home, f"connector-dlq-producer-{settings.name}") as target:
        transaction = Transaction(target, f"{link.transactional_prefix}replay", TIMEOUT_MS)
        async with transaction, Producer(target, transaction) as writer:
            if refusal := await transaction.start():
                raise Fatal(f"a replay needs transactions, but {refusal}")
            if until := await _Replay(settings, target, writer).send_all():
                await writer.flush()
                await transaction.commit()
            return until


class _Replay:
    def __init__(self, settings: MirrorSettings, target: Cluster, writer: Producer) -> None:
        self._settings = settings
        self._target = target
        self._writer = writer
        self._letters = TopicPartition(settings.letter_topic.name, 0)
        self._seen: set[Identity] = set()

    async def send_all(self) -> int | None:
        target, tp, group = self._target, self._letters, self._settings.group
        if tp.topic not in await target.refresh([tp.topic]):
            return None
        end = (await list_offsets(target, [tp], Edge.STABLE))[tp]
        start = await replayed_until(target, tp.topic, group)
        async with aclosing(log.read_between(target, tp, start, end)) as batches:
            async for raw in batches:
                for records in await compute(list, to_records(raw, ALL_COLUMNS)):
                    await self._send(records)
        if not self._seen:
            return None
        await log.append(
            self._writer.send, tp.topic, [(_mark_key(group), stored.encode(until=end))]
        )
        return end

    async def _send(self, records: Records) -> None:
        """A record that its copy still refuses becomes a new letter."""
        settings = self._settings
        for row, letter in letters_in(records, settings):
            if not letter.can_be_replayed or letter.identity in self._seen:
                continue
            self._seen.add(letter.identity)
            whole = records.take(np.array([row]))
            copy = TopicPartition(settings.target_topic(letter.topic), letter.partition)
            if not await self._is_taken(copy, unaddressed(whole, settings.name)):
                await send_each(self._writer, self._letters, whole)

    async def _is_taken(self, copy: TopicPartition, record: Records) -> bool:
        refusals: list[Refusal] = []

        def go_on(refusal: Refusal) -> bool:
            refusals.append(refusal)
            return True

        await self._target.await_leaders([copy])
        (batch,) = await compute(list, pack(record, Codec.LZ4, 0))
        await self._writer.send(copy, batch, go_on)
        await self._writer.flush()
        return not refusals
