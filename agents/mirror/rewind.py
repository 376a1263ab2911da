"""Where a mirror must go on when its target has lost the end of its log."""

from contextlib import aclosing

from tailrace.agents.mirror.translator import Translator, walk
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.anchors import TARGET
from tailrace.targets.kafka.copied import Copy
from tailrace.targets.kafka.walks import Tally
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import TRANSACTIONAL
from tailrace.wire.cluster import Cluster

FIRST_WINDOW = 1000


async def resume_point(
    target: Cluster, group: str, copy: TopicPartition, end: int
) -> tuple[int, int] | None:
    """The source offset and the target offset after the last committed record of the mirror
    `group` that `copy` holds below `end`. None if it holds none.

    Others may have written over the lost offsets, so the map counts only as far as the log bears
    it out. Where the answer is not known, it is early: records are copied twice, and none is lost.
    """
    written = await Translator(target).copy_by(group, copy)
    # Records whose transaction has lost its marker are not committed.
    end = min(end, (await list_offsets(target, [copy], Edge.STABLE))[copy])
    if not written or (producer := await _producer(target, copy, written, end)) is None:
        return None
    found = written.before(await _last_written(target, copy, written, end, producer))
    if not isinstance(found, Tally):
        return found
    found.leaps = False
    await walk(target, copy, found)
    return min(found.source, found.limit), found.counted_to


async def _producer(target: Cluster, tp: TopicPartition, copy: Copy, end: int) -> int | None:
    """The mirror's producer id, from a batch of a leader that the loss cannot have preceded.
    Failing that, from the oldest anchor. It is -1 outside transactions."""
    anchors = copy.anchors
    oldest = max(0, anchors.following(TARGET, copy.earliest) - 1)
    index, step, producer = anchors.following(TARGET, end - 1), 1, None
    while index > oldest:
        index, step = max(oldest, index - step), step * 2
        at = max(copy.earliest, int(anchors.runs[index, TARGET]))
        async with aclosing(log.read_between(target, tp, at, min(end, at + 1))) as batches:
            async for raw in batches:
                for batch in raw.headers:
                    is_sure = batch["epoch"] <= copy.position.target_epoch
                    if batch["attributes"] & TRANSACTIONAL:
                        producer = int(batch["producer"])
                        if is_sure:
                            return producer
                    elif batch["producer"] < 0 and is_sure and producer is None:
                        producer = -1
    return producer


async def _last_written(
    target: Cluster, tp: TopicPartition, copy: Copy, end: int, producer: int
) -> int:
    """The offset after the producer's last committed batch below `end`, or 0."""
    window, last = FIRST_WINDOW, 0
    while end > copy.earliest and not last:
        start = max(copy.earliest, end - window)
        async with aclosing(log.read_between(target, tp, start, end)) as batches:
            async for raw in batches:
                own = raw.headers[raw.headers["producer"] == producer]
                if producer < 0:
                    own = own[own["epoch"] <= copy.position.target_epoch]
                if len(own):
                    last = min(end, int(own["last"][-1]) + 1)
        end, window = start, window * 4
    return last
