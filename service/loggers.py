"""Reading and setting the levels of loggers, under log4j's names for them."""

import asyncio
import logging
import time

from tailrace.core.errors import InvalidConfig, Transient
from tailrace.core.levels import LEVELS, level_called, level_name
from tailrace.service.connectors import NotFound
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.notices import LevelOrder

ROOT, OWN = "root", "tailrace"
#: Below it, libraries print specs, records and credentials.
LIBRARY_FLOOR = logging.INFO
MAX_NAME_LENGTH = 256
ORDER_SECONDS = 20.0

log = logging.getLogger(__name__)


def is_within(name: str, namespace: str) -> bool:
    return namespace == ROOT or f"{name}.".startswith(f"{namespace}.")


def level_order(logger: str, level: str | None) -> LevelOrder:
    if not logger.isprintable() or not 0 < len(logger.strip()) <= MAX_NAME_LENGTH:
        raise InvalidConfig({"logger": f"must be 1 to {MAX_NAME_LENGTH} printable characters"})
    if level is None:
        raise InvalidConfig({"level": "is required"})
    if (name := level_called(level)) is None:
        raise NotFound(f"level: should be one of {', '.join(LEVELS)}")
    return LevelOrder(logger=_name(logger), level=name)


def _name(logger: str) -> str:
    return ROOT if logger.strip().lower() == ROOT else logger.strip()


def _existing() -> dict[str, logging.Logger]:
    """By name, so that each comes after those above it."""
    return {name: logging.getLogger(name) for name in sorted(logging.root.manager.loggerDict)}


class Loggers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: When each logger's level was set here, in milliseconds since the epoch.
        self._set_at: dict[str, int] = {}

    def obey_cluster(self) -> None:
        self._cluster.statuses.notices.on_level_order = self.set_here

    def with_own_level(self) -> Json:
        names = [ROOT, *(name for name, logger in _existing().items() if logger.level)]
        return {name: self._entry(name) for name in names}

    def one(self, logger: str) -> Json:
        if (name := _name(logger)) != ROOT and name not in _existing():
            raise NotFound(f"Logger {name} not found")
        return self._entry(name)

    def set_here(self, order: LevelOrder) -> list[str]:
        """The loggers whose level has changed. One that a library has set itself keeps it."""
        level, namespace = LEVELS[order.level], order.logger
        covered = {namespace: logging.getLogger(namespace)}
        covered |= {name: each for name, each in _existing().items() if is_within(name, namespace)}
        before = {name: logger.getEffectiveLevel() for name, logger in covered.items()}
        log.info("Logger %s is set to %s", namespace, order.level)
        if level < LIBRARY_FLOOR and not is_within(namespace, OWN):
            log.warning("Libraries stay at INFO, since their debug output holds secrets")
        for name in covered.keys() & {namespace, OWN, *self._set_at}:
            covered[name].setLevel(level if is_within(name, OWN) else max(level, LIBRARY_FLOOR))
            self._set_at[name] = time.time_ns() // 1_000_000
        return sorted(name for name in covered if covered[name].getEffectiveLevel() != before[name])

    async def set_everywhere(self, order: LevelOrder) -> None:
        if not self._cluster.workers:
            raise Transient("The worker has not joined its cluster yet")
        try:
            async with asyncio.timeout(ORDER_SECONDS):
                await self._cluster.statuses.notices.order_level(order)
        except TimeoutError:
            raise Transient("Kafka did not take the level in time") from None

    def _entry(self, name: str) -> Json:
        shown = level_name(logging.getLogger(name).getEffectiveLevel())
        times = (at for above, at in self._set_at.items() if is_within(name, above))
        return {"level": shown, "last_modified": max(times, default=None)}
