"""Workers that have said that they are leaving. They are still alive, but get no tasks."""

from collections.abc import Awaitable

from tailrace.tables.cluster import Cluster
from tailrace.tables.stored import Stored

KIND = "leaving"


class Departures:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._notices = cluster.statuses.notices
        self._stored: set[str] = set()
        #: It outlasts a notice, which may be cleared before this worker has seen the other go.
        self._leaving: set[str] = set()
        self._notices.listen(KIND, self._hear)

    @property
    def staying(self) -> tuple[str, ...]:
        return tuple(worker for worker in self._cluster.workers if worker not in self._leaving)

    def leave(self) -> None:
        self._leaving.add(self._cluster.me)
        self._cluster.changes.notify()

    async def announce(self) -> None:
        await self._notices.post(KIND, self._cluster.me, Stored().encode())

    def clearings(self) -> list[Awaitable[None]]:
        """The first worker clears away the notices of those that have gone."""
        workers = self._cluster.workers
        gone = self._stored.difference(workers) if self._cluster.me in workers[:1] else ()
        return [self._notices.post(KIND, worker, None) for worker in gone]

    def _hear(self, worker: str, value: bytes | None) -> None:
        (self._stored.add if value else self._stored.discard)(worker)
        alive = {self._cluster.me, *self._cluster.workers}
        self._leaving = self._stored | (self._leaving & alive)
