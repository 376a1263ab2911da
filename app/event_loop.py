"""The worker's event loop."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import uvloop


class _Loop(uvloop.Loop):
    # By this, Faust tells in its banner which loop runs.
    __module__ = "uvloop"

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """A thread works in its caller's context, so that its log lines name the connector."""
        return super().run_in_executor(executor, copy_context().run, func, *args)


class LoopPolicy(uvloop.EventLoopPolicy):
    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        return _Loop()
