"""The keys of a mirror's converters, transforms and bad records."""

from collections.abc import Mapping
from typing import ClassVar

from tailrace.config.keys import Settings


class MirrorPipeline(Settings):
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("key.converter*", "value.converter*", "header.converter*"),
            "a mirror always copies bytes untouched",
        ),
        **dict.fromkeys(("transforms=", "predicates="), "none are named"),
        **dict.fromkeys(
            ("errors.tolerance=none", "errors.log.*", "errors.retry.*", "errors.deadletterqueue.*"),
            "a mirror sets no record aside, and always retries transient faults",
        ),
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("transforms", "predicates"), "a mirror copies records untouched"),
        "errors.tolerance": "a record that the target refuses always stops a mirror",
    }

    @property
    def skips_refused(self) -> bool:
        """Whether a record that the target refuses is left out."""
        return False

    def routed(self, topic: str) -> str:
        """Where the transforms send all the records of a topic."""
        return topic
