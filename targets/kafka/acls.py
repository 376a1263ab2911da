"""Giving copies the ACLs of their sources, as MirrorMaker 2 does. None is ever taken away."""

from collections.abc import Mapping

from tailrace.wire.acls import ALL, ALLOW, READ, WRITE, Acl, add_acls, topic_acls
from tailrace.wire.cluster import Cluster


async def sync_acls(source: Cluster, target: Cluster, names: Mapping[str, str]) -> list[str]:
    """Takes the copy of each topic, and returns what was left undone."""
    copies = {source.prefix.full(name): target.prefix.full(copy) for name, copy in names.items()}
    wanted = {
        _without_writing(acl)._replace(topic=copies[acl.topic])
        for acl in await topic_acls(source) or ()
        if acl.topic in copies and (acl.permission, acl.operation) != (ALLOW, WRITE)
    }
    if not wanted:
        return []
    if (present := await topic_acls(target)) is None:
        return [
            "the target has no authorizer, so copies are open to everyone: give its brokers an"
            " authorizer.class.name, or set sync.topic.acls.enabled=false"
        ]
    # Denials go first, so that nobody is let in for a moment whom the source keeps out.
    await add_acls(target, sorted(wanted - present, key=lambda acl: acl.permission == ALLOW))
    return []


def _without_writing(acl: Acl) -> Acl:
    return acl._replace(operation=READ) if (acl.permission, acl.operation) == (ALLOW, ALL) else acl
