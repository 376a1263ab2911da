"""Moving consumer groups to a mirror's target, or back to its source."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from tailrace.agents.mirror.checkpoints import Clients, by_group
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.notes import place_of
from tailrace.agents.mirror.passage import Move, Passage, Place, read_groups
from tailrace.agents.mirror.turns import in_turns
from tailrace.agents.mirror.ways import Way, may_be_two_way, way_out
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.failover_report import Outcome, Report
from tailrace.service.flows import Flow, find_flow
from tailrace.service.status import Json
from tailrace.targets.kafka.checkpoint_log import CheckpointLog
from tailrace.targets.kafka.translation import Translation
from tailrace.wire.admin import list_groups
from tailrace.wire.cluster import Cluster
from tailrace.wire.members import active_groups
from tailrace.wire.offsets import GroupOffsets

#: The source counts as down if it takes longer than this to answer at all, or to tell everything.
FIRST_ANSWER_SECONDS, SOURCE_SECONDS = 5.0, 25.0
#: Below the time for which the CLI waits.
REQUEST_SECONDS = 80.0


@dataclass(frozen=True)
class Request:
    back: bool = False
    apply: bool = False
    lower: bool = False
    #: Empty for all that the checkpoint connector chooses.
    groups: Collection[str] = ()


async def fail_over(connectors: Connectors, name: str, request: Request) -> Json:
    return await move_groups(await find_flow(connectors, name), request)


async def move_groups(flow: Flow, request: Request) -> Json:
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            with ExitStack() as stack:
                failover = await asyncio.to_thread(_Failover, flow, request, stack)
                return await failover.run()
    except TimeoutError:
        raise Transient(
            f"no result within {REQUEST_SECONDS:.0f} seconds."
            + " Some groups may have been committed." * request.apply
            + " It is safe to try again, with fewer groups if the clusters are well"
        ) from None


class _Failover:
    def __init__(self, flow: Flow, request: Request, stack: ExitStack) -> None:
        self._flow, self._request = flow, request
        self._clients = clients = Clients(flow.checkpoints, flow.worker, stack)
        self._names = MirrorLink(flow.mirror, flow.worker) if flow.mirror else clients.link
        self._settings = flow.mirror or flow.checkpoints
        self._is_two_way = may_be_two_way(self._settings)
        self._onward = Passage(clients.source, clients.target, may_be_two_way=self._is_two_way)
        self._report = Report(flow.name, request.back, request.apply)

    async def run(self) -> Json:
        clients, request, report = self._clients, self._request, self._report
        moves = await (self._back() if request.back else self._forward())
        destination = clients.source if request.back else clients.admin
        groups = sorted({move.place.group for move in moves})
        current, faults = await read_groups(destination, groups)
        try:
            busy = await active_groups(destination)
        except Transient:  # A commit is refused all the same.
            busy = set()
        commits = by_group(move for move in moves if move.to)

        async def settle(group: str) -> Outcome:
            outcome = Outcome(current.get(group, {}), request.lower, faults.get(group))
            if outcome.error or group in busy:
                return outcome._replace(has_members=group in busy)
            changes = {
                tp: at for tp, at in commits[group].items() if outcome.changes(tp, at.offset)
            }
            if not (request.apply and changes):
                return outcome
            try:
                with closing(GroupOffsets(destination, group)) as offsets:
                    is_accepted = await offsets.advance(changes, lower=request.lower)
            except TailraceError as error:
                return outcome._replace(error=str(error))
            return outcome._replace(has_members=not is_accepted)

        outcomes = dict(zip(groups, await in_turns(settle, groups), strict=True))
        unknown = sorted(set(request.groups).difference(groups))
        report.problems += [
            f"group {group} has no offsets in the mirrored topics" for group in unknown
        ]
        if not (groups or unknown):
            report.problems.append("no chosen group has offsets in the mirrored topics")
        return await compute(report.json, moves, outcomes)

    async def _forward(self) -> list[Move]:
        source, report = self._clients.source, self._report
        places: list[Place] = []
        try:
            await asyncio.wait_for(source.refresh([]), FIRST_ANSWER_SECONDS)
            async with asyncio.timeout(SOURCE_SECONDS):
                places, faults = await self._places(source, self._onward, self._way_out)
        except (TailraceError, TimeoutError) as error:
            report.source_fault = str(error) or "it does not answer"
            places = await self._last_known()
            if not places:
                raise Conflict(
                    f"the source is down ({report.source_fault}), and {self._advice()}"
                ) from None
        else:
            report.live = {place.group for place in places}
            if faults:
                places += [at for at in await self._last_known() if at.group not in report.live]
                report.problems += faults
            if not self._flow.has_checkpoints:
                report.warnings.append(f"if the source goes down, {self._advice()}")
            elif misnamed := self._misnamed(places):
                report.warnings.append(
                    f"the checkpoint connector takes another topic for the copy of {misnamed}, so"
                    " nothing tells where its groups stand if the source goes down: give it the"
                    " mirror's replication policy and transforms"
                )
        return await self._onward.moves(places)

    def _misnamed(self, places: Iterable[Place]) -> str | None:
        name_of = self._flow.checkpoints.target_topic
        names = {at.origin.topic: at.destination.topic for at in places if not at.is_return}
        return next((topic for topic, copy in names.items() if name_of(topic) != copy), None)

    async def _back(self) -> list[Move]:
        clients, report = self._clients, self._report
        try:
            await asyncio.wait_for(clients.source.refresh([]), FIRST_ANSWER_SECONDS)
        except (Transient, TimeoutError) as error:
            raise Transient(
                f"a failback needs the source: {str(error) or 'it does not answer'}"
            ) from None
        topics = await clients.source.find(self._settings.topics)
        ways = {
            way.topic: Way(name, True, way.problem)
            for name in topics
            if (way := self._way_out(name))
        }
        passage = Passage(clients.admin, clients.source, may_be_two_way=self._is_two_way)
        places, faults = await self._places(clients.admin, passage, ways.get)
        report.live = {place.group for place in places}
        report.problems += faults
        moves = await passage.moves(places)
        return moves if self._request.lower else await self._unless_unmoved(moves, report.live)

    async def _unless_unmoved(self, moves: list[Move], groups: Collection[str]) -> list[Move]:
        """A group that has got no further than it was sent stays where it was on the source.

        Translating there and back would pass the records that the copy never had or has deleted.
        """
        places, faults = await self._onward.places(groups, self._way_out)
        if faults:
            raise Fatal(next(iter(faults.values())))
        sent = await self._onward.moves(await self._onward.with_inverses(places))
        starts = {(at.group, at.destination): (at.offset, to.offset) for at, to, _ in sent if to}
        kept = []
        for move in moves:
            own, sent_to = starts.get((move.place.group, move.place.origin), (0, -1))
            is_unmoved = move.to and move.place.offset <= sent_to
            kept.append(move._replace(to=Translation(own)) if is_unmoved else move)
        return kept

    async def _places(
        self, origin: Cluster, passage: Passage, way_of: Callable[[str], Way | None]
    ) -> tuple[list[Place], list[str]]:
        groups, faults = set(self._request.groups), list[str]()
        if not groups:
            groups, faults = await list_groups(origin)
        places, unread = await passage.places(self._chosen(groups), way_of)
        try:
            self._report.active = await active_groups(origin)
        except Transient as error:
            self._report.warnings.append(f"cannot tell which groups are still active: {error}")
        return await passage.with_inverses(places), [*faults, *unread.values()]

    async def _last_known(self) -> list[Place]:
        target = self._clients.target
        checkpoints = CheckpointLog(target, self._flow.checkpoints.checkpoints_topic)
        await checkpoints.catch_up()

        def chosen() -> list[Place]:
            read = (place_of(*record, target.prefix) for record in checkpoints.latest.items())
            places = [self._checked(at) for at in read if at and self._is_of_flow(at)]
            groups = self._chosen({at.group for at in places})
            return [at for at in places if at.group in groups]

        return await compute(chosen)

    def _checked(self, place: Place) -> Place:
        """The checkpoint connector may lack the mirror's transforms."""
        way = None if place.is_return else self._way_out(place.origin.topic)
        return replace(place, problem=way.problem) if way and way.problem else place

    def _is_of_flow(self, place: Place) -> bool:
        """Several checkpoint connectors may share an alias, and so a topic."""
        topic = place.origin.topic
        if place.is_return:
            return self._flow.checkpoints.original_of(topic) is not None
        if topic:
            return self._way_out(topic) is not None
        settings, copy = self._flow.checkpoints, place.destination.topic
        names = copy, copy.removeprefix(f"{settings.source_alias}{settings.separator}")
        return Way(copy) in map(self._way_out, names)

    def _chosen(self, groups: Iterable[str]) -> set[str]:
        """A group that is named counts even if the connector's filters leave it out."""
        named, settings = self._request.groups, self._flow.checkpoints
        return {each for each in groups if (each in named if named else settings.wants_group(each))}

    def _way_out(self, topic: str) -> Way | None:
        return way_out(self._settings, self._names, topic)

    def _advice(self) -> str:
        topic = self._flow.checkpoints.checkpoints_topic
        if self._flow.has_checkpoints:
            return (
                f"{topic} on the target has no checkpoints of the chosen groups. Reset their"
                " offsets there by time: kafka-consumer-groups.sh --reset-offsets --to-datetime"
            )
        return (
            "nothing tells where groups stand, as this mirror has no checkpoint connector."
            " Create one while the source is up: the mirror's config under another name, with"
            " connector.class=checkpoints. Without it, offsets on the target can only be reset by"
            " time: kafka-consumer-groups.sh --reset-offsets --to-datetime"
        )
