"""The steps from a block of input to Kafka, which every way to publish shares."""

from collections.abc import Callable
from typing import NamedTuple

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.compute import compute
from tailrace.core.errors import Unready
from tailrace.core.usage import note_use
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.formats.publish.encoder import Encoded
from tailrace.targets.publish.destination import Batches, Destination
from tailrace.wire.publishing import Publisher
from tailrace.wire.refusals import Refusal

TRANSACTIONAL_PREFIX = f"{INTERNAL_PREFIX}publish-"

Encode = Callable[[Block], tuple[list[Encoded], list[Failed]]]


class Packed(NamedTuple):
    batches: Batches
    failures: list[Failed]
    #: The line after the last one that it covers.
    end: int


async def prepare(block: Block, encode: Encode, destination: Destination) -> Packed:
    while True:
        try:
            pieces, failures = await compute(encode, block)
            break
        except Unready as lacking:
            await lacking.prepare()
    await destination.prepare(piece.records.origin.topic for piece in pieces)
    batches, more = await compute(destination.pack, pieces)
    return Packed(batches, sorted([*failures, *more]), block.end)


class Sender:
    """Counts what is sent, and collects the rows that a broker refuses."""

    def __init__(self, producer: Publisher) -> None:
        self.producer = producer
        self._refused: list[Failed] = []

    async def send(self, batches: Batches) -> None:
        for tp, batch in batches:
            await self.producer.send(tp, batch, self._judge)

    async def flush(self) -> tuple[int, list[Failed]]:
        """How many records were acknowledged since the last flush, and those that were refused."""
        written = await self.producer.flush()
        for topic in {tp.topic for tp in written}:
            note_use(topic)
        refused, self._refused = sorted(self._refused), []
        return sum(len(each.source_offsets) for some in written.values() for each in some), refused

    def _judge(self, refusal: Refusal) -> bool:
        self._refused.append(Failed(refusal.first, f"Kafka refuses it: {refusal.reason}"))
        return True
