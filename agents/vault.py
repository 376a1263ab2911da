"""Restarting the connectors that use a connection or a secret, once it has been edited."""

import asyncio
import logging
from uuid import uuid4

from tailrace.agents.commands import submit
from tailrace.config.vault import Name
from tailrace.core.errors import TailraceError
from tailrace.tables.cluster import Cluster
from tailrace.tables.vault import entry_of, holding, is_stored

CHECK_SECONDS = 5.0

log = logging.getLogger(__name__)


async def restart_users(cluster: Cluster, name: Name) -> None:
    """Any number of workers may do this at once: a run's id tells which edit began it."""
    while is_stored(row := cluster.vault.row(name)) and (edit := entry_of(row).restarting):
        users = [user for user in cluster.vault.users().get(name, ()) if isinstance(user, str)]
        await asyncio.gather(*(_restart(cluster, user, edit) for user in users))
        while is_stored(row := cluster.vault.row(name)) and entry_of(row).restarting == edit:
            await submit(cluster, holding(row, entry_of(row).model_copy(update={"restarting": ""})))


async def _restart(cluster: Cluster, connector: str, edit: str) -> None:
    while (spec := cluster.specs[connector]).exists and not spec.run.startswith(edit):
        await submit(cluster, spec.model_copy(update={"run": edit + uuid4().hex, "task_runs": {}}))


async def finish_edits(cluster: Cluster) -> None:
    """For ever, in place of a worker that died between an edit and the restarts."""
    waiting: set[Name] = set()
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        before, waiting = waiting, set(cluster.vault.unsettled())
        for name in before & waiting:
            try:
                await restart_users(cluster, name)
            except TailraceError as error:
                log.warning("Cannot restart the users of %s: %s", name, error)
