"""Taking an Iceberg sink over from Java, whose offsets may be ahead of its tables."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial

from tailrace.agents.link import SinkLink
from tailrace.config.clients import connector_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.base import Catalog, blocking
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.takeover import settings as keys
from tailrace.targets.iceberg.takeover.control import Backlog, ControlTopic, Marks
from tailrace.targets.iceberg.takeover.tables import (
    LET_JAVA_FINISH,
    Debt,
    Lack,
    LastCommit,
    highest,
    last_commit,
    tables_ahead,
)
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import Committed, GroupOffsets

log = logging.getLogger(__name__)

CHECK_THE_TABLES = "Check that the tables have the last records below the group's offsets"
Offsets = dict[TopicPartition, int]


@dataclass
class Findings:
    #: What can be committed for the Java sink.
    unfinished: list[tuple[Debt, Lack]] = field(default_factory=list)
    #: Why rows may be missing even then, each with what to do.
    doubts: list[str] = field(default_factory=list)
    backlogs: dict[ControlTopic, Backlog] = field(default_factory=dict)


class Takeover:
    """`check` changes nothing. Any number of tasks may `finish` at once, or start it again."""

    def __init__(self, settings: IcebergSettings, worker: WorkerSettings, stack: ExitStack) -> None:
        self._settings = settings
        self._worker = worker
        self._stack = stack
        self._opened: Catalog | None = None
        self._fork_group = settings.fork_group or f"cg-control-{settings.name}"
        self.names_fork = bool(settings.fork_group) or settings.connector_class == keys.FORK_CLASS

    async def check(self) -> Findings:
        """Raises `Transient` while the Java sink's coordinator runs or a transaction is open."""
        findings, refusal = Findings(), None
        try:
            forks = [self._fork_group] if await self._read_fork_offsets() else []
            for group in dict.fromkeys([self._settings.group, *forks]):
                control = ControlTopic(self._cluster, self._settings.control_topic, group)
                findings.backlogs[control] = await control.backlog()
        except Fatal as error:
            refusal = str(error)
        for control, backlog in findings.backlogs.items():
            await self._assess(control, backlog, findings)
        if refusal or not all(backlog.is_whole for backlog in findings.backlogs.values()):
            findings.doubts += await self._blind_spots(findings.backlogs, refusal)
        findings.doubts = list(dict.fromkeys(findings.doubts))
        return findings

    async def finish(self) -> None:
        """Commit what the Java sink left. Raises `Fatal` if rows may be missing even then."""
        findings = await self.check()
        self.stop_at(findings.doubts)
        for debt, _ in findings.unfinished:
            if files := await blocking(debt.pay, await self._catalog(), self.stop_at):
                rows = sum(file.metrics.record_count for file in files)
                log.info("Committed %d rows that the Java sink left to table %s", rows, debt.table)
        for control, backlog in findings.backlogs.items():
            if backlog.done or backlog.has_records:
                try:
                    await control.close_backlog(backlog)
                except Fatal as error:
                    self.stop_at([f"{error}. Allow READ on group {control.coordinator}"])

    def stop_at(self, doubts: list[str]) -> None:
        if doubts and self._settings.takeover != "force":
            raise Fatal(
                f"cannot take over from the Java sink: {'; '.join(doubts)}."
                f" To go on as things are, set {keys.TAKEOVER_KEY}=force"
            )
        for doubt in doubts:
            log.warning("Connector %s goes on, although %s", self._settings.name, doubt)

    async def fork_offsets(self, partitions: Collection[TopicPartition] = ()) -> Offsets:
        """Tabular's sink commits these first, and the connector's group in a second transaction."""
        try:
            return await self._read_fork_offsets(partitions)
        except Fatal as error:
            self.stop_at([f"{error}. Allow DESCRIBE on group {self._fork_group}"])
            return {}

    async def forgotten_offsets(self, group: GroupOffsets) -> list[str]:
        """A doubt if the group has no offsets, though the Java sink has written under its name."""
        if await group.read_all() or (self.names_fork and await self.fork_offsets()):
            return []
        last = await self._last_commit() if self._settings.tables else None
        if not (last and last.java_key):
            return []
        return [
            f"it has written table {last.table}, but group {self._settings.group} has no offsets,"
            " so rows would be doubled or missed. Set them with kafka-consumer-groups.sh, or"
            " name the group of Tabular's sink in iceberg.control.group-id"
        ]

    async def tables_ahead(self, floors: Mapping[str, int]) -> list[str]:
        """Those whose rows the Java sink would double, going on from these offsets by log."""
        return await blocking(tables_ahead, await self._catalog(), self._settings, floors)

    async def hand_to_fork(self, offsets: Mapping[TopicPartition, Committed]) -> bool:
        """Tabular's sink goes on from its second group. False while that has members."""
        with closing(GroupOffsets(self._cluster, self._fork_group)) as group:
            return await group.advance({tp: Committed(at.offset, "") for tp, at in offsets.items()})

    async def _assess(self, control: ControlTopic, backlog: Backlog, findings: Findings) -> None:
        if backlog.unreadable:
            cause = f"the control record at {backlog.unreadable[0]} cannot be read"
            findings.doubts.append(f"{cause}. {LET_JAVA_FINISH}")
        by_table, marks = defaultdict(list), highest()
        for event in backlog.events:
            by_table[event.written.table].append(event)
        for table, events in by_table.items():
            debt = Debt(table, self._settings.branch(table), events, control.key, backlog.ends)
            lack = await blocking(debt.assess, await self._catalog())
            findings.doubts += [lack.doubt] if lack.doubt else []
            findings.unfinished += [(debt, lack)] if lack.files else []
            marks = highest(marks, lack.marks)
        if marks and await control.is_shorter_than(marks):
            findings.doubts.append(_made_anew(control))

    async def _blind_spots(
        self, backlogs: Mapping[ControlTopic, Backlog], refusal: str | None
    ) -> list[str]:
        """What cannot be seen matters only if the Java sink may be what moved the offsets."""
        last = await self._last_commit()
        if last and not last.java_key:
            return []
        if refusal:
            return [
                f"its control topic is out of reach: {refusal}. Allow READ on that topic and its"
                f" coordinator's group, or set {keys.CONTROL_CLIENT_PREFIX}* as it had them"
            ]
        suspects = [
            (control, backlog, last.marks if last else {})
            for control, backlog in backlogs.items()
            if (control.key == last.java_key if last else backlog.done or backlog.has_records)
        ]
        if last and not suspects:
            return [
                f"it committed table {last.table} under {last.java_key}. Set iceberg.control.topic"
                " and iceberg.control.group-id as it had them"
            ]
        return [doubt for suspect in suspects if (doubt := await _lost_records(*suspect))]

    async def _read_fork_offsets(self, partitions: Collection[TopicPartition] = ()) -> Offsets:
        try:
            with closing(GroupOffsets(self._cluster, self._fork_group)) as offsets:
                found = await (offsets.read(partitions) if partitions else offsets.read_all())
        except Fatal:
            if self.names_fork:
                raise
            return {}
        return {tp: at.offset for tp, at in found.items()}

    async def _last_commit(self) -> LastCommit | None:
        groups = (self._settings.group, self._fork_group)
        spellings = {prefix + group for group in groups for prefix in ("", self._worker.prefix)}
        return await blocking(last_commit, await self._catalog(), self._settings, spellings)

    async def _catalog(self) -> Catalog:
        self._opened = self._opened or await blocking(open_catalog, self._settings)
        return self._opened

    @cached_property
    def _cluster(self) -> Cluster:
        settings, layer = self._settings, self._settings.control_client
        try:
            client = connector_client(
                "consumer", settings, self._worker, layer, keys.CONTROL_CLIENT_PREFIX
            )
        except InvalidConfig as error:
            raise Fatal(str(error)) from None
        return self._stack.enter_context(Cluster(client, f"connector-takeover-{settings.name}"))


