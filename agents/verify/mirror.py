"""The mirror's checker: each record's key, value, headers and timestamp, in order."""

import math
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import numpy as np

from tailrace.agents.intake import Prepared
from tailrace.agents.mirror.chain import Chain
from tailrace.agents.mirror.loops import without_echoes
from tailrace.agents.mirror.transforming import MirrorIntake, Routed
from tailrace.agents.preview import nothing
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.lockstep import are_identical
from tailrace.agents.verify.mirror_copy import Copy, offsets_of, opened
from tailrace.agents.verify.reruns import Rerunning
from tailrace.agents.verify.source import Refusals, by_dueness, for_each
from tailrace.agents.verify.topics import compaction
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.batches import RawBatch

#: How many partitions the records of one source partition may go to.
MAX_TARGETS = 200


async def verify(check: Check) -> None:
    async def verify_partition(tp: TopicPartition) -> None:
        try:
            await _Partition(check, tp, policies).verify()
        except TailraceError as error:
            check.report.unchecked(str(error), tp, check.spans[tp])

    due = [tp for tp, span in check.spans.items() if span]
    policies = await compaction(check.home, {check.link.home_topic(tp.topic) for tp in due})
    await for_each(due, verify_partition)


class _Intake(Rerunning, MirrorIntake):
    refusals: Refusals

    def _routed(self, raw: RawBatch, prepared: Prepared, chain: Chain) -> Routed:
        result, originals = prepared.batch, prepared.originals
        assert isinstance(result, Records) and originals is not None
        self.refusals.note_read(originals.between(result.start, result.end).offsets, result.offsets)
        return super()._routed(raw, prepared, chain)


class _Partition:
    def __init__(self, check: Check, tp: TopicPartition, policies: dict[str, bool | None]) -> None:
        self._check, self._tp, self._policies = check, tp, policies
        settings = check.plan.settings.model_copy(update={"retry_timeout_ms": 0})
        self._route = settings.route(settings.policy_topic(tp.topic))
        self._home = check.link.at_home(tp)
        self._refusals = Refusals(check, tp)
        self._intake = _Intake(settings, {}, {}, nothing, lambda _: None)
        self._intake.check, self._intake.refusals = check, self._refusals
        self._intake.leave_bad_records_to(self._refusals)
        self._copies: dict[TopicPartition, Copy] = {}
        #: No copy of the span lies before the target's first record that is as late.
        self._since: int | None = None

    async def verify(self) -> None:
        check, tp = self._check, self._tp
        if check.request.since is not None and not self._route.steps:
            self._since = await self._first_time(check.request.since)
        if not (self._route.steps or self._route.merged):
            held = await (await self._new_copy(self._home)).locate()
            offsets = range(check.spans[tp].start, (await check.ahead(tp))[tp].stop)
            if await are_identical(check, tp, self._batches(offsets), self._home, held):
                return
        async with AsyncExitStack() as stack:
            await self._open(stack, self._home)
            async with aclosing(self._shares(check.spans[tp])) as shares:
                async for target, records in shares:
                    if copy := self._copies.get(target) or await self._open(stack, target):
                        await compute(self._expect, copy, records)
            for copy in self._copies.values():
                await copy.read()
            await self._expect_ahead()

    async def _first_time(self, since: int) -> int | None:
        """A span may start with older records, if the broker found a transaction's marker."""
        async with aclosing(self._shares(self._check.spans[self._tp])) as shares:
            async for _, records in shares:
                if len(records):
                    return None if (first := int(records.timestamps[0])) < 0 else min(since, first)
        return since

    async def _expect_ahead(self) -> None:
        """As much as the targets can hold, and not a whole backlog."""
        room = sum(math.inf if each.may_compact else each.count for each in self._copies.values())
        ahead = (await self._check.ahead(self._tp))[self._tp]
        async with aclosing(self._shares(ahead)) as shares:
            async for target, records in shares:
                if copy := self._copies.get(target):
                    await compute(self._expect, copy, records)
                    if (room := room - len(records)) <= 0:
                        return

    def _expect(self, copy: Copy, records: Records) -> None:
        for share, is_due in by_dueness(self._check, records):
            copy.expect(share, is_due)

    async def _new_copy(self, target: TopicPartition) -> Copy:
        check, settings, tp = self._check, self._check.plan.settings, self._tp
        if target.topic not in self._policies:
            self._policies |= await compaction(check.home, [target.topic])
        # Only a name that says where its records came from is the mirror's alone.
        own_name = f"{settings.source_alias}{settings.separator}{tp.topic}"
        is_shared = target != tp._replace(topic=own_name) or settings.is_shared(tp.topic)
        return Copy(check, tp, target, self._policies[target.topic], is_shared, self._since)

    async def _open(self, stack: AsyncExitStack, target: TopicPartition) -> Copy | None:
        if len(self._copies) >= MAX_TARGETS:
            why = f"its records go to over {MAX_TARGETS} partitions: verify a shorter time"
            self._check.report.unchecked(why, self._tp)
            return None
        copy = self._copies[target] = await self._new_copy(target)
        await stack.enter_async_context(copy.comparing())
        return copy

    async def _batches(self, offsets: range) -> AsyncGenerator[RawBatch, None]:
        check, tp = self._check, self._tp
        async with aclosing(check.batches(tp, offsets)) as batches:
            async for raw in batches:
                kept = await without_echoes(check.plan.settings, check.source, check.home, raw)
                if len(kept.headers) < len(raw.headers):
                    await compute(self._note_echoes, raw, kept)
                yield kept

    def _note_echoes(self, raw: RawBatch, kept: RawBatch) -> None:
        is_echo = ~np.isin(raw.headers["base"], kept.headers["base"])
        echoes = offsets_of(replace(raw, headers=raw.headers[is_echo]))
        self._refusals.note_read(echoes, echoes)
        self._check.report.absent("echo", self._tp, echoes)

    async def _shares(self, offsets: range) -> AsyncGenerator[tuple[TopicPartition, Records], None]:
        """The records as the mirror would write them, with the partition that they go to."""
        async with aclosing(self._batches(offsets)) as batches:
            async for raw in batches:
                async with aclosing(self._intake.prepare(raw)) as pieces:
                    async for prepared in pieces:
                        batch = prepared.batch
                        assert isinstance(batch, Routed | RawBatch)
                        shares = batch.shares if isinstance(batch, Routed) else {self._home: batch}
                        for target, share in shares.items():
                            async for records in opened(share):
                                self._refusals.note_read(records.offsets, records.offsets)
                                yield target, records
