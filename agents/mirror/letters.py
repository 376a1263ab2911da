"""The dead letters of records that `tailrace skip` has let a mirror pass.

They go to the target, in the transaction that moves the position past them. So a record is copied
or is a letter, and never both.
"""

import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace

import numpy as np

from tailrace.agents.failures import Failure, Stage
from tailrace.agents.letter import Addressee, addressed, whole_batch
from tailrace.agents.outlet import KafkaOutlet, outlet_to
from tailrace.agents.post import Post
from tailrace.config.clients import Client
from tailrace.config.connector import ConnectorSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Transient
from tailrace.core.holds import Held, letter_token
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.log import read_between
from tailrace.wire.packing import pack
from tailrace.wire.produce import Producer
from tailrace.wire.rows import Unreadable


def open_letters(
    settings: ConnectorSettings, target: Client
) -> AbstractAsyncContextManager[KafkaOutlet]:
    """Creates their topic unless it exists. A mirror uses only its first partition."""
    client = target, f"connector-dlq-producer-{settings.name}"
    return outlet_to(settings.letter_topic, client, client, has_letters=True)


async def send_each(writer: Producer, tp: TopicPartition, letters: Records) -> None:
    for batch in await compute(lambda: list(pack(letters, Codec.LZ4, 0))):
        await writer.send(tp, batch)


class MirrorLetters:
    """For one shift."""

    def __init__(self, post: Post) -> None:
        self._post = post
        self._causes: dict[tuple[TopicPartition, int], str] = {}

    def take(self, held: Held) -> bool:
        """Whether a record is approved as a letter, which it then becomes. Any thread may ask."""
        if held.offset is None or not held.way_out:
            return False
        token = letter_token(held.partition.partition, held.offset, held.way_out.token)
        if is_approved := token in self._post.link.approvals:
            self._causes[held.partition, held.offset] = held.cause
        return is_approved

    async def send(self, writer: Producer, positions: Mapping[TopicPartition, Position]) -> None:
        """Call it before these positions are saved."""
        post, settings = self._post, self._post.plan.settings
        for tp, offset in sorted(self._causes.copy()):
            if tp in positions and offset < positions[tp].offset:
                async with open_letters(settings, post.link.home):
                    home = TopicPartition(settings.letter_topic.name, 0)
                    await post.home.await_leaders([home])
                cause = self._causes.pop((tp, offset))
                letter = await self._letter(tp, offset, cause, positions[tp].breaks)
                await send_each(writer, home, letter)

    async def _letter(self, tp: TopicPartition, offset: int, reason: str, breaks: int) -> Records:
        record, stage = await _read_again(self._post.source, tp, offset)
        # The letters' topic would refuse a time in the future, as the copy did.
        if record.timestamps[0] > (now := int(time.time() * 1000)):
            reason += f" (its timestamp was {record.timestamps[0]})"
            record = replace(record, timestamps=np.array([now]))
        settings = self._post.plan.settings
        addressee = Addressee(settings.name, settings.group, context_headers=False)
        failure = Failure(record.offsets, [reason], stage, "")
        return await compute(addressed, record, failure, addressee, self._post.index, True, breaks)


async def _read_again(source: Cluster, tp: TopicPartition, offset: int) -> tuple[Records, Stage]:
    async with aclosing(read_between(source, tp, offset, offset + 1)) as batches:
        async for raw in batches:
            try:
                pieces = await compute(list, to_records(raw, ALL_COLUMNS))
            except Unreadable as batch:
                return whole_batch(raw, batch), "KAFKA_CONSUME"
            for records in filter(len, pieces):
                return records, "KAFKA_PRODUCE"
    raise Transient(f"{tp} no longer has offset {offset}, which was to become a dead letter")
