"""Reading back, from an object's name, what a sink's settings put there."""

import re
from collections.abc import Collection
from typing import NamedTuple

from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.names import PADDING, TIME_UNITS

_MARK = "\0"
_REPLAY = r"replay-[0-9a-f]{8}-"
_DATES = ("utc_date", "local_date")


class Parsed(NamedTuple):
    topic: str
    #: Both are -1 where names do not show them.
    partition: int
    start: int
    #: Which of a file's objects it is.
    ending: str
    #: The name without its ending, and without what depends on when its file began.
    lane: str
    is_replay: bool


class NamePattern:
    def __init__(self, settings: ArchiveSettings, topics: Collection[str] | None) -> None:
        """With no `topics`, any text may stand for the topic."""
        self._settings, self._naming = settings, settings.naming()
        pieces = self._pieces()
        self._topics = sorted(topics or (), key=len, reverse=True)
        #: Between them they start every name. None starts another.
        self.prefixes = _outermost({self._prefix(pieces, topic) for topic in topics or [""]})
        parts, self._groups = [re.escape(pieces[0])], set[str]()
        self._passing: list[str] = []
        for variable, text in zip(pieces[1::2], pieces[2::2], strict=True):
            parts += self._expression(variable), re.escape(text)
        endings = "|".join(map(re.escape, settings.file_formats()))
        self._pattern = re.compile(f"{''.join(parts)}(?P<ending>{endings})", re.DOTALL)
        self.shows_place = {"partition", "start"} <= self._groups

    def parse(self, name: str) -> Parsed | None:
        if not (match := self._pattern.fullmatch(name)):
            return None
        kept, at = [], 0
        for group in self._passing:
            if match[group] is not None:
                kept.append(name[at : match.start(group)])
                at = match.end(group)
        lane = _MARK.join([*kept, name[at : match.start("ending")]])
        # Aiven's sinks write a key's slashes as they are.
        lane = lane.replace("%2F", "/")
        shown = match.groupdict()
        numbers = int(shown.get("partition", -1)), int(shown.get("start", -1))
        is_replay = bool(shown.get("replay"))
        return Parsed(shown.get("topic", ""), *numbers, shown["ending"], lane, is_replay)

    def _pieces(self) -> list[str]:
        """Literal text and variables in turn."""
        naming = self._naming
        template = naming.prefix or naming.template
        values = {name: f"{_MARK}{name}{_MARK}" for name in template.variables}
        folder = f"{_MARK}folder{_MARK}" * self._settings.has_folders
        if not naming.prefix:
            return template.render(values, folder).split(_MARK)
        variables = ("topic", "partition", "start_offset" + PADDING[0])
        last = "-".join(f"{_MARK}{name}{_MARK}" for name in variables)
        return (template.render(values) + folder + last + naming.suffix).split(_MARK)

    @staticmethod
    def _prefix(pieces: list[str], topic: str) -> str:
        prefix = pieces[0]
        for variable, text in zip(pieces[1::2], pieces[2::2], strict=True):
            if variable != "topic" or not topic:
                break
            prefix += topic + text
        return prefix

    def _expression(self, variable: str) -> str:
        naming, is_padded = self._naming, variable.endswith(PADDING[0])
        match variable.partition(":")[0]:
            case "topic" if "topic" in self._groups:
                return "(?P=topic)"
            case "topic":
                return self._first("topic", "|".join(map(re.escape, self._topics)) or ".+?")
            case "partition":
                digits = "[0-9]{10}" if is_padded and not naming.prefix else "[0-9]{1,10}"
                return self._first("replay", _REPLAY) + "?" + self._first("partition", digits)
            case "start_offset":
                width = max(1, naming.offset_digits * is_padded)
                return self._passes(self._first("start", f"[0-9]{{{width},{max(width, 19)}}}"))
            case "key":
                return ".*?"
            case "folder":
                return self._folder()
            case name if name in _DATES:
                return self._passes("[0-9-]{10}")
        digits = r"(?:[0-9]{4}|\+[0-9]+)" if variable in TIME_UNITS[:2] else "[0-9]{2}"
        return digits if naming.template.event_time and not naming.prefix else self._passes(digits)

    def _folder(self) -> str:
        end = re.escape(self._naming.folder_end)
        if not self._naming.clock_folder:
            return f"(?:.*?{end})??"
        by_clock = self._passes(f"(?:.*?{end})??")
        apart = self._settings.folder_apart
        return f"(?:{re.escape(apart)}{end}|{by_clock})" if apart else by_clock

    def _first(self, group: str, expression: str) -> str:
        """A variable may be shown twice."""
        if group in self._groups:
            return f"(?:{expression})"
        self._groups.add(group)
        return f"(?P<{group}>{expression})"

    def _passes(self, expression: str) -> str:
        self._passing.append(f"passing{len(self._passing)}")
        return f"(?P<{self._passing[-1]}>{expression})"


def _outermost(prefixes: Collection[str]) -> list[str]:
    kept: list[str] = []
    for prefix in sorted(prefixes):
        if not (kept and prefix.startswith(kept[-1])):
            kept.append(prefix)
    return kept
