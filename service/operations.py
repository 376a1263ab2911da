"""Changes that leave a record, so that any worker can tell of them and a retry repeats none.

The record is stored in the same revision of the spec as the change.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from tailrace.service.connectors import Connectors, Edit, NotFound
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

#: How many of a connector's latest operations are remembered.
KEPT = 20


class Operation(NamedTuple):
    id: str
    verb: str
    connector: str
    at: float


class _AlreadyDone(Exception):
    pass


class _Recording(Connectors):
    def __init__(self, cluster: Cluster, operation: Operation) -> None:
        super().__init__(cluster)
        self.operation = operation

    async def _change(self, name: str, edit: Edit, **options: Any) -> tuple[Spec, Spec]:
        async def recorded(spec: Spec) -> Mapping[str, Any]:
            if earlier := _find(spec, self.operation.id):
                self.operation = earlier
                raise _AlreadyDone
            record = (self.operation.id, self.operation.verb, self.operation.at)
            return {**await edit(spec), "operations": [*spec.operations, record][-KEPT:]}

        return await super()._change(name, recorded, **options)


async def perform(
    cluster: Cluster, verb: str, name: str, key: str, change: Callable[[Connectors], Awaitable[Any]]
) -> Operation:
    """Make one change, unless it was made before under the same idempotency `key`, if any."""
    digest = sha256(orjson.dumps([verb, name, ascii(key or secrets.token_hex())])).hexdigest()
    connectors = _Recording(cluster, Operation(digest[:20], verb, name, time.time()))
    with suppress(_AlreadyDone):
        await change(connectors)
    return connectors.operation


async def look_up(cluster: Cluster, operation_id: str) -> Operation:
    await cluster.catch_up(cluster.specs)
    for spec in cluster.specs.with_deleted():
        if operation := _find(spec, operation_id):
            return operation
    raise NotFound(f"Operation {operation_id[:50]} not found")


def _find(spec: Spec, wanted: str) -> Operation | None:
    found = (Operation(id, verb, spec.name, at) for id, verb, at in spec.operations if id == wanted)
    return next(found, None)
