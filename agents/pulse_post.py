"""Carrying pulses between workers.

They have a topic of their own, which expires: in the status table, every worker would have to
read them all before it starts. A worker that may not create that topic uses the table, seldom.
"""

import asyncio
import logging
import time
from contextlib import suppress

from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.tables.cluster import Cluster
from tailrace.tables.pulses import NOTICE, Pulse
from tailrace.tables.series import KEPT_SECONDS, STEP_SECONDS
from tailrace.wire.bulletins import Bulletins

#: A reader that has missed some pulses is right again after this long.
WHOLE_SECONDS = 300.0
SLOW_SECONDS = 60.0
RETRY_SECONDS = 2.0
MOST_REPLAYED = 20_000

log = logging.getLogger(__name__)


class PulsePost:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topic: Bulletins | None = None
        self._has_chosen = asyncio.Event()
        #: The last pulse that was sent, whole, and when one was last sent whole, and to whom.
        self._sent: Pulse | None = None
        self._whole_at = 0.0
        self._audience: tuple[str, ...] = ()
        self._offset = -1

    async def send(self, pulse: Pulse) -> None:
        """Takes a whole pulse, and sends what the others lack of it."""
        await self._has_chosen.wait()
        cluster, sent = self._cluster, self._sent
        pause = WHOLE_SECONDS if self._topic else SLOW_SECONDS
        is_due = cluster.workers != self._audience or time.monotonic() - self._whole_at >= pause
        is_whole = is_due or sent is None
        if is_whole:
            self._whole_at, self._audience = time.monotonic(), cluster.workers
        self._sent = None
        with suppress(TailraceError):
            if self._topic:
                message = pulse if is_whole or not sent else changes_since(sent, pulse)
                await self._topic.post(pulse.worker.encode(), message.pack())
            elif is_whole:
                slow = pulse.model_copy(update={"interval": SLOW_SECONDS})
                await cluster.statuses.notices.post(NOTICE, pulse.worker, slow.pack())
            self._sent = pulse
            await self._clear_notices()

    async def _clear_notices(self) -> None:
        """The first worker clears up after the dead."""
        cluster = self._cluster
        for worker in [*cluster.pulses.notices]:
            is_dead = worker not in cluster.workers and cluster.me in cluster.workers[:1]
            if is_dead or (worker == cluster.me and self._topic):
                await cluster.statuses.notices.post(NOTICE, worker, None)

    async def listen(self) -> None:
        cluster = self._cluster
        while True:
            try:
                topic = await cluster.topics.open_pulses()
            except Transient:
                await asyncio.sleep(RETRY_SECONDS)
            except Fatal as error:
                self._do_without(error)
                await asyncio.sleep(SLOW_SECONDS)
            else:
                with suppress(TailraceError):
                    await self._follow(topic)
                await asyncio.sleep(RETRY_SECONDS)

    def _do_without(self, error: Fatal) -> None:
        pulses = self._cluster.pulses
        hindrance = f"Other workers' rates and lag come only once a minute: {error}"
        if hindrance != pulses.hindrance:
            log.warning("%s", hindrance)
        self._topic, pulses.hindrance = None, hindrance
        self._has_chosen.set()

    async def _follow(self, topic: Bulletins) -> None:
        """The first time from an hour ago, so that a restarted worker has the series too."""
        pulses, step = self._cluster.pulses, 0.0
        past = await topic.since(KEPT_SECONDS, MOST_REPLAYED)
        self._topic, self._sent, pulses.hindrance = topic, None, None
        self._has_chosen.set()
        fills_series = self._offset < 0
        if not past.start <= self._offset <= past.stop:
            self._offset = past.start
        while True:
            for offset, value in await topic.read(self._offset):
                self._offset = offset + 1
                # This worker knows its own without Kafka.
                if (pulse := Pulse.unpack(value)) is None or pulse.worker == self._cluster.me:
                    continue
                at = min(time.time(), pulse.time) if offset in past else time.time()
                pulses.take(pulse, at)
                if fills_series and offset in past and at // STEP_SECONDS > step:
                    step = at // STEP_SECONDS
                    pulses.record(at)
                await asyncio.sleep(0)


def changes_since(sent: Pulse, pulse: Pulse) -> Pulse:
    """A connector that has left the pulse can only be told of in a whole one."""
    if sent.connectors.keys() - pulse.connectors.keys():
        return pulse
    changed = {
        name: new for name, new in pulse.connectors.items() if new != sent.connectors.get(name)
    }
    return pulse.model_copy(update={"is_whole": False, "connectors": changed})
