"""The offsets of a connector that follows a file, in the shape of FileStreamSource's."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from tailrace.agents.plan import Plan
from tailrace.agents.publish.marks import commit_marks, read_marks, sole_writer
from tailrace.core.errors import InvalidConfig
from tailrace.service.offsets_shapes import members
from tailrace.service.offsets_site import answering, whole_number
from tailrace.service.status import Json
from tailrace.targets.publish.destination import producer_client
from tailrace.targets.publish.tail import Mark
from tailrace.wire.cluster import Cluster

#: By file, the position of the next byte to read, or None to forget it.
Wanted = Mapping[str, int | None]


async def read_positions(plan: Plan, seconds: float) -> list[Json]:
    async with answering(plan, seconds):
        with await _connect(plan) as cluster:
            marks = await read_marks(cluster, plan.settings.name)
    return [
        {"partition": {"filename": file}, "offset": {"position": mark.position}}
        for file, mark in sorted(marks.items())
    ]


def parse_positions(plan: Plan, given: list[Any]) -> Wanted:
    wanted: dict[str, int | None] = {}
    for index, entry in enumerate(given):
        field = f"offsets[{index}]"
        partition, offset = members(field, entry, "partition", "offset")
        [file] = members(f"{field}.partition", partition, "filename")
        if not isinstance(file, str) or (offset is not None and file != plan.settings.file):
            problem = "must be the connector's file, as its config spells it"
            raise InvalidConfig({f"{field}.partition.filename": problem})
        if file in wanted:
            raise InvalidConfig({field: "names a file again"})
        if offset is not None:
            [position] = members(f"{field}.offset", offset, "position")
            offset = whole_number(f"{field}.offset.position", position)
        wanted[file] = offset
    return wanted


async def change_positions(
    plan: Plan,
    wanted: Wanted | None,
    seconds: float,
    if_late: str,
    confirm: Callable[[], Awaitable[None]] | None,
) -> list[Json]:
    """None forgets all. `confirm` is awaited once no task can write; with none, it is a dry run."""
    name = plan.settings.name
    async with answering(plan, seconds, if_late):
        with await _connect(plan) as cluster:
            if confirm is None:
                return _changes(wanted, await read_marks(cluster, name))
            async with sole_writer(cluster, plan.settings) as producer:
                await confirm()
                changes = _changes(wanted, await read_marks(cluster, name))
                marks = {
                    file: None if wanted is None or (to := wanted[file]) is None else Mark(to)
                    for file in (each["filename"] for each in changes)
                }
                await commit_marks(producer, name, marks)
                return changes


def _changes(wanted: Wanted | None, marks: Mapping[str, Mark]) -> list[Json]:
    """A position that stays keeps its mark, which knows the file through a rotation."""
    changes = []
    for file, to in (dict.fromkeys(marks) if wanted is None else wanted).items():
        before = marks[file].position if file in marks else None
        if to != before:
            moved = (to or 0) - (before or 0)
            effect = {"repeats": max(0, -moved), "skips": max(0, moved)}
            changes.append({"filename": file, "from": before, "to": to or 0, **effect})
    return changes


async def _connect(plan: Plan) -> Cluster:
    client = await asyncio.to_thread(producer_client, plan.settings, plan.worker)
    return Cluster(client, f"connector-adminclient-{plan.settings.name}")
