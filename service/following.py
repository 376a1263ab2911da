"""Bringing transfers up to their endpoints, in place of a worker that died after an update."""

import asyncio
import logging

from tailrace.agents.vault import CHECK_SECONDS
from tailrace.core.errors import TailraceError
from tailrace.tables.cluster import Cluster

log = logging.getLogger(__name__)


async def follow_endpoints(cluster: Cluster) -> None:
    """For ever. The translation is imported only once a transfer is behind."""
    behind: set[str] = set()
    logged: dict[str, str] = {}
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        before, behind = behind, cluster.vault.behind_endpoints()
        for name in before & behind:
            from tailrace.service.transfers import Transfers

            try:
                await Transfers(cluster).follow(name)
                logged.pop(name, None)
            except TailraceError as error:
                if logged.get(name) != str(error):
                    logged[name] = str(error)
                    log.error("Transfer %s cannot follow its endpoints: %s", name, error)
