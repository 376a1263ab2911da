"""The worker's process: signals, the order of shutdown, and the exit code."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

import faust
from prometheus_client import Counter

from tailrace.app.logs import set_up_logging
from tailrace.app.worker import WorkerApp
from tailrace.core import metrics
from tailrace.core.errors import TailraceError

LEAVE_SECONDS = 3.0
#: Where the system sets no ceiling, it still refuses to be asked for none.
MOST_OPEN_FILES = 1 << 20
DRAINED = "The drain took %.1f s. In all, this worker has read %d records and committed %d"

log = logging.getLogger(__name__)


def _allow_many_connections() -> None:
    """A task holds about seven, and a worker may inherit all tasks. Many systems start at 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))


def _total(counter: Counter) -> float:
    samples = (sample for family in counter.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith("_total"))


class Process(faust.Worker):
    app: WorkerApp
    logger = logging.getLogger("faust.worker")

    def execute_from_commandline(self) -> NoReturn:
        _allow_many_connections()
        # A full collection holds up every task, so it skips what is loaded by now. Never do this
        # once tasks run: their buffers would outlive them.
        gc.freeze()
        self.spinner = None
        self.redirect_stdouts = False
        self.loop.run_until_complete(self._live())
        raise AssertionError("the process has exited")

    def on_setup_root_logger(self, logger: logging.Logger, level: int) -> None:
        set_up_logging(logger, level, self.app.cluster.scrubber)

    def install_signal_handlers(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            self.loop.add_signal_handler(number, self._signalled.set)

    async def _live(self) -> NoReturn:
        self._signalled = asyncio.Event()
        serving = asyncio.ensure_future(self.start())
        endings = [
            serving,
            *map(asyncio.ensure_future, (self._signalled.wait(), self._crashed.wait())),
        ]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        code = 0
        if not self._signalled.is_set():
            code = 1
            self._explain(self.crash_reason or serving.exception())
        # Tasks drain first: once Faust begins to stop, it cancels agents and freezes the tables.
        began = time.monotonic()
        await self.app.drain()
        if self.app.cluster.workers:
            # The last scrape comes too early to show whether anything was left to replay.
            totals = map(_total, (metrics.RECORDS_READ, metrics.RECORDS_COMMITTED))
            log.info(DRAINED, time.monotonic() - began, *totals)
            await asyncio.wait([asyncio.ensure_future(self.stop())], timeout=LEAVE_SECONDS)
        logging.shutdown()
        with suppress(OSError):
            sys.stdout.flush()
        # A thread that waits on a dead broker or store would hold up an ordinary exit for ever.
        os._exit(code)

    def _explain(self, cause: BaseException | None) -> None:
        if isinstance(cause, TailraceError):
            print(f"tailrace: {self.app.cluster.scrubber.scrub(str(cause))}", file=sys.stderr)
        else:
            log.critical("The worker cannot go on: %r", cause, exc_info=cause)
