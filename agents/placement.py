"""Which worker runs which task. Every worker works this out alike, from who is alive."""

from functools import lru_cache
from hashlib import blake2b

from tailrace.tables.cluster import worker_id


@lru_cache(maxsize=4096)
def _ranking(connector: str, workers: tuple[str, ...]) -> list[str]:
    """A rendezvous hash, of ids and not of whole URLs, so a restarted worker keeps its rank."""

    def weight(worker: str) -> tuple[bytes, str]:
        return blake2b(f"{connector}/{worker_id(worker)}".encode(), digest_size=8).digest(), worker

    return sorted(workers, key=weight)


def place(connector: str, task: int, workers: tuple[str, ...]) -> str:
    return _ranking(connector, workers)[task % len(workers)]
