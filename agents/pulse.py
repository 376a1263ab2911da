"""What this worker tells the others of its rates and lag."""

from tailrace.tables.cluster import Cluster


async def keep_pulse(cluster: Cluster) -> None:
    """Runs from when the worker has joined and read the tables."""
