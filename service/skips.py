"""Seeing to it that a record which is about to be skipped will not be lost."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from tailrace.agents.failures import Failure, Stage
from tailrace.agents.letter import Addressee, addressed, whole_batch
from tailrace.agents.outlet import outlet_to
from tailrace.agents.plan import Plan
from tailrace.core.checklist import Checklist
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.service.connectors import Conflict
from tailrace.service.probes import probe_side_topic
from tailrace.tables.holds import Hold
from tailrace.wire.cluster import Cluster
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.log import read_between
from tailrace.wire.rows import Unreadable


async def require_letter_rights(plan: Plan) -> None:
    """A sink's tasks write its letters. An approval that they cannot follow would fail them,
    even once the record's own fault is mended."""
    settings, checks = plan.settings, Checklist()
    if settings.dead_letter_topic:
        return
    await probe_side_topic(settings, plan.worker, "letters", settings.letter_topic, checks)
    for check in checks:
        if check.result == "failed":
            raise Conflict(
                f"Nothing was skipped, since the record could not be kept: {check.cause}. Set"
                f" {settings.letter_topic.key} to a topic that the connector may use, or:"
                f" {check.fix}"
            )


async def write_mirror_letter(plan: Plan, hold: Hold) -> None:
    """Copy a mirror's held record to its dead-letter topic, on the target. Its tasks write none."""
    settings, tp = plan.settings, TopicPartition(hold.topic, hold.partition)
    assert hold.offset is not None
    link = await asyncio.to_thread(plan.connector.link, settings, plan.worker)
    client_id = f"connector-dlq-producer-{settings.name}"
    try:
        with Cluster(link.source, client_id) as source:
            record, stage = await _read(source, tp, hold.offset)
        reason, now = hold.cause, int(time.time() * 1000)
        if record.timestamps[0] > now:  # The letters' topic would refuse it, as the copy did.
            reason += f" (its timestamp was {record.timestamps[0]})"
            record = replace(record, timestamps=np.array([now]))
        failure = Failure(record.offsets, [reason], stage, "")
        addressee = Addressee(settings.name, settings.group, context_headers=False)
        letter = await compute(addressed, record, failure, addressee, 0, True)
        clients = (link.home, client_id), (link.home, client_id)
        async with outlet_to(settings.letter_topic, *clients, has_letters=True) as outlet:
            await outlet.write(0, letter)
    except Fatal as error:
        raise Conflict(
            f"Nothing was skipped, since the record could not be kept: {error}."
            " `tailrace resolve` goes on without it"
        ) from None


async def _read(source: Cluster, tp: TopicPartition, offset: int) -> tuple[Records, Stage]:
    await source.refresh([tp.topic])
    async with aclosing(read_between(source, tp, offset, offset + 1)) as batches:
        async for raw in batches:
            try:
                pieces = await compute(list, to_records(raw, ALL_COLUMNS))
            except Unreadable as batch:
                return whole_batch(raw, batch), "KAFKA_CONSUME"
            for records in filter(len, pieces):
                return records, "KAFKA_PRODUCE"
    raise Fatal(f"{tp} no longer has offset {offset}")
