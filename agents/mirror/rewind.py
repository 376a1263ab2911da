"""Where a mirror must go on when its target has lost the end of its log."""

from tailrace.core.positions import TopicPartition
from tailrace.wire.cluster import Cluster


async def resume_point(
    target: Cluster, group: str, copy: TopicPartition, end: int
) -> tuple[int, int] | None:
    """The source offset and the target offset after the last committed record of the mirror
    `group` that `copy` holds below `end`. None if it holds none."""
    raise NotImplementedError
