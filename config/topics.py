"""The names of topics, and lists that mix them with patterns."""

import re
import zlib
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from tailrace.config.keys import compile_regex

#: An escape, a class of characters, a count such as {1,3}, or else one character.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\[\\])*+\]|\{\d*,\d*\}|.", re.DOTALL)
_OPERATOR = re.compile(r"[\\^$*+?(\[{]")
_FLAGS = re.compile(r"\(\?[a-zA-Z]+\)")
#: What a list in another syntax has, or a reference that was not resolved.
_SLIP = re.compile(r"""[^!-~]|["';/]|(?<!\\)\$[\w{(]|\{\{|^\[[^\]]*\]$""")
#: As a pattern, it would only repeat its last character.
_WILDCARD = re.compile(r"[\w.-]*[\w-]\*")


def check_topic(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError(f"{name!r} is not a legal topic name")
    return name


def legal_part(text: str, length: int) -> str:
    """Text that fits in a topic's name. A checksum keeps apart texts that had to be altered."""
    legal = re.sub(r"[^a-zA-Z0-9._-]", "-", text)[: length - 9]
    return legal if legal == text else f"{legal}-{zlib.crc32(text.encode()):08x}"


TopicName = Annotated[str, AfterValidator(check_topic)]


@dataclass(frozen=True)
class Selection:
    """Topics that are chosen by name, and by patterns of whole names."""

    names: tuple[str, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.names or self.patterns)


def parse_selection(text: str) -> Selection:
    """Names and patterns, joined by `,` or `|`. What is a legal name is no pattern."""
    names, patterns = [], []
    for entry in _split_outside_brackets(text, ","):
        # A flag such as (?i) is for all the alternatives, and so is the numbering of groups.
        choices = [entry] if _FLAGS.match(entry) else _split_outside_brackets(entry, "|")
        names += [check_topic(choice) for choice in choices if not _OPERATOR.search(choice)]
        if wildcard := next(filter(_WILDCARD.fullmatch, choices), None):
            raise ValueError(f"a pattern is a regular expression: write {wildcard[:-1]}.*")
        if rest := "|".join(filter(_OPERATOR.search, choices)):
            patterns.append(_topic_pattern(rest))
    return Selection(tuple(dict.fromkeys(names)), tuple(patterns))


def _split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == separator and depth <= 0:
            parts.append(text[start : token.start()])
            start = token.end()
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def _topic_pattern(text: str) -> re.Pattern[str]:
    if _SLIP.search(text):
        raise ValueError(
            f"{text!r} is not a legal topic name, nor a pattern of some: write a list as a,b,c.*"
        )
    return compile_regex(text)
