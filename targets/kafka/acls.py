"""Giving copies the ACLs of their sources, as MirrorMaker 2 does. None is ever taken away."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from uuid import uuid4

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.errors import TailraceError, Transient
from tailrace.wire.acls import ALL, ALLOW, READ, WRITE, Acl, add_acls, remove_acls, topic_acls
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.topics import missing_rights


async def sync_acls(
    source: Cluster, target: Cluster, writer: Cluster, names: Mapping[str, str]
) -> list[str]:
    """Takes the copy of each topic, and returns what was left undone.

    `writer` is the target as the client of the mirror's records sees it.
    """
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
    if not (changing := {acl.topic for acl in wanted - present}):
        return []
    barred = await _barring(target, writer, [a for a in wanted | present if a.topic in changing])
    new = [acl for acl in wanted - present if acl.topic not in barred]
    # Denials go first, so that nobody is let in for a moment whom the source keeps out.
    await add_acls(target, sorted(new, key=lambda acl: acl.permission == ALLOW))
    return [
        f"topic {copy} gets none of its source's ACLs, as they would shut the mirror out: allow"
        " its user to Read and Write that topic, and let no Deny on the source's cover that user"
        for copy in sorted(barred)
    ]


async def _barring(target: Cluster, writer: Cluster, acls: Collection[Acl]) -> set[str]:
    """The topics that the writer could not use if these were their ACLs.

    No client can learn its principal, the super users, or whether topics without ACLs are open.
    So the ACLs are tried on names that no topic has, and that the same prefixed ACLs cover.
    """
    suffix = f"{INTERNAL_PREFIX}trial-{uuid4().hex[:8]}"
    trial = [acl._replace(topic=acl.topic + suffix) for acl in acls]
    try:
        await add_acls(target, trial)
        address = (await writer.any_broker()).address
        async for _ in attempts():
            if (await topic_acls(target, address) or set()).issuperset(trial):
                lost = await missing_rights(writer, {acl.topic for acl in trial}, "Read", "Write")
                return {name.removesuffix(suffix) for name in lost}
        raise Transient(f"new ACLs do not reach the broker at {address}")
    finally:
        with suppress(TailraceError):
            await remove_acls(target, trial)


def _without_writing(acl: Acl) -> Acl:
    return acl._replace(operation=READ) if (acl.permission, acl.operation) == (ALLOW, ALL) else acl
