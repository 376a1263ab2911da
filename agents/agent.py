"""A job as a Faust agent, and the channel through which the engine feeds it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, Self, TypeAlias

import faust

from tailrace.agents.job import Connector, Task
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.events import Event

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
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            failure = Fatal("the job awaited something that was cancelled")
        yield Failed(failure)
        async for _ in events:
            yield Failed(failure)

    name = f"{task.settings.name}-{task.index}"
    return faust.Agent(run, app=app, name=name, channel=channel or app.channel())


class Failed:
    def __init__(self, error: Exception) -> None:
        self.error = error


async def offer(exchange: Exchange, event: Event) -> Rejected | None:
    """Hand an event to an agent. Raises what its job raised, and returns what it rejected."""
    outcome = await exchange(event)
    if isinstance(outcome, Failed):
        raise outcome.error
    return outcome if isinstance(outcome, Rejected) else None


async def deliver(exchange: Exchange, event: Event) -> None:
    """For an event that holds no records to reject."""
    if rejected := await offer(exchange, event):
        raise Fatal(f"the job rejected {type(event).__name__}: {rejected.reason}")


class Feed(faust.Channel):
    """A channel that the agent pulls from.

    Faust empties its stock channels at each rebalance of the workers, which would lose batches.
    """

    def __init__(self, app: faust.App) -> None:
        super().__init__(app, is_iterator=True)
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._outcomes: asyncio.Queue[Any] = asyncio.Queue()
        self._job_is_idle = False

    def clone(self, **_: Any) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (event := await self._events.get()) is None:
            raise StopAsyncIteration
        return event

    def on_outcome(self, outcome: Any) -> None:
        self._outcomes.put_nowait(outcome)

    async def exchange(self, event: Event | None) -> Any:
        self._job_is_idle = False
        self._events.put_nowait(event)
        outcome = await self._outcomes.get()
        self._job_is_idle = not isinstance(outcome, Failed)
        return outcome

    async def end(self) -> None:
        """Let an idle job clean up. Faust would end its events, and then cancel the clean-up."""
        while self._job_is_idle:
            await self.exchange(None)


@asynccontextmanager
async def running(
    app: faust.App, connector: Connector[Any], task: Task[Any]
) -> AsyncIterator[Exchange]:
    """Run a job's agent. On exit, a job that is in the middle of an event is cancelled."""
    feed = Feed(app)
    agent = job_agent(app, connector, task, feed)
    agent.add_sink(feed.on_outcome)
    async with AsyncExitStack() as stack:
        # The app's service tree would keep every agent that has ever run.
        stack.callback(agent.beacon.detach, app.agents.beacon)
        stack.push_async_callback(agent.stop)
        stack.push_async_callback(feed.end)
        await agent.start()
        yield feed.exchange