async def _lost_records(control: ControlTopic, backlog: Backlog, marks: Marks) -> str | None:
    what = f"its control topic {control.topic}"
    if not backlog.ends:
        return f"{what} does not exist, and alone knew of uncommitted files. {CHECK_THE_TABLES}"
    if await control.is_shorter_than(marks):
        return _made_anew(control)
    for index, start in backlog.starts.items():
        if start > (done := backlog.done.get(index, marks.get(index, 0))):
            return (
                f"{what} has lost offsets {done} to {start - 1} of partition {index}, which may"
                f" have named uncommitted files. {CHECK_THE_TABLES}"
            )
    return None


def _made_anew(control: ControlTopic) -> str:
    return f"its control topic {control.topic} was made anew after a commit. {CHECK_THE_TABLES}"


class IcebergLink(SinkLink):
    def __init__(self, settings: IcebergSettings, worker: WorkerSettings) -> None:
        super().__init__(settings, worker)
        self._takes_over = settings.takeover != "off"
        self._takeover = partial(Takeover, settings, worker)

    async def inherited_positions(
        self, offsets: Mapping[TopicPartition, int]
    ) -> Mapping[TopicPartition, Position]:
        if not self._takes_over:
            return {}
        with ExitStack() as stack:
            takeover = self._takeover(stack)
            # First, as it waits for the transactions that `finish` must see.
            forks = await takeover.fork_offsets(offsets)
            await takeover.finish()
        return {tp: Position(offset) for tp, offset in forks.items() if offset > offsets[tp]}

    async def first_positions(
        self, source: Cluster, home: Cluster, partitions: Collection[TopicPartition]
    ) -> Mapping[TopicPartition, Position]:
        if not self._takes_over:
            return {}
        with ExitStack() as stack:
            takeover = self._takeover(stack)
            if takeover.names_fork and (forks := await takeover.fork_offsets(partitions)):
                await takeover.finish()
                return {tp: Position(offset) for tp, offset in forks.items()}
            group = stack.enter_context(closing(GroupOffsets(home, self.group)))
            takeover.stop_at(await takeover.forgotten_offsets(group))
        return {}
