"""Reading, adding and removing the ACLs that name one topic each."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import check, failure
from tailrace.wire.rights import grant
from tailrace.wire.schema import Api, int8, int16, int32, message, rows, text
from tailrace.wire.topics import MAX_CHANGES

ALL, READ, WRITE = 2, 3, 4
ALLOW = 3
_ANY, _TOPIC, _LITERAL = 1, 2, 3
_CLUSTER_AUTHORIZATION_FAILED, _SECURITY_DISABLED = 31, 54

DESCRIBE_ACLS = Api(
    "DescribeAcls",
    key=29,
    versions=range(1, 2),
    request=message(
        kind=int8(_TOPIC),
        topic=text(None),
        pattern=int8(_LITERAL),
        principal=text(None),
        host=text(None),
        operation=int8(_ANY),
        permission=int8(_ANY),
    ),
    response=message(
        throttle_ms=int32,
        error=int16,
        reason=text,
        resources=rows(
            kind=int8,
            topic=text,
            pattern=int8,
            acls=rows(principal=text, host=text, operation=int8, permission=int8),
        ),
    ),
)

CREATE_ACLS = Api(
    "CreateAcls",
    key=30,
    versions=range(1, 2),
    request=message(
        acls=rows(
            kind=int8(_TOPIC),
            topic=text,
            pattern=int8(_LITERAL),
            principal=text,
            host=text,
            operation=int8,
            permission=int8,
        )
    ),
    response=message(throttle_ms=int32, outcomes=rows(error=int16, reason=text)),
)

DELETE_ACLS = Api(
    "DeleteAcls",
    key=31,
    versions=range(1, 2),
    request=CREATE_ACLS.request,
    response=message(
        throttle_ms=int32,
        outcomes=rows(
            error=int16,
            reason=text,
            removed=rows(
                error=int16,
                reason=text,
                kind=int8,
                topic=text,
                pattern=int8,
                principal=text,
                host=text,
                operation=int8,
                permission=int8,
            ),
        ),
    ),
)


class Acl(NamedTuple):
    #: With the cluster's prefix spelt out.
    topic: str
    principal: str
    host: str
    operation: int
    permission: int


async def topic_acls(cluster: Cluster, address: str | None = None) -> set[Acl] | None:
    """As the broker at an address, or any, knows them. None if there is no authorizer."""
    broker = await (cluster.connect(address) if address else cluster.any_broker())
    response = await compute(broker.decode, DESCRIBE_ACLS, await broker.send(DESCRIBE_ACLS, {}))
    if response.error == _SECURITY_DISABLED:
        return None
    _check(cluster, response.error, response.reason, "read ACLs", "Describe")
    return {Acl(each.topic, **vars(acl)) for each in response.resources for acl in each.acls}


async def add_acls(cluster: Cluster, acls: Sequence[Acl]) -> None:
    """In this order, as far as the first request that meets a refusal."""
    await _change(cluster, CREATE_ACLS, acls, "add an ACL to")


async def remove_acls(cluster: Cluster, acls: Sequence[Acl]) -> None:
    await _change(cluster, DELETE_ACLS, acls, "remove an ACL from")


async def _change(cluster: Cluster, api: Api, acls: Sequence[Acl], verb: str) -> None:
    for start in range(0, len(acls), MAX_CHANGES):
        part = acls[start : start + MAX_CHANGES]
        broker = await cluster.any_broker()
        response = await broker.call(api, {"acls": [acl._asdict() for acl in part]})
        for acl, outcome in zip(part, response.outcomes, strict=True):
            _check(cluster, outcome.error, outcome.reason, f"{verb} topic {acl.topic}", "Alter")


def _check(cluster: Cluster, code: int, reason: str | None, doing: str, right: str) -> None:
    if code == _CLUSTER_AUTHORIZATION_FAILED:
        raise Fatal(f"{failure(code, doing)}: run {grant(cluster, right, 'cluster', '')}")
    check(code, doing, reason)
