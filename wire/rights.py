"""Asking beforehand for the rights whose lack Faust would hide, and wording their remedy."""

from collections.abc import Iterable
from shlex import quote

from tailrace.core.errors import Fatal
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Code, failure

DESCRIBE = 1 << 8
NEEDED = {"Read": 1 << 3, "Write": 1 << 4}


def grant(cluster: Cluster, operation: str, kind: str, name: str) -> str:
    """The command that gives this client a right to a topic, group or transactional-id."""
    resource = "--cluster" if kind == "cluster" else f"--{kind} {quote(cluster.prefix.full(name))}"
    return (
        f"kafka-acls.sh --bootstrap-server {quote(cluster.address)} --add"
        f" --allow-principal {quote(f'User:{cluster.user}')} --operation {operation} {resource}"
    )


def lacking(rights: int) -> list[str]:
    """Which of Read and Write a topic's rights do not hold."""
    # Without Describe, which has just been used, the broker does not report rights.
    return [name for name, bit in NEEDED.items() if rights & DESCRIBE and not rights & bit]


async def require_read_and_write(cluster: Cluster, topics: Iterable[str]) -> None:
    request = {"topics": [{"name": name} for name in topics], "topic_rights": True}
    for topic in (await (await cluster.any_broker()).call(apis.METADATA, request)).topics:
        if missing := lacking(topic.rights):
            raise Fatal(f"the worker has no right to {' or '.join(missing)} topic {topic.name}")


async def require_membership(cluster: Cluster, group: str) -> None:
    """Any broker checks a heartbeat against the ACLs, and one from nobody changes nothing."""
    request = {"group": group, "generation": -1, "member": ""}
    code = (await (await cluster.any_broker()).call(apis.HEARTBEAT, request)).error
    if code == Code.GROUP_AUTHORIZATION_FAILED:
        raise failure(code, f"join group {group}")
