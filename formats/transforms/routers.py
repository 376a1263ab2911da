"""The transforms that change a record's topic."""

from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core.errors import InvalidConfig
from tailrace.core.parts import Part
from tailrace.formats.json.faults import refuse
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.date_patterns import DatePattern
from tailrace.formats.transforms.date_printing import print_dates
from tailrace.formats.transforms.regex import JavaRegex, java_regex, java_replacement
from tailrace.formats.transforms.settings import TransformSettings


class RegexRouterSettings(TransformSettings):
    may_be_blank = ("replacement",)

    regex: JavaRegex = key("regex", REQUIRED, "A Java regular expression for whole topic names.")
    replacement: str = key(
        "replacement", REQUIRED, "The new name, in which $1 or ${name} stands for a group."
    )

    @model_validator(mode="after")
    def _sound_replacement(self) -> Self:
        try:
            java_replacement(self.replacement, java_regex(self.regex))
        except ValueError as error:
            raise InvalidConfig({"replacement": str(error)}) from None
        return self


def _routed(part: Part, names: list[str], choices: NDArray[np.integer]) -> Part:
    return replace(part, topics=pa.array(names, pa.string()).dictionary_encode().take(choices))


def _rename(settings: RegexRouterSettings, topic: str) -> str:
    regex = java_regex(settings.regex)
    template = java_replacement(settings.replacement, regex)
    return regex.sub(template, topic, 1) if regex.fullmatch(topic) else topic


def _route_by_regex(settings: RegexRouterSettings, part: Part) -> Part:
    names = [_rename(settings, topic) for topic in part.topics.dictionary.to_pylist()]
    return _routed(part, names, part.topics.indices.to_numpy())


class TimestampRouterSettings(TransformSettings):
    may_be_blank = ("topic.format", "timestamp.format")

    template: str = key("topic.format", "${topic}-${timestamp}", "The new name.")
    pattern: DatePattern = key(
        "timestamp.format", "yyyyMMdd", "The SimpleDateFormat pattern of ${timestamp}, in UTC."
    )


def _route_by_time(settings: TimestampRouterSettings, part: Part) -> Part:
    refuse(part.timestamps < 0, "the record has no timestamp")
    dates = print_dates(part.timestamps, settings.pattern).dictionary_encode()
    topics, times = part.topics.dictionary.to_pylist(), dates.dictionary.to_pylist()
    codes = part.topics.indices.to_numpy().astype(np.int64) * len(times) + dates.indices.to_numpy()
    pairs = pa.array(codes).dictionary_encode()
    names = [
        settings.template.replace("${topic}", topics[topic]).replace("${timestamp}", times[time])
        for topic, time in (divmod(pair, len(times)) for pair in pairs.dictionary.to_pylist())
    ]
    return _routed(part, names, pairs.indices.to_numpy())


REGEX_ROUTER = Transform(RegexRouterSettings, _route_by_regex, rename=_rename)
TIMESTAMP_ROUTER = Transform(TimestampRouterSettings, _route_by_time)
