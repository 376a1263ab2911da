"""What Kafka and the target show of a cutover: Connect's own status runs ahead of its tasks."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from tailrace.agents import stored
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.predecessor import Predecessor
from tailrace.agents.mirror.saved import saved_positions
from tailrace.agents.plan import Plan
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.handback import Handback
from tailrace.service.iceberg_takeover import check_takeover
from tailrace.service.moving_import import BY_HAND, is_mirror
from tailrace.service.status import Json
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.connect_group import members_of
from tailrace.wire.offsets import GroupOffsets

if TYPE_CHECKING:
    from tailrace.agents.iceberg_takeover import Takeover


def is_iceberg(plan: Plan) -> bool:
    """Without loading Iceberg's libraries for other connectors."""
    return hasattr(plan.settings, "fork_group")


class Group:
    """A connector's group. A sink shares it with its twin."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        if plan.connector.feed:
            raise Conflict(f"Connector {plan.settings.name} has no group, and {BY_HAND}")
        self._plan = plan
        self._stack = stack
        # Checkpoints and heartbeats have no link of their own.
        kind = MirrorLink if isinstance(plan.settings, MirrorSettings) else plan.connector.link
        self._link = link = kind(plan.settings, plan.worker)
        client_id = f"connector-adminclient-{plan.settings.name}"
        self._source = stack.enter_context(Cluster(link.source, client_id))
        self._home = stack.enter_context(Cluster(link.home, client_id))
        self._offsets = stack.enter_context(closing(GroupOffsets(self._home, link.group)))

    async def sink_offsets(self) -> list[Json] | None:
        """As Connect lists them. For another kind, it only shows that the target answers."""
        committed = await self._offsets.read_all()
        if self._plan.connector.kind != "sink":
            return None
        return [
            {
                "partition": {"kafka_topic": self._home.prefix.full(topic), "kafka_partition": n},
                "offset": {"kafka_offset": at.offset},
            }
            for (topic, n), at in sorted(committed.items())
        ]

    async def occupants(self) -> list[str]:
        members = await members_of(self._home, self._link.group)
        return [f"group {self._link.group} still has members"] if members else []

    async def mirror_maker(self) -> list[str]:
        plan = self._plan
        java = Predecessor(plan.settings, plan.worker, self._source, self._home, self._stack)
        await self._source.refresh([])
        running = await java.running()
        return [f"a worker of group {running.group} still has a task of it"] if running else []

    async def has_positions(self) -> bool:
        committed = await self._offsets.read_all()
        return any(stored.from_metadata(tp, at.metadata) for tp, at in committed.items())

    async def unsettled(self) -> list[str]:
        """Why a Java sink, which knows the group's offsets alone, would go on at a wrong place."""
        committed = await self._offsets.read_all()
        problems = [
            f"an upload of {tp} is unfinished"
            for tp, at in committed.items()
            if (position := stored.from_metadata(tp, at.metadata)) and position.pending
        ]
        saved = await saved_positions(self._home, self._link.group)
        topics = await self._home.refresh(tp.topic for tp in {*saved, *committed})
        problems += [
            f"Kafka has forgotten the offset of {tp}"
            for tp, at in saved.items()
            if tp not in committed and tp.topic in topics and at.topic_id == topics[tp.topic].id
            if self._link.selects(tp.topic)
        ]
        # One that never came to a position, as for want of its catalog, has written nothing.
        if is_iceberg(self._plan) and (saved or await self.has_positions()):
            floors = {
                f"{topics[topic].id or topic}/{n}": at.offset
                for (topic, n), at in committed.items()
                if topic in topics
            }
            ahead = await self._takeover().tables_ahead(floors)
            problems += [f"table {name} has rows beyond the group's offsets" for name in ahead]
        return problems

    async def share_with_fork(self) -> None:
        """Tabular's sink reads its offsets from a second group."""
        is_fork = is_iceberg(self._plan) and self._takeover().names_fork
        if is_fork and not await self._takeover().hand_to_fork(await self._offsets.read_all()):
            raise Conflict("The second group of Tabular's sink still has members")

    def _takeover(self) -> "Takeover":
        from tailrace.agents.iceberg_takeover import Takeover

        return Takeover(self._plan.settings, self._plan.worker, self._stack)


async def connect_drain(connectors: Connectors, name: str) -> Json:
    """`waiting` may pass by itself, and `problems` will not."""
    plan = await connectors.plan(name)
    with ExitStack() as stack:
        group, problems = Group(plan, stack), []
        waiting = await (group.mirror_maker() if is_mirror(plan) else group.occupants())
        if not waiting and is_iceberg(plan) and plan.settings.takeover != "off":
            found = await check_takeover(plan)
            if found["state"] == "waiting":
                waiting = found["problems"]
            elif plan.settings.takeover != "force":
                problems = found["problems"]
        return {"waiting": waiting, "problems": problems, "offsets": await group.sink_offsets()}


async def own_drain(connectors: Connectors, name: str) -> Json:
    """For a mirror, `offsets` are what Connect must be given."""
    plan = await connectors.plan(name)
    reply: Json = {"waiting": [], "problems": [], "offsets": None}
    with ExitStack() as stack:
        group = Group(plan, stack)
        if waiting := await group.occupants():
            return reply | {"waiting": waiting}
        if is_mirror(plan):
            return reply | {"offsets": await Handback(plan.settings, plan.worker, stack).offsets()}
        return reply | {"problems": await group.unsettled()} if plan.pipeline else reply


async def own_start(connectors: Connectors, name: str) -> Json:
    plan = await connectors.plan(name)
    with ExitStack() as stack:
        has_begun = not plan.connector.has_job or await Group(plan, stack).has_positions()
    holds = (await connectors.holds(name))["holds"]
    held = [f"topic {h['topic']} partition {h['partition']} is held: {h['cause']}" for h in holds]
    return {"begun": has_begun, "held": held}
