"""Verifying a transfer into Kafka: each message is there once, and each key's last comes last."""

from contextlib import aclosing
from typing import NamedTuple

import numpy as np

from tailrace.agents.transfer.front import Parsed
from tailrace.agents.transfer.streams import CLIENT_ID
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.mirror_copy import opened
from tailrace.agents.verify.prints import Prints, of_column, of_rows, salted
from tailrace.agents.verify.report import Report
from tailrace.agents.verify.source import read_ahead, read_source
from tailrace.agents.verify.transfer.doubts import doubt_in, note_foreign_rows
from tailrace.agents.verify.transfer.parsing import parsing
from tailrace.agents.verify.unordered import Unordered
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.targets.streams.messages import Messages, Missing, Room
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.log import read_between
from tailrace.wire.topics import DEFAULT_MAX_MESSAGE_BYTES, topic_traits

ORDER = "of the order of messages, only that each key's last comes last was checked"


class _Topic(NamedTuple):
    partitions: list[TopicPartition]
    may_be_compacted: bool


async def verify(check: Check) -> None:
    report, of_lasts = check.report, Report(check.spans)
    with Cluster(check.plan.settings.target_client(check.plan.worker), CLIENT_ID) as cluster:
        async with (
            check.unordered() as every,
            Keyed(of_lasts, "outside") as lasts,
            Keyed(report, is_log=True) as survivors,
        ):
            every.others = every.others or "foreign"
            stream = _Stream(check, cluster, every, lasts, survivors)
            async with parsing(check, stream.take) as take:
                await read_source(check, take)
                await stream.read_topics()
                await read_ahead(check, take)
    _tell_lasts(report, of_lasts)
    for name in stream.shortened:
        doubt_in(report, name, ["missing"], f"retention has deleted messages of {name}")
    report.note(ORDER)
    note_foreign_rows(report)


def _tell_lasts(report: Report, of_lasts: Report) -> None:
    """A key's wrong last message is a changed one if the right one is missing, or else early."""
    for tp, tally in of_lasts.tallies.items():
        missing = report.having("missing", tp)
        for (kind, where), offsets in tally.problems.items():
            if kind == "changed":
                report.problem(kind, tp, offsets & missing, where)
            elif kind == "reordered":
                report.problem(kind, tp, offsets - missing, where)


class _Stream:
    def __init__(
        self, check: Check, cluster: Cluster, every: Unordered, lasts: Keyed, survivors: Keyed
    ) -> None:
        """Of a compacted topic, only the `survivors` are sure to be there."""
        #: The topics that have lost their start.
        self.shortened: set[str] = set()
        self._check, self._cluster = check, cluster
        self._every, self._lasts, self._survivors = every, lasts, survivors
        self._rooms: dict[str, Room] = {}
        self._topics: dict[str, _Topic] = {}

    async def take(self, parsed: Parsed, is_due: bool) -> None:
        while True:
            try:
                return await compute(self._expect, parsed, is_due)
            except Missing as missing:
                await self._look_up(missing.topic)

    async def read_topics(self) -> None:
        for name, topic in self._topics.items():
            if not topic.partitions:
                continue
            starts = await list_offsets(self._cluster, topic.partitions, Edge.EARLIEST)
            # Committed messages may lie behind another partition's open transaction.
            ends = await list_offsets(self._cluster, topic.partitions, Edge.END)
            self.shortened |= {name} if any(starts.values()) else set()
            for tp in topic.partitions:
                async with aclosing(read_between(self._cluster, tp, 0, ends[tp])) as batches:
                    async for raw in batches:
                        async for records in opened(raw):
                            await compute(self._found, name, records)

    async def _look_up(self, name: str) -> None:
        cluster, report = self._cluster, self._check.report
        found = (await cluster.refresh([name])).get(name)
        if name in cluster.denied:
            raise Fatal(f"there is no right to read topic {name}")
        topic, room = _Topic([], False), Room(1, DEFAULT_MAX_MESSAGE_BYTES)
        if found:
            traits = await topic_traits(cluster, name)
            partitions = [TopicPartition(name, number) for number in found.leaders]
            topic = _Topic(partitions, traits.may_be_compacted)
            room = Room(len(partitions), traits.max_batch_size)
        if topic.may_be_compacted:
            report.unchecked(
                f"{name} may be compacted, so only each key's last message is compared"
            )
        self._topics[name], self._rooms[name] = topic, room

    def _expect(self, parsed: Parsed, is_due: bool) -> None:
        tp, messages = parsed.records.origin, Messages(self._check.plan.settings, self._rooms, 0)
        for name, share in messages.shares(parsed.records, parsed.failed, parsed.changes):
            message = _Prints.of(name, share)
            keyed = message.with_keys()
            by_key = tp, keyed.offsets, keyed.keys, keyed.prints, is_due, name
            if self._topics[name].may_be_compacted:
                self._survivors.expect(*by_key, keyed.are_tombstones)
                continue
            self._every.expect(tp, message.offsets, message.prints, is_due, name)
            self._lasts.expect(*by_key)
        for changes in messages.set_aside:
            self._check.report.absent("bad", tp, changes.sources["offset"].to_numpy())

    def _found(self, name: str, records: Records) -> None:
        message = _Prints.of(name, records)
        keyed = message.with_keys()
        if self._topics[name].may_be_compacted:
            self._survivors.found(keyed.keys, keyed.prints, name, keyed.are_tombstones)
        else:
            self._every.found(message.prints, name)
            self._lasts.found(keyed.keys, keyed.prints, name)


class _Prints(NamedTuple):
    offsets: Int64s
    #: 0 for no key.
    keys: Prints
    prints: Prints
    are_tombstones: Flags

    @classmethod
    def of(cls, topic: str, records: Records) -> "_Prints":
        """A message bears the time at which it was sent, so that does not count."""
        keys = of_column(records.key)
        prints = of_rows({"key": keys, "value": records.value, "headers": records.headers})
        keys = salted(keys, topic) * (keys != 0)
        return cls(
            records.offsets, keys, salted(prints, topic), np.asarray(records.value.is_null())
        )

    def with_keys(self) -> "_Prints":
        return _Prints(*(column[self.keys != 0] for column in self))
