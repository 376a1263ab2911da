"""Saving all that is needed to rebuild a cluster."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from importlib.metadata import version
from typing import TypeVar

from tailrace.agents.plan import plan_of
from tailrace.config.export import FORMAT, MARK
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.plugins import on_plugin_thread
from tailrace.service.connectors import Conflict
from tailrace.service.export_format import Item, Progress
from tailrace.service.export_positions import Homes
from tailrace.service.offsets import READ_SECONDS
from tailrace.service.offsets_site import answering
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.vault import is_stored

T = TypeVar("T")
#: Passes one part of the reply on.
Emit = Callable[[Json], Awaitable[None]]

AT_ONCE = 16


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    queue = iter(items)

    async def take_turns() -> None:
        for item in queue:
            await work(item)

    await together(*(take_turns() for _ in range(AT_ONCE)))


async def export(cluster: Cluster, emit: Emit) -> None:
    """Emits a `header`, and then each `item`. Connectors run on meanwhile."""
    async with asyncio.timeout(READ_SECONDS):
        await cluster.catch_up(cluster.specs)
    rows = [row for row in cluster.specs.with_deleted() if row.exists or is_stored(row)]
    header = {MARK: FORMAT, "time": time.time(), "version": version("tailrace")}
    await emit({"header": header | {"cluster": cluster.settings.group}})
    with Homes() as homes:
        await for_each(rows, partial(_export_row, cluster, homes, emit))


async def _export_row(cluster: Cluster, homes: Homes, emit: Emit, row: Spec) -> None:
    try:
        item = await compute(Item.of, row, cluster.vault.keyring)
    except Fatal as error:
        raise Conflict(f"{row.name} cannot be exported: {error}") from None
    if row.exists:
        try:
            plan = await on_plugin_thread(plan_of, row, cluster.settings)
            async with answering(plan, READ_SECONDS):
                kept = await homes.kept(plan)
            item.progress = await compute(kept.progress) if kept else Progress()
        except TailraceError as error:
            item.problem = cluster.scrubber.scrub(f"its positions could not be read: {error}")
    await emit({"item": await compute(item.model_dump)})
