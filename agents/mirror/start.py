"""Where a mirror starts a partition for which it has no position."""

from collections.abc import Collection

from tailrace.agents.mirror import loops
from tailrace.config.worker import WorkerSettings
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster


async def first_positions(
    settings: MirrorSettings,
    worker: WorkerSettings,
    source: Cluster,
    home: Cluster,
    partitions: Collection[TopicPartition],
) -> dict[TopicPartition, Position | Held]:
    if settings.offset_reset == "latest" or settings.filled_target == "append":
        return {}
    copies = {tp._replace(topic=settings.target_topic(tp.topic)): tp for tp in partitions}
    starts = await list_offsets(home, copies, Edge.EARLIEST)
    ends = await list_offsets(home, copies, Edge.END)
    filled = {tp: copy for copy, tp in copies.items() if ends[copy] > starts[copy]}
    shared = await loops.two_way(settings, source, home, filled)
    return {
        tp: Held(
            tp,
            f"{copy} holds records that this connector did not write. If another mirror did,"
            " copying from the start would double them",
            "set tailrace.filled.target=append to copy all the same",
        )
        for tp, copy in filled.items()
        if tp not in shared
    }
