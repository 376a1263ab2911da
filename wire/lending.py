"""One set of connections for many light users that have the same credentials."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.config.clients import Client
from tailrace.wire.cluster import Cluster, Coordinator
from tailrace.wire.connection import Connection


class _Borrowed(Cluster):
    """It knows topics of its own. Fetchers' lanes stay its own too, since their requests wait."""

    def __init__(self, lender: Cluster, client_id: str) -> None:
        super().__init__(lender.client, client_id)
        self._lender = lender

    async def connect(self, address: str, lane: object = None) -> Connection:
        if lane is None or isinstance(lane, Coordinator):
            return await self._lender.connect(address)
        return await super().connect(address, lane)


class Lender:
    def __init__(self, client_id: str) -> None:
        self._client_id = client_id
        self._clusters: dict[Client, Cluster] = {}
        self._loans: Counter[Client] = Counter()

    @contextmanager
    def lend(self, client: Client) -> Iterator[Cluster]:
        """The shared connections close with the last loan."""
        if client not in self._clusters:
            self._clusters[client] = Cluster(client, self._client_id)
        self._loans[client] += 1
        try:
            with _Borrowed(self._clusters[client], self._client_id) as borrowed:
                yield borrowed
        finally:
            self._loans[client] -= 1
            if not self._loans[client]:
                del self._loans[client]
                self._clusters.pop(client).__exit__()
