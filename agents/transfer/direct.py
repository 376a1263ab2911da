"""The job of a transfer into a target that is no database, and has a protocol of its own."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, Protocol

from tailrace.agents.job import Task
from tailrace.agents.transfer.front import Front, open_front
from tailrace.core.events import Assigned, Batch, Event


class Sink(Protocol):
    async def handle(self, event: Event) -> None:
        """Each event from `Assigned` on. A batch holds a `Parsed`."""


#: What it puts on the stack closes with the assignment.
Opener = Callable[[Task[Any], Assigned, Front, AsyncExitStack], Awaitable[Sink]]


async def direct(
    open_sink: Opener, task: Task[Any], events: AsyncIterable[Event]
) -> AsyncGenerator[Event, None]:
    stream = aiter(events)
    assigned = await anext(stream)
    assert isinstance(assigned, Assigned)
    async with AsyncExitStack() as stack:
        front = await stack.enter_async_context(open_front(task, parses=not task.settings.copies))
        waiting = stack.enter_context(task.memory.beside())
        sink = await open_sink(task, assigned, front, stack)
        await sink.handle(assigned)
        yield assigned
        async for event in stream:
            async for parsed in front.feed(event):
                await sink.handle(Batch(parsed))
            waiting.hold(front.held)
            if not isinstance(event, Batch):
                await sink.handle(event)
            yield event
