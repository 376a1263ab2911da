"""Which of a connector's records are dead letters, and which of those a replay has delivered."""

from collections import defaultdict

import pyarrow.compute as pc
from pyroaring import BitMap64

from tailrace.agents.letter import CONNECT_PREFIX, OWN_HEADER, letters_in
from tailrace.config.connector import ConnectorSettings
from tailrace.core.headers import last_header
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records


class Letters:
    def __init__(self) -> None:
        #: By the record's first partition: the offsets with a letter that no replay has passed.
        self.waiting: dict[TopicPartition, BitMap64] = defaultdict(BitMap64)
        self._passed: dict[TopicPartition, BitMap64] = defaultdict(BitMap64)
        #: Why some letters may not be known.
        self.gap: str | None = None

    def replayed(self, tp: TopicPartition) -> BitMap64:
        """These must be in the target, after records that followed them in the source."""
        return self._passed[tp] - self.waiting[tp]

    def take(self, records: Records, settings: ConnectorSettings, replayed_until: int) -> None:
        letters, topic = [*letters_in(records, settings)], records.origin.topic
        names = OWN_HEADER, CONNECT_PREFIX + "connector.name"
        own, connects = (last_header(records.headers, name).is_null() for name in names)
        if pc.and_(own, connects).true_count:
            self.gap = f"some dead letters in {topic} do not say which record they are"
        for row, letter in letters:
            tp = TopicPartition(letter.topic, letter.partition)
            if letter.can_be_replayed and records.offsets[row] < replayed_until:
                self._passed[tp].add(letter.offset)
            elif letter.skipped:
                self.waiting[tp].add(letter.offset)
