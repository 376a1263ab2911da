"""Whether copies end where their positions say."""

from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing, suppress

from tailrace.agents.link import Link
from tailrace.agents.mirror.settling import own_ids
from tailrace.core.budget import MAX_TRANSFER, Budget
from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.batches import RawBatch, scan_headers
from tailrace.wire.cluster import Cluster
from tailrace.wire.fetch import Fetcher


async def overwritten(home: Cluster, lasts: Mapping[TopicPartition, int]) -> set[TopicPartition]:
    """The partitions in which something else has taken the offset of the last copied record."""
    found = set()

    def look(raw: RawBatch) -> bool:
        if not _ends_a_committed_batch(raw):
            found.add(raw.origin)
        return True

    await _read_until(home, lasts, look)
    return found


async def written_on(
    link: Link, home: Cluster, spans: Mapping[TopicPartition, range]
) -> set[TopicPartition]:
    """The partitions in which the span's first committed record is the mirror's own."""
    writers = {}

    def look(raw: RawBatch) -> bool:
        if len(raw.headers):
            writers[raw.origin] = int(raw.headers["producer"][0])
        return raw.origin in writers or raw.end >= spans[raw.origin].stop

    await _read_until(home, {copy: span.start for copy, span in spans.items()}, look)
    own: Collection[int] = ()
    with suppress(Fatal):  # An older broker, or a service that does not tell.
        own = await own_ids(link, home, set(writers.values()) - {-1})
    return {copy for copy, producer in writers.items() if producer in own}


async def _read_until(
    home: Cluster, starts: Mapping[TopicPartition, int], is_enough: Callable[[RawBatch], bool]
) -> None:
    positions = {copy: Position(start) for copy, start in starts.items()}
    fetcher = Fetcher(home, positions, Budget(4 * MAX_TRANSFER), lambda *_: True)
    unread = set(starts)
    async with aclosing(fetcher.batches()) as batches:
        while unread:
            raw = await log.next_batch(batches, f"{next(iter(unread))} on the target")
            if raw.origin in unread and is_enough(raw):
                unread.remove(raw.origin)
                fetcher.drop(raw.origin)


def _ends_a_committed_batch(raw: RawBatch) -> bool:
    """Of `raw.start`. What retention or the cleaner has removed cannot be told, and passes."""
    every, _ = scan_headers(raw.data)
    around = every[(every["base"] <= raw.start) & (every["last"] >= raw.start)]
    return not around["records"].any() or raw.start in raw.headers["last"]
