"""Which names a batch's records belong under, and the rows that they should become there."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.objects.contents import Contents, Printed
from tailrace.agents.verify.prints import Prints
from tailrace.core.columns import among
from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.escapes import escape_key
from tailrace.targets.objects.labels import Labels, Traits
from tailrace.targets.objects.name_pattern import NamePattern, Parsed
from tailrace.targets.objects.names import QUARTER_SECONDS, File, Label

CACHED_LANES = 1 << 15
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


class Expected(NamedTuple):
    """Of the records that the sink writes."""

    offsets: Int64s
    lanes: Prints
    #: By the ending of each of a file's objects.
    rows: dict[str, Printed]


class Lanes:
    """A lane's number is a hash of its names' lasting part, which holds in this process alone."""

    def __init__(self, check: Check, contents: Mapping[str, Contents]) -> None:
        settings: ArchiveSettings = check.plan.settings
        self._settings, self._naming, self._contents = settings, settings.naming(), contents
        self._formats, self._report = settings.file_formats(), check.report
        self._patterns = [NamePattern(settings, {tp.topic for tp in check.partitions})]
        # A transform may route a record to a topic of any name.
        self._patterns += [NamePattern(settings, None)] if settings.transforms else []
        self.prefixes = self._patterns[-1].prefixes
        self._lane = lru_cache(CACHED_LANES)(self._lane_of)

    def parse(self, name: str) -> Parsed | None:
        return next(filter(None, (pattern.parse(name) for pattern in self._patterns)), None)

    @staticmethod
    def number(parsed: Parsed) -> int:
        return hash(parsed.lane) % 2**64

    def expect(self, records: Records) -> Expected:
        """Raises `Rejected`, for the records that the sink's job would reject."""
        offsets, rows = records.offsets, self._settings.wanted_rows(records)
        with among(np.arange(len(records)) if rows is None else rows):
            records = records if rows is None else records.take(rows)
            labels = Labels.under(self._settings, self._naming, self._formats, records)
        if rows is not None:
            self._report.absent("filtered", records.origin, np.delete(offsets, rows))
        if not len(records):
            return Expected(records.offsets, np.empty(0, np.uint64), {})
        examples = np.zeros(len(labels.distinct), np.int64)
        examples[labels.codes] = records.timestamps // (QUARTER_SECONDS * 1000)
        examples *= self._naming.template.shows_event_time
        each = zip(labels.distinct, examples.tolist(), strict=True)
        lanes = np.array([self._lane(records.origin, *pair) for pair in each], np.uint64)
        printed = {ending: contents.expect(records) for ending, contents in self._contents.items()}
        return Expected(records.offsets, lanes[labels.codes], printed)

    def _lane_of(self, origin: TopicPartition, traits: Traits, quarter: int) -> int:
        topic, folder, _, key, _ = traits
        label = Label(topic, folder, key=escape_key(key))
        name = self._naming.name(origin, _ANY_TIME, File(0, quarter), 0, label)
        parsed = self.parse(name + next(iter(self._formats)))
        assert parsed
        return self.number(parsed)
