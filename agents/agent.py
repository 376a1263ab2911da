"""A job as a Faust agent, and the channel through which the engine feeds it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self, TypeAlias

import faust

from tailrace.agents.conversion import before_rejected
from tailrace.agents.job import Connector, Task
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.events import Batch, Drain, Event

#: Hands an agent one event, and returns what it yielded for it.
Exchange: TypeAlias = Callable[[Event], Awaitable[Any]]


def job_agent(
    app: faust.App, connector: Connector[Any], task: Task[Any], channel: Any = None
) -> faust.Agent:
    """The agent for one assignment. It yields a job's exception instead of crashing, since
    Faust would restart it at once and with no position."""

    async def run(stream: faust.StreamT) -> AsyncIterator[Any]:
        events = aiter(stream)
        failure: Exception = Fatal("the job ended before its events did")
        try:
            async with aclosing(connector.job(task, events)) as outcomes:
                async for outcome in outcomes:
                    yield outcome
        except Exception as error:
            failure = error
        if not stream.should_stop:
            yield Failed(failure)
            async for _ in events:
                yield Failed(failure)

    name = f"{task.settings.name}-{task.index}"
    return faust.Agent(run, app=app, name=name, channel=channel or app.channel())


class Failed:
    def __init__(self, error: Exception) -> None:
        self.error = error


async def deliver(exchange: Exchange, event: Event) -> None:
    """Hand an event to an agent and raise what its job raised.

    If the job rejects a record, it gets the rows before that one and commits them first.
    """
    outcome = await exchange(event)
    if isinstance(outcome, Failed):
        raise outcome.error
    if isinstance(outcome, Rejected):
        assert isinstance(event, Batch)
        good, error = before_rejected(event.data, outcome)
        await deliver(exchange, Batch(good))
        await deliver(exchange, Drain())
        raise error


class Feed(faust.Channel):
    """A channel that the agent pulls from.

    Faust empties its stock channels at each rebalance of the workers, which would lose batches.
    """

    def __init__(self, app: faust.App) -> None:
        super().__init__(app, is_iterator=True)
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._outcomes: asyncio.Queue[Any] = asyncio.Queue()

    def clone(self, **_: Any) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await self._events.get()

    def on_outcome(self, outcome: Any) -> None:
        self._outcomes.put_nowait(outcome)

    async def exchange(self, event: Event) -> Any:
        self._events.put_nowait(event)
        return await self._outcomes.get()


@asynccontextmanager
async def running(
    app: faust.App, connector: Connector[Any], task: Task[Any]
) -> AsyncIterator[Exchange]:
    """Run a job's agent. On exit the job is cancelled wherever it stands."""
    feed = Feed(app)
    agent = job_agent(app, connector, task, feed)
    agent.add_sink(feed.on_outcome)
    await agent.start()
    try:
        yield feed.exchange
    finally:
        await agent.stop()
