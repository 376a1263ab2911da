"""Reading, altering and resetting a connector's offsets."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tailrace.agents.plan import Plan
from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import Position, TopicPartition
from tailrace.service import offsets_shapes as shapes
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.offsets_changes import Change, consequences
from tailrace.service.offsets_seat import take_seat
from tailrace.service.offsets_site import Place, Scope, Site, visit
from tailrace.service.status import Json
from tailrace.tables.specs import Spec
from tailrace.wire.admin import Edge

READ_SECONDS, CHANGE_SECONDS = 30.0, 80.0
IF_LATE = "; it may have taken effect, and can be repeated"

#: The next offset to read of each partition, or None to reset it.
Wanted = Mapping[TopicPartition, int | None]
Choose = Callable[[Site], Awaitable[Wanted]]

log = logging.getLogger(__name__)


async def read_offsets(plan: Plan) -> Json:
    """In Connect's shape. The plan need not be that of a stored connector."""
    if follows_file(plan):
        from tailrace.service.offsets_files import read_positions

        return {"offsets": await read_positions(plan, READ_SECONDS)}
    if not plan.connector.has_job:
        return {"offsets": []}
    async with visit(plan, READ_SECONDS) as site:
        positions = await site.positions(site.partitions())
        offsets = {tp: at.offset for tp, at in positions.items() if not at.is_reset}
        return {"offsets": shapes.entries(site, offsets)}


async def alter_offsets(
    connectors: Connectors, name: str, body: Mapping[str, Any], *, dry_run: bool = False
) -> Json:
    """`body` is that of Connect's PATCH."""
    given = shapes.listed(body)
    if follows_file(await connectors.plan(name)):
        return await _change_files(connectors, name, given, dry_run)

    async def choose(site: Site) -> Wanted:
        return shapes.parse_entries(site, given)

    return await _change(connectors, name, choose, "altered", dry_run)


async def seek_offsets(
    connectors: Connectors, name: str, scope: Scope, place: Place, *, dry_run: bool = False
) -> Json:
    if isinstance(place, int) and scope.topic is None:
        raise InvalidConfig({"to": "is an offset, which needs a topic"})

    async def choose(site: Site) -> Wanted:
        return await site.offsets_at(site.partitions(scope), place)

    return await _change(connectors, name, choose, "altered", dry_run)


async def reset_offsets(
    connectors: Connectors, name: str, scope: Scope | None = None, *, dry_run: bool = False
) -> Json:
    async def choose(site: Site) -> Wanted:
        return dict.fromkeys(site.partitions(scope))

    plan = await connectors.plan(name)
    if scope in (None, Scope()) and follows_file(plan):
        return await _change_files(connectors, name, None, dry_run)
    if scope in (None, Scope()) and not plan.connector.has_job:
        _require_stopped(await connectors.spec(name), dry_run)
        return {"message": "This connector keeps no offsets.", "changes": []}
    return await _change(connectors, name, choose, "reset", dry_run)


def follows_file(plan: Plan) -> bool:
    return bool(plan.connector.feed and getattr(plan.settings, "file", None))


async def _change_files(
    connectors: Connectors, name: str, given: list[Any] | None, dry_run: bool
) -> Json:
    from tailrace.service.offsets_files import change_positions, parse_positions

    spec, plan = await connectors.spec(name), await connectors.plan(name)
    _require_stopped(spec, dry_run)
    wanted = None if given is None else parse_positions(plan, given)
    confirm = None if dry_run else partial(_require_unchanged, connectors, spec)
    changing = change_positions(plan, wanted, CHANGE_SECONDS, "" if dry_run else IF_LATE, confirm)
    changes = await asyncio.shield(changing)
    effects = [
        f"{each[effect]} bytes of {each['filename']} are {told}."
        for each in changes
        for effect, told in (("repeats", "published again"), ("skips", "skipped"))
        if each[effect]
    ]
    return _reply(name, "reset" if given is None else "altered", effects, changes, dry_run)


async def _require_unchanged(connectors: Connectors, spec: Spec) -> None:
    if (await connectors.spec(spec.name)).revision != spec.revision:
        raise Conflict(f"Connector {spec.name} was resumed or changed meanwhile: try again")


