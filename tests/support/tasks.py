"""One task of a connector on real Kafka, in a thread, with no worker around it."""

import asyncio
import threading
from contextlib import aclosing

import faust
import uvloop

from tailrace.agents.plan import make_plan
from tailrace.agents.task import run_task
from tailrace.config.worker import WorkerSettings
from tailrace.core.budget import Budget
from tailrace.wire.fetch import Fetcher


class RunningTask:
    """A context manager. `trace` is what status would show, and `error` why the task failed."""

    def __init__(self, bootstrap, config, index=0, memory=64 << 20, worker=()):
        worker = {"bootstrap.servers": bootstrap, "heartbeat.interval.ms": "100", **dict(worker)}
        self.plan = make_plan(config, WorkerSettings.parse(worker)[0])
        self.trace = self.error = None
        self.holds = []
        self._index = index
        self._memory = memory
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._run()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(30)
        assert not self._thread.is_alive()

    def failure(self):
        self._thread.join(60)
        return str(self.error)

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self.budget = Budget(self._memory)
        self._started.set()
        app = faust.App("test", store="memory://", web_enabled=False)
        try:
            await run_task(
                app,
                self.plan,
                self._index,
                self.budget,
                self._stop,
                self._report,
                self._report_holds,
            )
        except Exception as error:
            self.error = error

    def _report(self, trace):
        self.trace = trace

    def _report_holds(self, holds):
        self.holds = list(holds)


async def first_batch(cluster, tp, position):
    fetcher = Fetcher(cluster, {tp: position}, Budget(1 << 20), lambda *_: False)
    async with aclosing(fetcher.batches()) as batches:
        return await anext(batches)
