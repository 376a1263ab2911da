"""Keeping records from going round between clusters that mirror each other under one name."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext

from tailrace.agents.link import Opening, Screen
from tailrace.agents.mirror.origins import declared_producers
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.cluster import Cluster

__all__ = ["declared_producers", "open_screen", "two_way"]


def open_screen(
    settings: MirrorSettings, opening: Opening
) -> AbstractAsyncContextManager[Screen | None]:
    return nullcontext()


async def two_way(
    settings: MirrorSettings, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
) -> set[TopicPartition]:
    """The source partitions whose copy has writers of its own, as it is mirrored back."""
    return set()