def _require_stopped(spec: Spec, dry_run: bool) -> None:
    if spec.state != "STOPPED" and not dry_run:
        problem = f"connector {spec.name} must be in the STOPPED state for its offsets to change"
        raise InvalidConfig({"state": f"{problem}, and is {spec.state}: stop it first"})


async def _change(
    connectors: Connectors, name: str, choose: Choose, done: str, dry_run: bool
) -> Json:
    spec = await connectors.spec(name)
    plan = await connectors.plan(name)
    _require_stopped(spec, dry_run)
    if follows_file(plan):
        raise InvalidConfig({"offsets": f"connector {name} follows a file: alter its position"})
    if not plan.connector.has_job:
        raise InvalidConfig({"offsets": f"connector {name} reads no partitions, and keeps none"})

    async def run() -> list[Change]:
        async with visit(plan, CHANGE_SECONDS, "" if dry_run else IF_LATE) as site:
            wanted = await choose(site)
            # What can be refused is, before the group is disturbed or a copy is created.
            changes = await _changes(site, wanted, await site.positions(wanted))
            if dry_run or not wanted:
                return changes
            async with take_seat(site) as seat:
                # From here on, a task that is resumed waits, and then reads the new positions.
                await _require_unchanged(connectors, spec)
                if site.is_mirror:
                    await _make_copies(site, [change.origin for change in changes])
                changes = await _changes(site, wanted, await seat.positions(wanted))
                if changes:
                    await seat.save({change.origin: change.after for change in changes})
                return changes

    # A client that hangs up must not part the group's offsets from their durable copy.
    changes = await asyncio.shield(run())
    effects = [*consequences(plan.settings, changes)]
    return _reply(name, done, effects, [each.described() for each in changes], dry_run)


def _reply(name: str, done: str, effects: list[str], changes: list[Json], dry_run: bool) -> Json:
    verb = f"would be {done}" if dry_run else f"have been {done} successfully"
    sentences = [f"The offsets for this connector {verb}.", *effects]
    if not dry_run:
        log.warning("Connector %s: %s", name, " ".join(sentences))
    return {"message": " ".join(sentences), "changes": changes}


async def _make_copies(site: Site, partitions: list[TopicPartition]) -> None:
    """A group keeps offsets only for topics that exist."""
    copies = [*map(site.link.at_home, partitions)]
    if not all(map(site.home.knows, copies)):
        found = await site.link.discover(site.source, site.home)
        if unready := [tp for tp in partitions if tp.partition >= found.topics.get(tp.topic, 0)]:
            raise Conflict(f"{unready[0]} has no copy: {'; '.join(found.problems[:3])}")
        await site.home.await_partitions(copies, site.home.knows)


async def _changes(
    site: Site, wanted: Wanted, positions: Mapping[TopicPartition, Position]
) -> list[Change]:
    """A partition with no position needs no reset."""
    partitions = sorted(
        tp for tp, offset in wanted.items() if offset is not None or tp in positions
    )
    starts = await site.offsets_at(partitions, Edge.EARLIEST)
    firsts = await site.offsets_at(partitions, site.link.first_edge)
    ends = await site.offsets_at(partitions, Edge.END)
    names = {site.link.home_topic(tp.topic) for tp in partitions}
    copies = await site.home.refresh(names) if site.is_mirror else {}
    changes = []
    for tp in partitions:
        before, offset = positions.get(tp), wanted[tp]
        if is_reset := offset is None:
            offset = firsts[tp]
        elif not (starts[tp] <= offset <= ends[tp] or (before and before.offset == offset)):
            span = f"can go on from offsets {starts[tp]} to {ends[tp]}"
            raise InvalidConfig({"offset": f"{tp} {span}, and not from {offset}"})
        assert offset is not None
        copy = copies.get(site.link.home_topic(tp.topic))
        ids = site.source.topics[tp.topic].id, copy.id if copy else ""
        changes.append(Change.of(tp, before, offset, ids, is_reset=is_reset))
    return changes
