"""Asking beforehand for the rights whose lack Faust would hide."""

from collections.abc import Iterable

from tailrace.core.errors import Fatal
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Code, failure

DESCRIBE = 1 << 8
NEEDED = {"Read": 1 << 3, "Write": 1 << 4}


async def require_read_and_write(cluster: Cluster, topics: Iterable[str]) -> None:
    request = {"topics": [{"name": name} for name in topics], "topic_rights": True}
    for topic in (await (await cluster.any_broker()).call(apis.METADATA, request)).topics:
        missing = [name for name, bit in NEEDED.items() if not topic.rights & bit]
        # Without Describe, which has just been used, the broker does not report rights.
        if missing and topic.rights & DESCRIBE:
            raise Fatal(f"the worker has no right to {' or '.join(missing)} topic {topic.name}")


async def require_membership(cluster: Cluster, group: str) -> None:
    """Any broker checks a heartbeat against the ACLs, and one from nobody changes nothing."""
    request = {"group": group, "generation": -1, "member": ""}
    code = (await (await cluster.any_broker()).call(apis.HEARTBEAT, request)).error
    if code == Code.GROUP_AUTHORIZATION_FAILED:
        raise failure(code, f"join group {group}")
