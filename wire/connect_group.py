"""Who is in a group, and what a group of Kafka Connect workers runs."""

import struct
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from tailrace.core.errors import Transient
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator, attempts
from tailrace.wire.codes import COORDINATOR_BUSY, Code, check
from tailrace.wire.schema import Api, Array, blob, int16, int32, message, own_id, rows, text

DESCRIBE_GROUPS = Api(
    "DescribeGroups",
    key=15,
    versions=range(1, 3),
    request=message(groups=Array(own_id)),
    response=message(
        throttle_ms=int32,
        groups=rows(
            error=int16,
            name=text,
            state=text,
            protocol_type=text,
            protocol=text,
            members=rows(id=text, client=text, host=text, metadata=blob, assignment=blob),
        ),
    ),
)


class GroupMember(NamedTuple):
    id: str
    is_connect: bool
    #: What it had when it joined and what it was given then. None during a rebalance.
    work: bytes | None

    def may_run(self, connectors: Collection[str]) -> bool:
        """Whether it may have a task of one of them."""
        return self.work is None or any(_has_task(self.work, name.encode()) for name in connectors)


async def connect_groups(cluster: Cluster) -> set[str]:
    """Those that the client may describe, at the brokers that answer."""
    names: set[str] = set()
    for address in list(cluster.brokers.values()):
        with suppress(Transient):
            listed = await (await cluster.connect(address)).call(apis.LIST_GROUPS, {})
            names |= {each.name for each in listed.groups if each.protocol_type == "connect"}
    return {name for name in names if cluster.prefix.full(name) == name}


async def members_of(cluster: Cluster, group: str) -> list[GroupMember]:
    """Nobody, if the client may not describe the group."""
    async for _ in attempts():
        # The group's own error is not one that a coordinator heeds, so each try finds it anew.
        with closing(Coordinator(cluster, Coordinator.GROUP, group)) as coordinator:
            code, response = await coordinator.call_once(DESCRIBE_GROUPS, {"groups": [group]})
        if (code := code or response.groups[0].error) not in COORDINATOR_BUSY:
            break
    if code in (Code.GROUP_AUTHORIZATION_FAILED, Code.GROUP_ID_NOT_FOUND):
        return []
    check(code, f"describe group {group}")
    (found,) = response.groups
    is_connect, is_stable = found.protocol_type == "connect", found.state == "Stable"
    return [
        GroupMember(
            each.id, is_connect, b"".join((each.metadata, each.assignment)) if is_stable else None
        )
        for each in found.members
    ]


def _has_task(work: bytes, name: bytes) -> bool:
    """Every version of Connect's protocol follows a connector's name with an array of its task
    numbers, in which -1 is the connector itself."""
    mentions = work.split(struct.pack(">h", len(name)) + name)[1:]
    return any(not after.startswith(struct.pack(">ii", 1, -1)) for after in mentions)
