"""Keeping connectors in step with the connections and secrets that they use.

A change is a compare-and-swap on one row. So a row that is about to use an entry first writes a
claim into that entry, and whoever deletes the entry first makes each claimant's change fail.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from uuid import uuid4

from tailrace.agents.commands import Refusal, submit
from tailrace.config.vault import Name
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.vault import entry_of, holding, is_stored

CHECK_SECONDS = 2.0

log = logging.getLogger(__name__)


async def claim_uses(cluster: Cluster, before: Spec, wanted: Spec) -> None:
    """Call it before submitting `wanted`. Raises `InvalidConfig` if what it names is gone."""
    had = cluster.vault.uses(before)
    for name, key in cluster.vault.uses(wanted).items():
        try:
            if name not in had:
                await _claim(cluster, name, before)
        except Fatal as error:
            raise InvalidConfig({key: f"{name.reference} cannot be read: {error}"}) from None


async def _claim(cluster: Cluster, name: Name, claimant: Spec) -> None:
    while True:
        entry = entry_of(row := cluster.vault.row(name))
        claims = _open_claims(cluster, entry.claims)
        if claims.get(claimant.name, -2) >= claimant.revision:
            return
        claims[claimant.name] = claimant.revision
        if await submit(cluster, holding(row, entry.model_copy(update={"claims": claims}))):
            return


def _open_claims(cluster: Cluster, claims: dict[str, int]) -> dict[str, int]:
    return {name: start for name, start in claims.items() if cluster.specs[name].revision <= start}


async def settle_claims(cluster: Cluster, row: Spec) -> None:
    """After this, each claimant's change either is seen here or can never be stored."""
    claimants = [cluster.specs[name] for name in _open_claims(cluster, entry_of(row).claims)]
    await asyncio.gather(*(submit(cluster, claimant) for claimant in claimants))


async def restart_users(cluster: Cluster, name: Name) -> None:
    """Any number of workers may do this at once: a run's id tells which edit began it."""
    while is_stored(row := cluster.vault.row(name)) and (edit := entry_of(row).restarting):
        users = [user for user in cluster.vault.users().get(name, ()) if isinstance(user, str)]
        await asyncio.gather(*(_restart(cluster, user, edit) for user in users))
        while is_stored(row := cluster.vault.row(name)) and entry_of(row).restarting == edit:
            await submit(cluster, holding(row, entry_of(row).model_copy(update={"restarting": ""})))


async def _restart(cluster: Cluster, connector: str, edit: str) -> None:
    run = {"run": edit + uuid4().hex, "task_runs": {}}
    while (spec := cluster.specs[connector]).exists and not spec.run.startswith(edit):
        if await submit(cluster, spec.model_copy(update=run)):
            return


async def apply_once_usable(connector: str, apply: Callable[[], Awaitable[None]]) -> None:
    """For a connector file: the worker must run before what the file names can be stored."""
    logged = ""
    while True:
        try:
            return await apply()
        except InvalidConfig as error:
            if str(error) != logged:
                logged = str(error)
                log.error("The file of connector %s is not applied yet: %s", connector, error)
        await asyncio.sleep(CHECK_SECONDS)


async def _forget_deleted(cluster: Cluster) -> None:
    """Release 0.2.0 leaves a connector's history, with its old secrets, when it deletes it."""
    for spec in cluster.specs.with_deleted() if cluster.workers else ():
        if spec.history and not spec.exists:
            with suppress(Refusal):
                await submit(cluster, spec.model_copy(update={"history": None}))


async def finish_edits(cluster: Cluster) -> None:
    """For ever, in place of a worker that died between an edit and the restarts."""
    waiting: set[tuple[Name, str]] = set()
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        await _forget_deleted(cluster)
        before, waiting = waiting, set(cluster.vault.unsettled().items())
        for name, _ in before & waiting:
            try:
                await restart_users(cluster, name)
            except TailraceError as error:
                log.warning("Cannot restart the users of %s: %s", name, error)
