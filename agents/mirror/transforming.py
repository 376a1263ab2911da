"""From fetched bytes to a mirror's job, through its transforms."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tailrace.agents.bad_records import BadRecords, name_record
from tailrace.agents.failures import Failure
from tailrace.agents.intake import ConvertingIntake, Prepared
from tailrace.agents.mirror.chain import Chain, are_same
from tailrace.core.compute import compute
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.batches import CODEC_MASK, RawBatch
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.packing import pack
from tailrace.wire.rows import Unreadable

_TOLERATE = "set errors.tolerance=all"

#: Takes a source partition, a partition other than its copy, and the first offset to go there.
#: It makes that one ready, or raises `Held`.
Admit = Callable[[TopicPartition, TopicPartition, int], Awaitable[None]]


class Recalled(Held):
    """A record was refused when later ones had gone to other partitions, so all were aborted."""

    offset: int

    def __init__(self, held: Held, offset: int) -> None:
        super().__init__(held.partition, held.cause, held.fix, held.way_out, offset)


@dataclass(frozen=True, slots=True)
class Routed:
    """What the transforms have made of a stretch of one partition."""

    origin: TopicPartition
    end: int
    #: By target partition. A `RawBatch` is unchanged, and is then the only share.
    shares: Mapping[TopicPartition, Records | RawBatch]
    codec: int = 0
    #: It is one record that may be refused, and so gets a transaction without its neighbours.
    is_suspect: bool = False

    def __len__(self) -> int:
        return sum(map(len, self.shares.values()))

    def packed(self, records: Records, size_limit: int) -> list[Outgoing]:
        return list(pack(records, self.codec, size_limit))


class MirrorIntake(ConvertingIntake):
    _settings: MirrorSettings

    def __init__(
        self,
        settings: MirrorSettings,
        positions: Mapping[TopicPartition, Position],
        holds: Mapping[TopicPartition, Held],
        admit: Admit,
        report: Callable[[str | None], None],
        sets_aside: Callable[[Held], bool] = lambda held: False,
    ) -> None:
        """`holds` are those of the shift before."""
        super().__init__(settings, BadRecords(settings.name, settings), report)
        self._keeps_originals = True
        self._positions = positions
        self._admit = admit
        self._sets_aside = sets_aside
        self._chains: dict[str, Chain] = {}
        self._suspects = {
            tp: held.offset if isinstance(held, Recalled) else positions[tp].offset
            for tp, held in holds.items()
            if tp in positions
        }

    async def prepare(self, raw: RawBatch) -> AsyncGenerator[Prepared, None]:
        name = self._settings.policy_topic(raw.origin.topic)
        route = self._settings.route(name)
        if not (len(raw.headers) and (route.steps or route.merged)):
            yield Prepared(raw, len(raw.data))
        elif route.merged:
            shares = {raw.origin._replace(topic=route.merged): raw}
            yield await self._admitted(Routed(raw.origin, raw.end, shares), len(raw.data))
        else:
            if name not in self._chains:
                self._chains[name] = Chain.of(name, route.steps, self._settings.formats)
            for stretch in self._stretches(raw):
                async with aclosing(self._transformed(stretch, self._chains[name])) as pieces:
                    async for piece in pieces:
                        yield piece

    def _stretches(self, raw: RawBatch) -> Iterator[RawBatch]:
        """Each has one codec, and a suspect record has one to itself."""
        codecs = raw.headers["attributes"] & CODEC_MASK
        edges = {*raw.headers["base"][1:][np.diff(codecs) != 0].tolist()}
        if (suspect := self._suspects.get(raw.origin)) is not None:
            edges |= {suspect, suspect + 1}
        inner = sorted(edge for edge in edges if raw.start < edge < raw.end)
        for start, end in pairwise([raw.start, *inner, raw.end]):
            yield raw.since(start).until(end)

    async def _transformed(self, raw: RawBatch, chain: Chain) -> AsyncGenerator[Prepared, None]:
        at = raw.start
        while at < raw.end:
            rest, stop = raw.since(at), None
            if not len(rest.headers):
                yield Prepared(rest, 0)
                return
            try:
                async with aclosing(self._converted(rest, chain)) as pieces:
                    async for prepared in pieces:
                        routed = await compute(self._routed, rest, prepared, chain)
                        yield await self._admitted(routed, prepared.nbytes)
                        at, stop = routed.end, prepared.stop
            except Unreadable as batch:
                way_out = self._way_out(raw.origin, batch.first, "that batch")
                held = Held(raw.origin, str(batch), _TOLERATE, way_out, batch.first)
                if not self._is_approved(held):
                    raise held from None
                at = (await self._skip_batch(raw.since(at), batch)).end
                yield Prepared(RawBatch.empty(raw.origin, rest.start, at), 0)
            if stop:
                assert prepared.originals is not None
                await self._pass(prepared.originals, stop[:1])
                yield Prepared(RawBatch.empty(raw.origin, at, at + 1), 0)
                at += 1

    def _routed(self, raw: RawBatch, prepared: Prepared, chain: Chain) -> Routed:
        result = prepared.batch
        assert isinstance(result, Records) and prepared.originals is not None
        shares: Mapping[TopicPartition, Records | RawBatch] = chain.share_out(result)
        start, end = result.start, result.end
        if len(shares) == 1 and are_same(result, prepared.originals.between(start, end)):
            shares = dict.fromkeys(shares, raw.since(start).until(end))
        codec = int(raw.headers[0]["attributes"]) & CODEC_MASK
        return Routed(raw.origin, end, shares, codec, start == self._suspects.get(raw.origin))

    async def _admitted(self, routed: Routed, nbytes: int) -> Prepared:
        origin = routed.origin
        copy = origin._replace(topic=self._settings.target_topic(origin.topic))
        for target, share in routed.shares.items():
            if target != copy:
                first = share.start if isinstance(share, RawBatch) else int(share.offsets[0])
                await self._admit(origin, target, first)
        return Prepared(routed, nbytes)

    async def _pass(self, originals: Records, failure: Failure) -> None:
        """Raise `Held` at a rejected record, unless leaving it out has been approved."""
        offset = int(failure.offsets[0])
        way_out = self._way_out(originals.origin, offset, "it")
        fix = f"change the transforms, or {_TOLERATE}"
        held = Held(originals.origin, name_record(originals, failure, 0), fix, way_out, offset)
        if not self._is_approved(held):
            await self._bad.stop_at(originals, failure)
            raise held
        await self._bad.skip(originals, failure)

    def _is_approved(self, held: Held) -> bool:
        return self._sets_aside(held) or held.is_approved(self._settings.resolved)

    def _way_out(self, tp: TopicPartition, offset: int, what: str) -> WayOut:
        at = self._positions[tp]
        return WayOut.of(f"go on without {what}", "rejected", tp, at.topic_id, at.era, offset)
