"""Ending the transactions that a mirror has left hanging, as they ended elsewhere.

The coordinator tells the outcome for the group and for Tailrace's own topics. The positions, which
are then stable, tell it for the copies.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from shlex import quote

from tailrace.agents.link import Link
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.errors import Fatal, Fenced
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.hanging import Open, find_hanging, ids_of, last_outcome
from tailrace.wire.transaction import Stuck, Transaction


async def start_epoch(link: Link, home: Cluster, transaction: Transaction) -> str | None:
    """`Transaction.start`, and then the markers of the id's last transaction once more.

    They are written unseen, since few may look into the brokers' offsets topic.
    """
    if (outcome := await last_outcome(home, transaction.id)) is None:
        return await transaction.start()
    await home.await_leaders(partitions := await _own_partitions(home))
    if not (refusal := await transaction.start()):
        await transaction.mark(partitions, [link.group], commit=outcome)
    return refusal


async def settle_others(link: Link, home: Cluster, *, everyone: bool) -> None:
    """The same for ids that no task may start again: those that hang in our topics, or all."""
    names: Collection[str] = ()
    if everyone:
        with suppress(Fatal):
            names = (await own_ids(link, home, None)).values()
    else:
        names = await own_hanging(link, home, await _own_partitions(home))
    for name in names:
        if await last_outcome(home, name) is not None:
            with suppress(Stuck):
                await _end(link, home, name, {})


async def own_ids(link: Link, home: Cluster, producers: Collection[int] | None) -> dict[int, str]:
    is_own = _own_names(link, home).fullmatch
    return {pid: name for pid, name in (await ids_of(home, producers)).items() if is_own(name)}


async def own_hanging(
    link: Link, home: Cluster, partitions: Collection[TopicPartition]
) -> dict[str, list[Open]]:
    try:
        return await find_hanging(home, partitions, _own_names(link, home).fullmatch)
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
                await _end(link, home, name, commits)
            except Stuck:
                continue
            raise Fenced(f"starting again, having ended a hanging transaction of {name}")
    return blocked


async def _wrote(home: Cluster, hanging: Open, offset: int) -> bool:
    """If another wrote the last copied record, the position says nothing of this transaction."""
    reading = log.read_between(home, hanging.partition, offset, offset + 1, committed=False)
    async with aclosing(reading) as batches:
        return any([hanging.producer in raw.headers["producer"] async for raw in batches])


async def _end(
    link: Link, home: Cluster, name: str, commits: Mapping[TopicPartition, bool]
) -> None:
    """It fences the id's holder."""
    async with Transaction(home, name, link.transaction_timeout_ms) as transaction:
        if refusal := await start_epoch(link, home, transaction):
            raise Fatal(refusal)
        for commit in (True, False):
            await transaction.mark((tp for tp in commits if commits[tp] == commit), commit=commit)


def _own_names(link: Link, home: Cluster) -> re.Pattern[str]:
    prefix = re.escape(home.prefix.full(link.transactional_prefix or ""))
    return re.compile(rf"{prefix}\d+(-spare\d+)?")


async def _own_partitions(home: Cluster) -> list[TopicPartition]:
    names = [POSITIONS_TOPIC, offset_map.TOPIC]
    found = await home.refresh(names)
    return [TopicPartition(name, 0) for name in names if name in found]
