"""What a connector's checker is given."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from tailrace.agents.link import Link
from tailrace.agents.plan import Plan
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.letters import Letters
from tailrace.agents.verify.offsets import Offsets, as_set
from tailrace.agents.verify.ordered import InOrder
from tailrace.agents.verify.report import Presence, Report
from tailrace.agents.verify.request import Request
from tailrace.agents.verify.unordered import ByOffset, Unordered
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.log import read_between

DELETED = "retention deleted these records before they could be read"


@dataclass
class Check:
    plan: Plan
    link: Link
    source: Cluster
    #: The cluster that holds the connector's group: a mirror's target, or else the source.
    home: Cluster
    #: What the target must hold by now, of each partition in scope. Some may be empty.
    spans: Mapping[TopicPartition, range]
    #: As they were before anything was read. They are the claim, and no evidence for it.
    positions: Mapping[TopicPartition, Position]
    #: Every partition that the connector reads, in scope or not.
    partitions: Collection[TopicPartition]
    report: Report
    request: Request
    #: Whether the spans leave out any record that the connector may have delivered.
    is_partial: bool = False
    #: The source topics that compaction may have thinned.
    compacted: Collection[str] = ()
    letters: Letters = field(default_factory=Letters)
    has_rerun_plugins: bool = False

    def by_offset(self) -> ByOffset:
        return ByOffset(self.report, self.compacted)

    def unordered(self) -> Unordered:
        return Unordered(self.report, self.others())

    def keyed(self) -> Keyed:
        return Keyed(self.report, self.others())

    def in_order(self, tp: TopicPartition, where: str = "") -> InOrder:
        order = InOrder(self.report, tp, where)
        order.others = "compacted" if tp.topic in self.compacted else None
        return order

    def others(self) -> Presence | None:
        """Why the target may hold rows that no record of the spans accounts for."""
        return "outside" if self.is_partial else "compacted" if self.compacted else None

    async def ahead(self, *partitions: TopicPartition) -> dict[TopicPartition, range]:
        """From each span's end to its log's, as that is now. By default, of all partitions."""
        ends = await list_offsets(self.source, partitions or self.spans, Edge.STABLE)
        return {tp: range(self.spans[tp].stop, end) for tp, end in ends.items()}

    async def batches(self, tp: TopicPartition, offsets: range) -> AsyncGenerator[RawBatch, None]:
        """The source's committed batches."""
        at = offsets.start
        async with aclosing(read_between(self.source, tp, at, offsets.stop)) as batches:
            async for raw in batches:
                self._passed_over(tp, range(at, min(raw.start, offsets.stop)))
                at = raw.end
                yield raw
        self._passed_over(tp, range(at, offsets.stop))

    def _passed_over(self, tp: TopicPartition, offsets: range) -> None:
        span = self.spans[tp]
        if offsets := range(max(offsets.start, span.start), min(offsets.stop, span.stop)):
            self.report.unchecked(DELETED, tp, offsets)
            self.report.doubt(DELETED, tp, offsets, ["unexpected"])

    def rejected(self, tp: TopicPartition, offsets: Offsets) -> None:
        """Account for records that the connector's steps refuse, and so cannot have delivered."""
        settings = self.plan.settings
        unlettered = (as_set(offsets) & as_set(self.spans[tp])) - self.letters.waiting[tp]
        has_letters = bool(getattr(settings, "dead_letter_topic", None))
        # A mirror's record may have been left out by hand, which leaves no letter.
        is_approved = bool(settings.resolved) and not self.plan.pipeline
        if not has_letters and (settings.tolerance == "all" or is_approved):
            self.report.absent("bad", tp, unlettered)
        elif unlettered and self.letters.gap:
            why = f"these are bad records with no letter, but {self.letters.gap}"
            self.report.unchecked(why, tp, unlettered)
        elif unlettered:
            self.report.problem("missing", tp, unlettered)
            self.report.note("some missing records are bad ones that have no dead letter")


#: What `Connector.verifier` names. It tells `check.report` what it finds, and writes nothing.
Checker = Callable[[Check], Awaitable[None]]
