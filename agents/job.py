"""What a connector plugin provides, and what the engine gives each of its tasks."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from tailrace.agents.health import Health
from tailrace.agents.link import Link, SinkLink
from tailrace.config.connector import ConnectorSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.budget import Account
from tailrace.core.checklist import Checklist
from tailrace.core.events import Event
from tailrace.core.holds import Held
from tailrace.core.positions import Pending, TopicPartition
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.produce import Written
from tailrace.wire.refusals import Judge
from tailrace.wire.topics import TopicTraits

S = TypeVar("S", bound=ConnectorSettings)


class Positions(Protocol):
    """A task's stored positions. Both calls raise `Fenced` if another task owns a partition."""

    async def announce(self, pending: Mapping[TopicPartition, Pending]) -> None:
        """Record what is about to be published. Call it before anything becomes visible.

        A later owner finds it in its `Position`, and runs under the settings that shape output
        as they are now until it has committed `end`.
        """

    async def commit(
        self,
        offsets: Mapping[TopicPartition, int],
        receipts: Mapping[TopicPartition, Mapping[str, Any]] | None = None,
    ) -> None:
        """Move positions past what is published. A pending end that lies further on is kept."""

    async def raise_eras(self, eras: Mapping[TopicPartition, int]) -> None:
        """Catch up with eras that the target has seen, so that the next rewind is later still."""


class Messages(Protocol):
    """A one-partition topic for small messages, which may be lost or repeated."""

    async def send(self, key: bytes, value: bytes) -> None:
        """Append a message of up to 8 MB."""

    async def receive(self) -> list[tuple[bytes, bytes]]:
        """Wait for the next messages, as (key, value), from any sender, this one included."""


class Writer(Protocol):
    """Writes to a Kafka target. Readers see them with the next `Positions.commit`, or never."""

    #: Bytes that are not yet acknowledged.
    queued: int

    @property
    def producer(self) -> int:
        """The producer id in its batches, or -1 if it writes without transactions."""

    async def send(self, tp: TopicPartition, batch: Outgoing, judge: Judge | None = None) -> None:
        """Queue a batch, and wait while the queue is full.

        `judge` decides about records that the target refuses, which are otherwise fatal.
        """

    async def flush(self) -> dict[TopicPartition, list[Written]]:
        """Wait for every acknowledgement, and return those since the last flush."""


class Kafka(Protocol):
    """The cluster that holds a task's group. What is opened here closes with the assignment."""

    async def messages(self, topic: str) -> Messages:
        """Create the topic if need be, and follow it from its present end."""

    async def topic_traits(self, topic: str) -> TopicTraits: ...

    async def write(self, topic: str, messages: list[tuple[bytes, bytes]]) -> None:
        """Append (key, value) records to partition 0 of a topic, outside any transaction."""

    def address_of(self, topic: str) -> tuple[str, str]:
        """The broker and the topic's name, as Kafka's own tools need them."""

    async def hold(self, held: Held) -> None:
        """Deliver no more of a partition for now, and show why. Call it just after a commit."""

    def sets_aside(self, held: Held) -> bool:
        """Whether a mirror's record was approved as a dead letter. The next commit writes it."""

    @property
    def writer(self) -> Writer:
        """Only for a connector whose link has a transactional id."""


@dataclass(frozen=True)
class Task(Generic[S]):
    """One task during one assignment."""

    settings: S
    index: int
    worker: WorkerSettings
    positions: Positions
    memory: Account
    kafka: Kafka
    #: Shows a fault that the job is riding out by itself in status, or clears it with None.
    report: Callable[[str | None], None]
    #: Seconds since the epoch.
    clock: Callable[[], float] = time.time
    #: Shows in status when tables were last committed to, by name and in the clock's seconds.
    report_commits: Callable[[Mapping[str, float]], None] = lambda times: None
    #: Asks for a `Tick` at once, for a job that hears of work from elsewhere.
    wake: Callable[[], None] = lambda: None


#: Periodic work that needs no partitions. It returns the problems to show in status, and is tried
#: again if it raises `Transient`. It may be cancelled at any point, and may run in two workers at
#: once while its task moves, so it must be idempotent.
Chore = Callable[[], Awaitable[list[str]]]
#: The seconds between the runs of each chore; below 0, it never runs. They run one at a time.
Schedule = Mapping[Chore, float]


async def _no_job(task: Task[Any], events: AsyncIterable[Event]) -> AsyncGenerator[Event, None]:
    async for event in events:
        yield event


@dataclass(frozen=True)
class Connector(Generic[S]):
    """What a `tailrace.connectors` or `tailrace.targets` entry point names."""

    settings: type[S]
    #: The body of the agent. It lives for one assignment and yields after each event. When it
    #: raises or is cancelled, all that it held is dropped; a new one starts from the positions.
    job: Callable[[Task[S], AsyncIterable[Event]], AsyncGenerator[Any, None]] = _no_job
    kind: Literal["sink", "source"] = "sink"
    link: Callable[[Any, WorkerSettings], Link] = SinkLink
    #: For the first task that is not stopped, beside its job or in place of one. What they put
    #: on the stack closes with it.
    chores: Callable[[S, WorkerSettings, ExitStack], Schedule] | None = None
    #: For validation: tries the target and the rights to it, and changes nothing that users see.
    probe: Callable[[S, WorkerSettings, Checklist], Awaitable[None]] | None = None
    #: For `tailrace verify`: "module:function" of its `Checker`, which is imported on first use.
    verifier: str = ""
    #: It only declares common keys: the `tailrace.targets` entry point in `target` takes its place.
    has_targets: bool = False
    #: In place of a job, for a source that reads no Kafka: the first task that is not stopped
    #: runs it until it is cancelled, which may be at any point.
    feed: Callable[[Any, WorkerSettings, Health], Coroutine[Any, Any, None]] | None = None

    @property
    def has_job(self) -> bool:
        return self.job is not _no_job
