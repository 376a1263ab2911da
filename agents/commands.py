"""Changing a spec: a compare-and-swap, sent through one topic to one agent.

A command's fate depends only on the commands before it. So a writer that replays the topic, or
an old one that thaws beside its successor, writes nothing but copies of what is already there.
"""

import asyncio
import logging
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Protocol
from uuid import uuid4

from faust.types import EventT, StreamT

from tailrace.core.errors import Fatal, Transient
from tailrace.tables.cluster import Cluster
from tailrace.tables.shared import append
from tailrace.tables.specs import Spec
from tailrace.tables.stored import Stored

RESEND_SECONDS = 2.0
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Command(Stored):
    #: The revision that the change was made from.
    expected: int
    spec: Spec


class SpecStore(Protocol):
    def __getitem__(self, name: str) -> Spec: ...

    async def store(self, spec: Spec) -> None: ...


async def submit(cluster: Cluster, spec: Spec) -> Spec | None:
    """Store a changed copy of a spec, or return None if another change to it came first."""
    spec = spec.model_copy(update={"request": uuid4().hex})
    command = Command(expected=spec.revision, spec=spec).encode()
    with cluster.specs.watch() as seen:

        def settled() -> bool:
            return cluster.specs[spec.name].revision != spec.revision

        while not settled():
            # Faust drops the commands that it holds when a rebalance starts or ends.
            with suppress(Transient):
                await append(cluster.commands, spec.name.encode(), command)
            await cluster.changes.within(RESEND_SECONDS, settled)
        return next((stored for stored in seen if stored.request == spec.request), None)


async def execute(specs: SpecStore, command: Command, offset: int) -> None:
    while specs[command.spec.name].revision == command.expected:
        # Offsets start again if the topic is ever made anew.
        revision = max(offset, command.expected + 1)
        try:
            await specs.store(command.spec.model_copy(update={"revision": revision}))
        except Transient as error:
            log.warning("Connector %s: %s", command.spec.name, error)
            await asyncio.sleep(RETRY_SECONDS)


def add_command_agent(cluster: Cluster) -> None:
    @cluster.app.agent(cluster.commands, name="commands")
    async def write_specs(stream: StreamT) -> None:
        events: AsyncIterable[EventT] = stream.events()
        async for event in events:
            message = event.message
            try:
                await execute(cluster.specs, Command.decode(message.value or b""), message.offset)
            except Fatal as error:
                log.warning("Ignoring offset %d of %s: %s", message.offset, message.topic, error)
