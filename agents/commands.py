"""Changing a spec: a compare-and-swap, sent through one topic to one agent.

A command's fate depends only on the commands before it. So a writer that replays the topic, or
an old one that thaws beside its successor, writes nothing but copies of what is already there.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby
from typing import Protocol
from uuid import uuid4

from faust.types import EventT, StreamT

from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal, Transient
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.shared import Read, append
from tailrace.tables.specs import Spec
from tailrace.tables.stored import Stored

#: Tells the sender why a command was not executed.
Refuse = Callable[[bytes, Fatal], Awaitable[None]]

REFUSAL = "refusal"
MAX_BATCH = MAX_REFUSALS = 256
RESEND_SECONDS = 2.0
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Command(Stored):
    #: The revision that the change was made from.
    expected: int
    spec: Spec


class RefusalNotice(Stored):
    #: Its `fingerprint`.
    command: str
    reason: str


class Refusal(Fatal):
    """The change cannot be stored by the workers that run now."""


class SpecStore(Protocol):
    def __getitem__(self, name: str) -> Spec: ...

    async def store(self, spec: Spec) -> None: ...


def fingerprint(command: bytes) -> str:
    """Names a command also for a worker that cannot read it."""
    return sha256(command).hexdigest()[:32]


async def submit(cluster: Cluster, spec: Spec) -> Spec | None:
    """Store a changed copy of a spec, or return None if another change to it came first."""
    if spec.unreadable:
        raise Refusal(f"{spec.name} would be overwritten unread: {spec.unreadable}")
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
            if not settled() and (reason := cluster.specs.refusals.get(fingerprint(command))):
                raise Refusal(reason)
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


class Writer:
    """Executes every command in order, though Faust drops some at a rebalance.

    Were one left out that an old writer still executes, the next could overwrite its change.
    """

    def __init__(
        self, specs: SpecStore, read: Read, topic: str, refuse: Refuse | None = None
    ) -> None:
        self._refuse = refuse
        self._specs = specs
        self._read = read
        self._topic = topic
        self._position = 0

    async def take(self, offset: int, *values: bytes) -> None:
        """Commands with consecutive offsets, from this one on."""
        if offset <= self._position:
            await self._execute(offset, values)
        while self._position < offset + len(values):
            try:
                await self.read_on()
                return
            except Transient as error:
                log.warning("Cannot read %s: %s", self._topic, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def read_on(self) -> int:
        """Execute all that the topic holds, and return its end."""
        async for rows, after in self._read(self._topic, self._position):
            await self._execute(after - len(rows), [value for _, value in rows])
        return self._position

    async def _execute(self, first: int, values: Sequence[bytes]) -> None:
        """Those for different specs go side by side, as none depends on another."""
        by_name: dict[str, list[tuple[Command, int]]] = defaultdict(list)
        for offset, value in enumerate(values, first):
            try:
                command = Command.decode(value)
                by_name[command.spec.name].append((command, offset))
            except Fatal as error:
                log.warning("Ignoring offset %d of %s: %s", offset, self._topic, error)
                if self._refuse:
                    await self._refuse(value, error)
        await together(*map(self._execute_in_order, by_name.values()))
        self._position = first + len(values)

    async def _execute_in_order(self, commands: list[tuple[Command, int]]) -> None:
        for command, offset in commands:
            await execute(self._specs, command, offset)


async def _write_in_batches(writer: Writer, waiting: asyncio.Queue[tuple[int, bytes]]) -> None:
    """Whatever comes while one batch is written makes the next."""
    read_until = 0
    while True:
        batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
        for _, numbered in groupby(enumerate(batch), lambda each: each[1][0] - each[0]):
            offsets, values = zip(*(command for _, command in numbered), strict=True)
            await writer.take(offsets[0], *values)
        if len(batch) > 1 and batch[-1][0] >= read_until:
            # Faust passes on one command at each turn of the loop, and a busy worker has few.
            with suppress(Transient):
                read_until = await writer.read_on()


def add_command_agent(cluster: Cluster) -> None:
    notices, refusals = cluster.statuses.notices, cluster.specs.refusals

    async def refuse(command: bytes, error: Fatal) -> None:
        writer = f"worker {worker_id(cluster.me)}, which writes the specs"
        reason = f"{writer}, refuses it: {error}. It may take effect once that worker is replaced"
        notice = RefusalNotice(command=fingerprint(command), reason=reason)
        with suppress(Transient):
            await notices.post(REFUSAL, None, notice.encode())

    def hear(_: object, value: bytes | None) -> None:
        notice = RefusalNotice.decode(value or b"")
        refusals[notice.command] = notice.reason
        if len(refusals) > MAX_REFUSALS:
            del refusals[next(iter(refusals))]

    notices.listen(REFUSAL, hear)
    writer = Writer(cluster.specs, cluster.topics.read, cluster.commands.get_topic_name(), refuse)

    @cluster.app.agent(cluster.commands, name="commands")
    async def write_specs(stream: StreamT) -> None:
        events: AsyncIterable[EventT] = stream.events()
        waiting: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue(MAX_BATCH)

        # Faust ties a stream to the agent's own task, so it is the writing that goes aside.
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(_write_in_batches(writer, waiting))
            async for event in events:
                await waiting.put((event.message.offset, event.message.value or b""))
            writing.cancel()
