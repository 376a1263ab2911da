"""Whether a mirror goes on past a record that it cannot copy, or holds its partition there."""

import logging
from shlex import quote

from tailrace.agents.job import Kafka
from tailrace.core import metrics
from tailrace.core.holds import Held, WayOut
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.refusals import Refusal
from tailrace.wire.rows import Unreadable

#: Of the records that are skipped in one partition and shift, this many are logged.
LOGGED = 10

log = logging.getLogger(__name__)


class Verdicts:
    """For one source partition during one shift."""

    def __init__(
        self, settings: MirrorSettings, kafka: Kafka, origin: TopicPartition, start: Position
    ) -> None:
        #: Why the partition stops, at the earliest record that it cannot pass.
        self.held: Held | None = None
        self._held_at = 0
        self._settings = settings
        self._kafka = kafka
        self._origin = origin
        self._topic_id = start.topic_id
        self._skipped = 0

    def limit(self, end: int) -> int:
        return min(end, self._held_at) if self.held else end

    def on_refusal(self, refusal: Refusal) -> bool:
        cause = f"topic {refusal.target.topic} refuses {self._name(refusal.first, refusal.last)}"
        if refusal.size:
            cause += f", which takes {refusal.size} bytes"
        fix = self._config_that_accepts(refusal)
        return self._passes(refusal.first, f"{cause}: {refusal.reason}", fix, "KAFKA_PRODUCE")

    def on_unreadable(self, batch: Unreadable) -> bool:
        cause = f"{self._name(batch.first, batch.last)} cannot be read: its batch {batch.fault}"
        return self._passes(batch.first, cause, "", "KAFKA_CONSUME")

    def _name(self, first: int, last: int) -> str:
        span = f"offset {first}" if first == last else f"offsets {first} to {last}"
        return f"the record at {self._origin} {span}"

    def _config_that_accepts(self, refusal: Refusal) -> str:
        if refusal.reason.startswith("MESSAGE_TOO_LARGE"):
            config = f"max.message.bytes={(refusal.size or 0) * 2}"
        elif refusal.reason.startswith("INVALID_TIMESTAMP"):
            limits = (
                f"message.timestamp.{side}.max.ms={2**63 - 1}" for side in ("before", "after")
            )
            config = ",".join(limits)
        else:
            return ""
        address, topic = self._kafka.address_of(refusal.target.topic)
        return (
            f"kafka-configs.sh --bootstrap-server {quote(address)} --alter --entity-type topics"
            f" --entity-name {topic} --add-config {config}"
        )

    def _passes(self, offset: int, cause: str, fix: str, stage: str) -> bool:
        way_out = WayOut.of("go on without it", "record", self._origin, self._topic_id, offset)
        held = Held(self._origin, cause, fix, way_out, offset)
        is_approved = self._kafka.sets_aside(held) or held.is_approved(self._settings.resolved)
        if is_approved or self._settings.skips_refused:
            metrics.RECORDS_SKIPPED.labels(self._settings.name, stage).inc()
            self._skipped += 1
            if self._skipped <= LOGGED:
                log.warning("Connector %s goes on, though %s", self._settings.name, cause)
            return True
        if not self.held or offset < self._held_at:
            self.held, self._held_at = held, offset
        return False
