"""What topics' configs say about records that they may rightly lack."""

from collections.abc import Collection

from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import describe_configs


async def compaction(cluster: Cluster, topics: Collection[str]) -> dict[str, bool | None]:
    """Whether each is compacted, or None if the client may not know."""
    found, _ = await describe_configs(cluster, topics, writable=False) if topics else ({}, {})
    policies = {name: found.get(name, {}).get("cleanup.policy") for name in topics}
    return {name: None if at is None else "compact" in at.value for name, at in policies.items()}
