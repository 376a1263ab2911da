"""Which consumer groups have members."""

from dataclasses import replace

from tailrace.wire import apis
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import check
from tailrace.wire.schema import Array, int16, int32, message, rows, text

# Unlike DescribeGroups, it covers groups of the newer consumer protocol too.
LIST_STATES = replace(
    apis.LIST_GROUPS,
    versions=range(4, 5),
    flexible=3,
    request=message(states=Array(text)(())),
    response=message(
        throttle_ms=int32, error=int16, groups=rows(name=text, protocol_type=text, state=text)
    ),
)


async def active_groups(cluster: Cluster) -> set[str]:
    """Brokers before Kafka 2.6 do not tell, and their groups are left out."""
    await cluster.refresh([])
    names = set()
    for address in list(cluster.brokers.values()):
        broker = await cluster.connect(address)
        if broker.version(LIST_STATES):
            response = await broker.call(LIST_STATES, {})
            check(response.error, f"list the groups of {address}")
            names |= {each.name for each in response.groups if each.state not in ("Empty", "Dead")}
    return {cluster.prefix.short(name) for name in names if cluster.prefix.full(name) == name}
