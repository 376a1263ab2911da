"""Having a connector take up what it has set aside: dead letters, and held partitions."""

import time
from collections.abc import Mapping
from typing import Any

from tailrace.core.compute import compute
from tailrace.core.holds import letter_token, lettered_places
from tailrace.service.connectors import Conflict, Connectors, NotFound, existing
from tailrace.service.holds import (
    Choice,
    Resolving,
    described,
    holding_reports,
    holds_in,
    why_unresolvable,
)
from tailrace.service.letters import letter_box
from tailrace.service.mirror_replay import replay_mirror
from tailrace.service.runs import restart_all
from tailrace.service.skips import require_letter_rights
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import Hold
from tailrace.tables.specs import Spec
from tailrace.wire.cluster import attempts

#: After an approval, restarted tasks may take this long to meet their other faults again.
REHOLD_SECONDS = 15.0


async def replay(connectors: Connectors, name: str) -> Json:
    """Have the tasks read the letters so far that they have not replayed. They restart.

    A mirror's letters are replayed here and now instead.
    """
    reply: Json = {}

    async def edit(_: Spec) -> Mapping[str, Any]:
        plan = await connectors.plan(name)
        async with letter_box(plan) as box:
            goal = await box.goal() if plan.pipeline else None
        ends = enumerate(goal.ends if goal else ())
        if not plan.pipeline and (end := await replay_mirror(plan)):
            ends = enumerate([end])
        reply["topic"] = plan.settings.letter_topic.name
        reply["until"] = [{"partition": index, "offset": end} for index, end in ends]
        return {"replay": str(goal)} | restart_all() if goal else {}

    await connectors.amend(name, edit)
    return reply


async def resolve(cluster: Cluster, name: str, choice: Choice, *, dry_run: bool) -> Json:
    """Approve the ways out of some holds."""
    connectors = Connectors(cluster)
    reply: Json = {"name": name, "dry_run": dry_run}

    async def edit(spec: Spec) -> Mapping[str, Any]:
        holds = await _await_holds(cluster, spec, choice, REHOLD_SECONDS)
        resolving = Resolving.of(holds, choice)
        if not any(resolving):
            others = f"; `tailrace holds` lists {len(holds)} that it does" if holds else ""
            raise NotFound(f"Connector {name} does not hold back {choice}{others}")
        if not resolving.approved:
            raise Conflict(why_unresolvable(resolving.remaining))
        if lettered_places(hold.token for hold in resolving.approved):
            await require_letter_rights(await connectors.plan(name))
        reply.update({part: described(each) for part, each in resolving._asdict().items()})
        return {} if dry_run else _approval(spec, resolving)

    await connectors.amend(name, edit)
    return reply


async def skip(cluster: Cluster, name: str, choice: Choice, *, dry_run: bool) -> Json:
    """Approve as a dead letter the record that each chosen partition is stuck at."""
    connectors = Connectors(cluster)
    reply: Json = {"name": name, "dry_run": dry_run}

    async def edit(spec: Spec) -> Mapping[str, Any]:
        # Only a record that is named is waited for. Otherwise a repeat would take the next one.
        patience = 0 if choice.offset is None else REHOLD_SECONDS
        holds = await _await_holds(cluster, spec, choice, patience)
        stuck = [hold for hold in holds if hold.offset is not None and choice.covers(hold)]
        if not stuck:
            at = f"a record of {choice}" if choice.topic else "a record"
            others = f"; `tailrace holds` lists {len(holds)} other faults" if holds else ""
            raise NotFound(f"Connector {name} is not stuck at {at}{others}")
        plan = await connectors.plan(name)
        reply["skipped"] = [_skipped(hold, plan.settings.letter_topic.name) for hold in stuck]
        await require_letter_rights(plan)
        return {} if dry_run else _approval(spec, Resolving([*map(_with_letter, stuck)], []))

    await connectors.amend(name, edit)
    return reply


def _with_letter(hold: Hold) -> Hold:
    return hold._replace(token=letter_token(hold.partition, hold.offset or 0, hold.token))


def _skipped(hold: Hold, letter_topic: str) -> Json:
    place = {"topic": hold.topic, "partition": hold.partition, "offset": hold.offset}
    return place | {"reason": hold.cause, "dead_letter_topic": letter_topic}


def _approval(spec: Spec, resolving: Resolving) -> Mapping[str, Any]:
    """Every task restarts, since the rebalance may give a held partition to any of them."""
    tokens = resolving.tokens_after(spec.resolved)
    return {"resolved": tokens, "resolved_at": time.time()} | restart_all()


async def _await_holds(cluster: Cluster, spec: Spec, choice: Choice, patience: float) -> list[Hold]:
    """All of them, once a chosen one shows or the last approval is `patience` seconds old."""
    if existing(spec).state != "RUNNING":
        raise Conflict(f"Connector {spec.name} is {spec.state}, and so holds nothing: resume it")
    await cluster.catch_up(cluster.statuses)
    async for _ in attempts(patience - abs(time.time() - spec.resolved_at)):
        holds = await compute(holds_in, holding_reports(cluster, spec))
        if any(map(choice.covers, holds)):
            break
    return holds
