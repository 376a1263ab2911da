"""Ending the transactions that a mirror has left hanging, as its positions say they ended."""

import re
from collections.abc import Collection, Mapping
from contextlib import aclosing
from shlex import quote

from tailrace.agents.link import Link
from tailrace.core.errors import Fatal, Fenced
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.hanging import Open, end_hanging, find_hanging
from tailrace.wire.transaction import Stuck


async def own_hanging(
    link: Link, home: Cluster, partitions: Collection[TopicPartition]
) -> dict[str, list[Open]]:
    prefix = re.escape(home.prefix.full(link.transactional_prefix or ""))
    try:
        return await find_hanging(
            home, partitions, re.compile(rf"{prefix}\d+(-spare\d+)?").fullmatch
        )
    except Fatal:  # An older broker, or a service that does not tell.
        return {}


def abort_command(home: Cluster, tp: TopicPartition, first: int) -> str:
    return (
        f"kafka-transactions.sh --bootstrap-server {quote(home.address)} abort --topic"
        f" {home.prefix.full(tp.topic)} --partition {tp.partition} --start-offset {first}"
    )


async def settle(
    link: Link,
    home: Cluster,
    copies: Collection[TopicPartition],
    written: Mapping[TopicPartition, Position],
) -> set[TopicPartition]:
    """Returns the copies where one still hangs, and to which nothing may be written."""
    blocked: set[TopicPartition] = set()
    for name, opened in (await own_hanging(link, home, copies)).items():
        commits = {}
        for each in opened:
            position = written.get(each.partition)
            if not position or each.first >= position.target_offset:
                commits[each.partition] = False
            elif await _wrote(home, each, position.target_offset - 1):
                commits[each.partition] = True
        blocked.update(each.partition for each in opened)
        if commits:
            try:
                await end_hanging(home, name, link.transaction_timeout_ms, commits)
            except Stuck:
                continue
            raise Fenced(f"starting again, having ended a hanging transaction of {name}")
    return blocked


async def _wrote(home: Cluster, hanging: Open, offset: int) -> bool:
    """If another wrote the last copied record, the position says nothing of this transaction."""
    reading = log.read_between(home, hanging.partition, offset, offset + 1, committed=False)
    async with aclosing(reading) as batches:
        return any([hanging.producer in raw.headers["producer"] async for raw in batches])
