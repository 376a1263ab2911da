"""Having a connector take up what it has set aside: dead letters, and held partitions."""

import time
from collections.abc import Mapping
from typing import Any

from tailrace.core.compute import compute
from tailrace.service.connectors import Conflict, Connectors, NotFound, existing
from tailrace.service.holds import Choice, Resolving, described, holds_in, why_unresolvable
from tailrace.service.letters import letter_box
from tailrace.service.runs import restart_all
from tailrace.service.status import Json, running_reports
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import Hold
from tailrace.tables.specs import Spec
from tailrace.wire.cluster import attempts

#: After an approval, restarted tasks may take this long to meet their other faults again.
REHOLD_SECONDS = 15.0


async def replay(connectors: Connectors, name: str) -> Json:
    """Have the tasks read the letters so far that they have not replayed. They restart."""
    reply: Json = {}

    async def edit(_: Spec) -> Mapping[str, Any]:
        plan = await connectors.plan(name)
        async with letter_box(plan) as box:
            goal = await box.goal()
        ends = enumerate(goal.ends if goal else ())
        reply["topic"] = plan.settings.dead_letter_topic
        reply["until"] = [{"partition": index, "offset": end} for index, end in ends]
        return {"replay": str(goal)} | restart_all() if goal else {}

    await connectors.amend(name, edit)
    return reply


async def resolve(cluster: Cluster, name: str, choice: Choice, *, dry_run: bool) -> Json:
    """Approve the ways out of some holds.

    Every task restarts, since the rebalance may give a held partition to any of them.
    """
    reply: Json = {"name": name, "dry_run": dry_run}

    async def edit(spec: Spec) -> Mapping[str, Any]:
        if existing(spec).state != "RUNNING":
            raise Conflict(f"Connector {name} is {spec.state}, and so holds nothing: resume it")
        holds = await _await_holds(cluster, spec, choice)
        resolving = Resolving.of(holds, choice)
        if not any(resolving):
            others = f"; `tailrace holds` lists {len(holds)} that it does" if holds else ""
            raise NotFound(f"Connector {name} does not hold back {choice}{others}")
        if not resolving.approved:
            raise Conflict(why_unresolvable(resolving.remaining))
        reply.update({part: described(each) for part, each in resolving._asdict().items()})
        tokens = resolving.tokens_after(spec.resolved)
        approval = {"resolved": tokens, "resolved_at": time.time()} | restart_all()
        return {} if dry_run else approval

    await Connectors(cluster).amend(name, edit)
    return reply


async def _await_holds(cluster: Cluster, spec: Spec, choice: Choice) -> list[Hold]:
    """All of them, once a chosen one shows or there is no reason to expect one."""
    await cluster.catch_up(cluster.statuses)
    async for _ in attempts(REHOLD_SECONDS - abs(time.time() - spec.resolved_at)):
        holds = await compute(holds_in, [*running_reports(cluster, spec).values()])
        if any(map(choice.covers, holds)):
            break
    return holds
