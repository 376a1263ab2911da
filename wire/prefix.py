"""The prefix that a shared cluster demands of topics, groups and transactional ids.

It is added as names are encoded and removed as they are decoded, so no other code knows of it.
"""

import re
from collections.abc import Iterable


class Prefix:
    """A name that spells the prefix out is sent as it is, and comes back so."""

    def __init__(self, text: str = "") -> None:
        self._text = text
        self._spellings: dict[str, str] = {}

    def full(self, name: str) -> str:
        return name if name.startswith(self._text) else self._text + name

    def short(self, name: str) -> str:
        short = name.removeprefix(self._text)
        return name if short.startswith(self._text) else short

    def matching(self, name: str, patterns: Iterable[re.Pattern[str]]) -> str | None:
        """The spelling that a pattern matches. One that holds the prefix sees full names."""
        for pattern in patterns:
            literal = re.sub(r"[][\\]", "", pattern.pattern)
            is_spelt = re.search(rf"(?<![\w.-]){re.escape(self._text)}", literal)
            if pattern.fullmatch(spelling := self.full(name) if is_spelt else self.short(name)):
                return spelling
        return None

    def encode_topic(self, name: str) -> str:
        if self._text:
            # The first spelling stays, so that one topic is never taken for two.
            self._spellings.setdefault(self.full(name), name)
        return self.full(name)

    def decode_topic(self, full: str) -> str | None:
        """None for another tenant's topic."""
        if not full.startswith(self._text):
            return None
        return self._spellings.get(full) or self.short(full)
