"""Where a mirror starts a partition for which it has no position."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import ExitStack

from tailrace.agents.mirror import loops, pause
from tailrace.agents.mirror.history import map_history
from tailrace.agents.mirror.predecessor import Predecessor
from tailrace.agents.mirror.proof import SHORTER, Case, last_records, prove
from tailrace.agents.mirror.saved import furthest, saved_positions
from tailrace.config.worker import WorkerSettings
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.alignment import Seam
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster

log = logging.getLogger(__name__)

#: For how long the copies must stand still before they are taken over.
QUIET_SECONDS = 2.0
STOP_IT = "stop MirrorMaker 2, and the copy goes on by itself"

#: A partition that is held is asked about again and again, and a search may read much. This has
#: the last failure of each, with the facts that it rests on.
_doubts: dict[tuple[str, TopicPartition], tuple[object, str]] = {}


async def first_positions(
    settings: MirrorSettings,
    worker: WorkerSettings,
    source: Cluster,
    home: Cluster,
    partitions: Collection[TopicPartition],
) -> dict[TopicPartition, Position | Held]:
    with ExitStack() as stack:
        predecessor = Predecessor(settings, worker, source, home, stack)
        start = _Start(settings, source, home, predecessor, partitions)
        await start.decide()
    return start.outcomes


class _Start:
    def __init__(
        self,
        settings: MirrorSettings,
        source: Cluster,
        home: Cluster,
        predecessor: Predecessor,
        partitions: Collection[TopicPartition],
    ) -> None:
        #: A partition that is missing here starts as `auto.offset.reset` says.
        self.outcomes: dict[TopicPartition, Position | Held] = {}
        self._settings = settings
        self._source = source
        self._home = home
        self._predecessor = predecessor
        self._copies = {tp: tp._replace(topic=settings.target_topic(tp.topic)) for tp in partitions}
        self._logs: dict[TopicPartition, range] = {}
        #: The time of the last record of each copy that was taken over.
        self._last_times: dict[TopicPartition, int] = {}

    async def decide(self) -> None:
        settings, predecessor = self._settings, self._predecessor
        self._logs = await _logs(self._home, self._copies.values())
        measured_at = time.monotonic()
        used = [tp for tp, copy in self._copies.items() if self._logs[copy].stop]
        shared = await loops.two_way(settings, self._source, self._home, used) if used else set()
        used = [tp for tp in used if tp not in shared]
        stored = await predecessor.load() if settings.takes_over else {}
        is_latest = settings.offset_reset == "latest"
        saved = await saved_positions(self._home, settings.group) if stored or is_latest else {}
        renamed = self._under_other_names(saved)
        # MirrorMaker's position speaks of the old copy, unless it has filled the new one too.
        for tp in renamed.keys() - used:
            stored.pop(predecessor.spelt(tp), None)
        contested = [tp for tp in stored if self._is_contested(tp.topic)]
        cases = await self._cases(stored, used) if settings.takes_over else []
        if cases or contested:
            await self._hold_while_running()
        await self._take_over(self._unheld(cases), measured_at)
        for tp in set(used) - {case.source for case in cases} - self.outcomes.keys():
            self._refuse_filled(tp)
        if is_latest:
            self.outcomes = renamed | self.outcomes
            await self._cover_the_pause(contested, saved, used)

    def _under_other_names(
        self, saved: dict[TopicPartition, Position]
    ) -> dict[TopicPartition, Position]:
        """Where the copies that were renamed had come to."""
        earlier, topics = furthest(saved), self._source.topics
        return {
            tp: Position(old[1].offset, old[1].topic_id, old[1].epoch)
            for tp in self._copies
            if tp.topic in topics and (old := earlier.get((topics[tp.topic].id, tp.partition)))
        }

    async def _cover_the_pause(
        self,
        contested: list[TopicPartition],
        saved: dict[TopicPartition, Position],
        used: list[TopicPartition],
    ) -> None:
        stored_at = self._predecessor.stored_at
        ran_at = {tp: stored_at[tp] for tp in contested if tp in stored_at} or self._last_times
        quiet = self._copies.keys() - self.outcomes.keys() - set(used)
        if not (ran_at and quiet):
            return
        if self._last_times or self._has_more(contested, saved) or pause.is_recent(ran_at.values()):
            self.outcomes |= await pause.cover_the_pause(self._source, quiet, ran_at)

    def _has_more(
        self, contested: list[TopicPartition], saved: dict[TopicPartition, Position]
    ) -> bool:
        """Whether this task or another has yet to take a partition over."""
        source, taken = self._source, furthest(saved)
        ids = {source.prefix.full(name): topic.id for name, topic in source.topics.items()}
        return any(
            ids.get(topic) and (ids[topic], index) not in taken for topic, index in contested
        )

    def _is_contested(self, topic: str) -> bool:
        """Every flow copies heartbeats, so they do not show that two flows are the same."""
        spellings = topic, self._source.prefix.short(topic)
        return any(map(self._settings.wants, spellings)) and not topic.endswith("heartbeats")

    async def _cases(
        self, stored: dict[TopicPartition, int], used: list[TopicPartition]
    ) -> list[Case]:
        """The partitions that MirrorMaker may have copied."""
        predecessor = self._predecessor
        syncs = await predecessor.syncs(used)
        lasts = {tp: stored.get(predecessor.spelt(tp)) for tp in self._copies}
        copied = {tp for tp, last in lasts.items() if last is not None}
        copied.update(used if predecessor.has_run else syncs)
        logs = await _logs(self._source, copied)
        stable = await list_offsets(self._source, copied, Edge.STABLE)
        return [
            Case(tp, copy, logs[tp], self._logs[copy], stable[tp], lasts[tp], syncs.get(tp))
            for tp, copy in self._copies.items()
            if tp in copied
        ]

    async def _hold_while_running(self) -> None:
        if running := await self._predecessor.running():
            for tp in self._copies:
                self._hold_beside(tp, f"its group {running.group} has members", running.members)

    def _hold_beside(self, tp: TopicPartition, sign: str, facts: object) -> None:
        effect = "start beside it, which doubles all that it still copies of this partition"
        way_out = WayOut.of(effect, "running", tp, facts)
        self._hold(Held(tp, f"MirrorMaker 2 seems to be running: {sign}", STOP_IT, way_out))

    def _hold(self, held: Held) -> bool:
        """False if its way out has been approved."""
        if not held.is_approved(self._settings.resolved):
            self.outcomes[held.partition] = held
            return True
        log.warning("%s: approved to go on, although %s", held.partition, held.cause)
        return False

    async def _take_over(self, cases: list[Case], measured_at: float) -> None:
        settings = self._settings
        for case in cases:
            facts, doubt = _doubts.get((settings.group, case.source), (None, None))
            case.doubt = doubt if facts == self._facts(case) else None
        if new := [case for case in cases if case.is_open]:
            await asyncio.sleep(measured_at + QUIET_SECONDS - time.monotonic())
            await self._hold_unsettled(new)
            await self._prove(new)
            await self._hold_unsettled(self._unheld(new))
        for case in self._unheld(cases):
            _doubts.pop((settings.group, case.source), None)
            if case.doubt:
                _doubts[settings.group, case.source] = self._facts(case), case.doubt
                self._hold_unproven(case)
        seams = {case: case.seam for case in self._unheld(cases) if case.seam}
        for case, last in (await last_records(self._home, list(seams))).items():
            end = int(last["offset"].max(initial=case.copy_log.start - 1)) + 1
            if len(last):
                self._last_times[case.source] = int(last["time"][0])
            log.info("%s: taking over from MirrorMaker 2 at %d", case.source, seams[case].offset)
            self.outcomes[case.source] = Position(seams[case].offset, target_offset=end)

    def _unheld(self, cases: list[Case]) -> list[Case]:
        return [case for case in cases if case.source not in self.outcomes]

    async def _prove(self, cases: list[Case]) -> None:
        source, home, settings = self._source, self._home, self._settings
        while cases := self._unheld(cases):
            try:
                await prove(source, home, cases)
                await map_history(source, home, settings.group, cases, settings.history_bytes)
            except Held as held:  # One topic may not be read.
                topic = held.partition.topic
                barred = [c.source for c in cases if topic in (c.source.topic, c.copy.topic)]
                if not barred:
                    raise
                self.outcomes |= {tp: Held(tp, held.cause, held.fix) for tp in barred}
            else:
                return

    def _facts(self, case: Case) -> object:
        ids = self._source.topics[case.source.topic].id, self._home.topics[case.copy.topic].id
        return case.source, ids, case.stored, case.sync, case.copy_log.stop

    async def _hold_unsettled(self, cases: list[Case]) -> None:
        """A copy that grows shows that MirrorMaker runs, also for the partitions that are idle."""
        copies = [case.copy for case in cases]
        stable = await list_offsets(self._home, copies, Edge.STABLE)
        ends = await list_offsets(self._home, copies, Edge.END)
        grown = dict.fromkeys(case for case in cases if ends[case.copy] != case.copy_log.stop)
        if sign := next(
            (case.copy for case in grown if case.stored is not None or case.sync), None
        ):
            for tp in self._copies.keys() - self.outcomes.keys():
                self._hold_beside(tp, f"{sign} is growing", self._home.topics[sign.topic].id)
        for case in cases:
            if case in grown and case.stored is None and not case.sync:
                case.seam, case.doubt = None, "another program writes to it"
            elif case in grown:
                cause = f"MirrorMaker 2 seems to be running: {case.copy} is growing"
                self.outcomes[case.source] = Held(case.source, cause, STOP_IT)
            elif stable[case.copy] < ends[case.copy]:
                self.outcomes[case.source] = Held(
                    case.source,
                    f"a transaction of MirrorMaker 2 is still open in {case.copy}",
                    "stop MirrorMaker 2, and wait until its transaction.timeout.ms has passed",
                )

    def _hold_unproven(self, case: Case) -> None:
        if case.stored is None:
            self._refuse_filled(case.source, case.doubt, is_mirrormakers=case.sync is not None)
            return
        offset = case.stored + 1
        if case.doubt == SHORTER:
            offset = case.source_log.start
            effect = "copy the source from its start, after what the copy holds"
        else:
            effect = f"go on from offset {offset}, which may double records or leave some out"
        held = Held(
            case.source,
            f"MirrorMaker 2 stored offset {case.stored} as the last that it copied to {case.copy},"
            f" and the logs do not show where to go on: {case.doubt}",
            "if it crashed, start it, let it copy a record of this partition and stop it cleanly."
            " To ignore its positions, set tailrace.takeover.enabled=false",
            WayOut.of(effect, effect, self._facts(case)),
        )
        if not self._hold(held):
            case.seam = Seam(offset)

    def _refuse_filled(
        self, tp: TopicPartition, doubt: str | None = None, *, is_mirrormakers: bool = False
    ) -> None:
        settings, copy = self._settings, self._copies[tp]
        refused = [store for store in self._predecessor.stores if store.refusal]
        is_expected = is_mirrormakers or any(store.is_named for store in refused)
        is_harmless = settings.offset_reset == "latest" or not self._logs[copy]
        if settings.filled_target == "append" or (is_harmless and not is_expected):
            return
        cause = (
            f"{copy} holds records that this connector did not write. If another mirror did,"
            f" copying from the {settings.offset_reset} offset would double some or leave a gap"
        )
        fix = "set tailrace.filled.target=append to copy all the same"
        if doubt:
            cause += f". MirrorMaker 2 stored no position for it, and {doubt}"
        if refused:
            cause += f". MirrorMaker 2's positions are out of reach ({refused[0].refusal})"
            fix = f"allow reading topic {refused[0].topic}, or {fix}"
        effect = f"copy from the {settings.offset_reset} offset, after those records"
        self._hold(Held(tp, cause, fix, WayOut.of(effect, tp, self._home.topics[copy.topic].id)))


async def _logs(
    cluster: Cluster, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, range]:
    ends = await list_offsets(cluster, partitions, Edge.END)
    starts = await list_offsets(cluster, [tp for tp in partitions if ends[tp]], Edge.EARLIEST)
    return {tp: range(min(starts.get(tp, 0), ends[tp]), ends[tp]) for tp in partitions}
