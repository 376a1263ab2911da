"""The predicates, and the transform that drops what one selects."""

import numpy as np
import pyarrow.compute as pc

from tailrace.config.keys import REQUIRED, key
from tailrace.core import headers
from tailrace.core.kernels import Flags
from tailrace.core.parts import Part
from tailrace.formats.transforms import Predicate, Transform
from tailrace.formats.transforms.checks import flags
from tailrace.formats.transforms.objects import nulls
from tailrace.formats.transforms.regex import JavaRegex, java_regex
from tailrace.formats.transforms.settings import TransformSettings


class TopicNameMatchesSettings(TransformSettings):
    pattern: JavaRegex = key("pattern", REQUIRED, "A Java regular expression for whole names.")


def _name_matches(settings: TopicNameMatchesSettings, topic: str) -> bool:
    return bool(java_regex(settings.pattern).fullmatch(topic))


def _topic_matches(settings: TopicNameMatchesSettings, part: Part) -> Flags:
    matches = [_name_matches(settings, topic) for topic in part.topics.dictionary.to_pylist()]
    return np.array(matches)[part.topics.indices.to_numpy()]


class HasHeaderKeySettings(TransformSettings):
    name: str = key("name", REQUIRED, "The header's name.")


def _has_header(settings: HasHeaderKeySettings, part: Part) -> Flags:
    bounds, names, _ = headers.opened(part.headers)
    found = np.zeros(len(part), np.bool_)
    found[headers.owners(bounds)[flags(pc.equal(names, settings.name.encode()))]] = True
    return found


TOPIC_NAME_MATCHES = Predicate(TopicNameMatchesSettings, _topic_matches, test_topic=_name_matches)
HAS_HEADER_KEY = Predicate(HasHeaderKeySettings, _has_header, {"header"})
RECORD_IS_TOMBSTONE = Predicate(TransformSettings, lambda _, part: nulls(part.value), {"value"})
FILTER = Transform(TransformSettings, lambda _settings, _part: ())
