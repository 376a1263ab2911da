"""What objects are called, and which records may share one."""

import re
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property, lru_cache
from typing import NamedTuple

from tailrace.config.pipeline import ReplayGoal
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.escapes import escape

#: Every zone is a whole number of quarter hours from UTC, so a quarter lies within one hour.
QUARTER_SECONDS = 900
QUARTERS_PER_400_YEARS = 146_097 * 96

PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}")
PADDING = (":padding=true", ":padding=false", "")
TIME_UNITS = tuple(f"timestamp:unit={unit}" for unit in ("yyyy", "YYYY", "MM", "dd", "HH"))
_VARIABLES = (
    "topic",
    *(name + padding for name in ("partition", "start_offset") for padding in PADDING),
    *TIME_UNITS,
)
NAME_VARIABLES = (*_VARIABLES, "key")
PREFIX_VARIABLES = (*_VARIABLES, "utc_date", "local_date")


@dataclass(frozen=True)
class Template:
    """Text with `{{variables}}`, and the time that its timestamps show."""

    #: Literal text and variables in turn, with text first and last.
    pieces: tuple[str, ...]
    event_time: bool = False
    zone: tzinfo = UTC

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return self.pieces[1::2]

    def render(self, values: Mapping[str, str], folder: str = "") -> str:
        """With no variable for it, `folder` goes after the last slash, or else in front."""
        if "folder" in self.variables:
            values, folder = {**values, "folder": folder}, ""
        texts = [values[piece] if at % 2 else piece for at, piece in enumerate(self.pieces)]
        last = max((at for at, piece in enumerate(self.pieces) if "/" in piece), default=0)
        above, slash, rest = texts[last].rpartition("/")
        texts[last] = above + slash + folder + rest
        return "".join(texts)

    @cached_property
    def shows_key(self) -> bool:
        return "key" in self.variables

    @cached_property
    def keeps_last(self) -> bool:
        """Each file holds the last record of a key, and is overwritten by the next."""
        return self.shows_key and not any(v.startswith("start_offset") for v in self.variables)

    @cached_property
    def shows_event_time(self) -> bool:
        return self.event_time and any(variable in TIME_UNITS for variable in self.variables)

    def times(self, clock: datetime, event_quarter: int) -> dict[str, str]:
        """The value of each variable that depends on time."""
        quarter = event_quarter if self.event_time else int(clock.timestamp()) // QUARTER_SECONDS
        return {
            **_time_units(quarter, self.zone),
            "utc_date": clock.astimezone(UTC).date().isoformat(),
            "local_date": clock.date().isoformat(),
        }

    def shown(self, values: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(values[variable] for variable in self.variables if variable in values)


@lru_cache(maxsize=1 << 13)
def _time_units(quarter: int, zone: tzinfo) -> Mapping[str, str]:
    # Python's years end at 9999 and Kafka's do not. The calendar repeats every 400 years.
    cycles = max(0, quarter // QUARTERS_PER_400_YEARS - 1)
    time = datetime.fromtimestamp(
        (quarter - cycles * QUARTERS_PER_400_YEARS) * QUARTER_SECONDS, zone
    )
    number = time.year + 400 * cycles
    year = f"+{number}" if number > 9999 else str(number)
    values = (year, year, f"{time.month:02}", f"{time.day:02}", f"{time.hour:02}")
    return dict(zip(TIME_UNITS, values, strict=True))


def split_template(text: str, known: Collection[str]) -> tuple[str, ...]:
    """The pieces of a `Template`. Raises `ValueError` for a variable that is not known."""
    pieces = PLACEHOLDER.split(text)
    pieces[1::2] = [variable.strip() for variable in pieces[1::2]]
    for variable in pieces[1::2]:
        if variable not in known:
            raise ValueError(f"{{{{{variable}}}}} is not one of {', '.join(known)}")
    if any("{{" in literal or "}}" in literal for literal in pieces[::2]):
        raise ValueError("has double braces that do not pair up")
    return tuple(pieces)


class Label(NamedTuple):
    """What a name shows of its records' routing, escaped for a path."""

    topic: str
    folder: str = ""
    #: No name shows it, but records of different shapes cannot share a file.
    shape: str = ""
    key: str = ""


class File(NamedTuple):
    """A file of a cut, known by its first record."""

    start: int
    #: That record's time in quarter hours since the epoch, or 0 if no name shows event time.
    quarter: int
    #: Stands for its label. Empty for the source topic with no folder.
    tag: str = ""


@dataclass(frozen=True)
class Rotation:
    """When all the files of a partition end together. 0 stands for never."""

    #: After so many records in all.
    records: int = 0
    #: Before a record whose time is so much later than the first one's.
    record_interval_ms: int = 0
    #: Before a record whose folder differs from the last one's.
    at_each_folder: bool = False
    #: So long after the first record was read.
    clock_interval_ms: int = 0
    #: At each multiple of this since midnight in `zone`.
    schedule_ms: int = 0
    zone: tzinfo = UTC

    def slot(self, clock: datetime) -> tuple[float, float] | None:
        if not self.schedule_ms:
            return None
        midnight = clock.astimezone(self.zone).replace(hour=0, minute=0, second=0, fold=0)
        start = midnight.timestamp()
        return start, (clock.timestamp() - start) * 1000 // self.schedule_ms


@dataclass(frozen=True)
class Naming:
    """The template groups records into files, and names them unless there is a prefix."""

    template: Template
    prefix: Template | None
    #: Follows a name that is made with the prefix.
    suffix: str
    #: The most records in a file, or 0 for no limit.
    max_records: int
    #: The records of its topic are dead letters, named after the topics that they were from.
    replay: ReplayGoal | None = None
    #: The most bytes of records in a file that has several, or 0 for no limit.
    max_bytes: int = 0
    #: The folder of all records, if it goes by the clock.
    clock_folder: Callable[[datetime], str | None] | None = None
    rotation: Rotation = Rotation()
    #: The width of a padded start offset, and what follows a folder.
    offset_digits: int = 20
    folder_end: str = "/"

    @cached_property
    def needs_event_time(self) -> bool:
        return any(template.shows_event_time for template in self._templates)

    @property
    def shows_suffix(self) -> bool:
        return bool(self.prefix) or self.template.pieces[-1].endswith(self.suffix)

    @cached_property
    def bucket(self) -> Callable[[int], tuple[str, ...]]:
        """Of an event's quarter hour. Records of one cut share a file only if they agree on it."""
        template = self.template
        if not template.shows_event_time:
            return lambda _: ()
        return lru_cache(1 << 15)(lambda at: template.shown(_time_units(at, template.zone)))

    def period(self, clock: datetime) -> object:
        """All that names and rotation take from the wall clock. A cut ends when it changes."""
        shown = [template.shown(template.times(clock, 0)) for template in self._templates]
        return shown, self._folder_at(clock), self.rotation.slot(clock)

    def name(
        self, origin: TopicPartition, clock: datetime, file: File, shared_start: int, label: Label
    ) -> str:
        """The name of `file`, in a cut that opened at `clock`.

        The first files of a label's time buckets share the start of the very first.
        """
        topic, partition = label.topic, str(origin.partition)
        mark = self._replay_mark(origin)
        folder = label.folder or self._folder_at(clock)
        folder = folder and folder + self.folder_end
        template = self.prefix or self.template
        start = file.start if self.prefix or self.max_records else shared_start
        values = template.times(clock, file.quarter) | {"topic": topic, "key": label.key}
        for padding in PADDING:
            padded = padding == PADDING[0]
            values["start_offset" + padding] = str(start).zfill(self.offset_digits * padded)
            values["partition" + padding] = mark + partition.zfill(
                10 * (padded and not self.prefix)
            )
        if self.prefix:
            ending = f"{topic}-{mark}{partition}-{start:020}{self.suffix}"
            return template.render(values) + folder + ending
        return template.render(values, folder)

    def _folder_at(self, clock: datetime) -> str:
        folder = self.clock_folder(clock) if self.clock_folder else None
        return escape(folder) if folder else ""

    def _replay_mark(self, origin: TopicPartition) -> str:
        """Offsets start again in another dead-letter topic, or in one that is made anew."""
        if not self.replay or origin.topic != self.replay.topic:
            return ""
        return f"replay-{zlib.crc32(f'{origin.topic}:{self.replay.topic_id}'.encode()):08x}-"

    @property
    def _templates(self) -> list[Template]:
        return [self.template, self.prefix] if self.prefix else [self.template]
