"""Java's regular expressions and replacement strings, translated for `re`."""

import re
import sys
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from typing import Annotated

from pydantic import AfterValidator

_POSIX = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "ASCII": r"\x00-\x7f",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": r"!-/:-@\[-`{-~",
    "Graph": "!-~",
    "Print": " -~",
    "Blank": r" \t",
    "Cntrl": r"\x00-\x1f\x7f",
    "XDigit": "0-9a-fA-F",
    "Space": r"\s",
}
_CATEGORY_OF = {"IsLetter": "L", "IsDigit": "Nd", "IsPunctuation": "P"}
_SHORTHANDS = {
    "d": r"\d",
    "s": r"\s",
    "w": r"\w",
    "h": r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": r"\n-\r\x85\u2028\u2029",
}
_ANCHORS = {r"\G": r"\A", r"\z": r"\Z", r"\Z": "$"}
_CONTROLS = dict(zip("tnrfae", "\t\n\r\f\a\x1b", strict=True))
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_REFERENCE = re.compile(r"\\(.)|\$\{([a-zA-Z][a-zA-Z0-9]*)\}|\$([0-9]+)|([^\\$]+)", re.DOTALL)


@lru_cache(256)
def java_regex(pattern: str) -> re.Pattern[str]:
    """Raises `ValueError` for a pattern that is malformed, or that `re` cannot match alike."""
    try:
        return re.compile(_Translation(pattern).whole(), re.ASCII)
    except (ValueError, re.error, OverflowError, RecursionError) as error:
        reason = error.msg if isinstance(error, re.error) else error
        raise ValueError(f"{pattern!r} is not a supported regular expression: {reason}") from None


def _checked(pattern: str) -> str:
    java_regex(pattern)
    return pattern


JavaRegex = Annotated[str, AfterValidator(_checked)]


@lru_cache(256)
def java_replacement(replacement: str, regex: re.Pattern[str]) -> str:
    """A template for `regex.sub`. Raises `ValueError`."""
    template, at = "", 0
    while at < len(replacement):
        if not (found := _REFERENCE.match(replacement, at)):
            raise ValueError(f"the {replacement[at]} at position {at} needs a \\ before it")
        escaped, name, digits, plain = found.groups()
        at = found.end()
        if digits:
            name = _group_number(digits, regex.groups)
            at -= len(digits) - len(name)
        if name and (int(name) > regex.groups if digits else name not in regex.groupindex):
            raise ValueError(f"the regex has no group {name}")
        template += rf"\g<{name}>" if name else (escaped or plain).replace("\\", r"\\")
    return template


def _group_number(digits: str, groups: int) -> str:
    """Java reads as many digits as name a group, and at least one."""
    size = 1
    while size < len(digits) and int(digits[: size + 1]) <= groups:
        size += 1
    return digits[:size]


@cache
def _property(name: str) -> str:
    """What stands between the brackets of a class for `\\p{name}`."""
    if name in _POSIX:
        return _POSIX[name]
    category = _CATEGORY_OF.get(name) or name.removeprefix("Is").removeprefix("gc=")
    ranges = ""
    if 1 <= len(category) <= 2:
        everything = map(chr, range(sys.maxunicode + 1))
        for found, run in groupby(everything, unicodedata.category):
            if found.startswith(category):
                members = list(run)
                ranges += f"{re.escape(members[0])}-{re.escape(members[-1])}"
    if not ranges:
        raise ValueError(f"the property {name} is unknown")
    return ranges


def _unquote(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    return "".join(rf"\x{{{ord(character):x}}}" for character in found[1])


class _Translation:
    def __init__(self, pattern: str) -> None:
        self._text = _QUOTED.sub(_unquote, pattern)
        self._at = 0
        self._groups = 0

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self._text, self._at):
            self._at = found.end()
        return found

    def whole(self) -> str:
        translated = self._sequence(set())
        if self._at < len(self._text):
            raise ValueError("a ) has no (")
        return translated

    def _sequence(self, flags: set[str]) -> str:
        """Up to the end of a group. Java's flags may change midway, so each atom gets its own."""
        out = ""
        while not self._take(r"(?=\))|\Z"):
            if found := self._take(r"[|*+?]|\{[0-9]+(,[0-9]*)?\}"):
                out += found[0]
            elif found := self._take(r"[$^]|\\[AGzZbB](?!\{g)"):
                out += f"(?:{_ANCHORS.get(found[0], found[0])})"
            elif found := self._take(r"\(\?([a-zA-Z]*)(?:-([a-zA-Z]*))?(:|\)(?![*+?]))"):
                if unknown := set(found[1]) - set("ismd"):
                    raise ValueError(f"the flag {min(unknown)} is unknown")
                changed = (flags | set(found[1])) - set(found[2] or "")
                if found[3] == ":":
                    out += self._group("(?:", changed)
                else:
                    flags = changed
            elif found := self._take(r"\(\?(<?[=!]|>)"):
                out += self._group(found[0], flags)
            elif found := self._take(r"\((?:\?<([a-zA-Z][a-zA-Z0-9]*)>|(?!\?))"):
                self._groups += 1
                out += self._group(f"(?P<{found[1]}>" if found[1] else "(", flags)
            else:
                out += f"(?{''.join(flags & set('is'))}:{self._atom()})"
        return out

    def _group(self, opening: str, flags: set[str]) -> str:
        inside = self._sequence(flags)
        if not self._take(r"\)"):
            raise ValueError("a ( is not closed")
        return f"{opening}{inside})"

    def _atom(self) -> str:
        if self._take(r"\."):
            return "."
        if found := self._take(r"\\k<(\w+)>"):
            return f"(?P={found[1]})"
        if found := self._take(r"\\([1-9][0-9]*)"):
            number = _group_number(found[1], self._groups)
            self._at -= len(found[1]) - len(number)
            return "\\" + number
        if found := self._take(r"[({]"):
            raise ValueError(f"what follows a {found[0]} is malformed")
        return self._set() or self._character()

    def _set(self) -> str | None:
        """A class of characters, if one is next."""
        if found := self._take(r"\\([dswhvDSWHV])"):
            members = _SHORTHANDS[found[1].lower()]
        elif found := self._take(r"\\([pP])(?:\{([^}]*)\}|(\w))"):
            members = _property(found[3] or found[2])
        elif found := self._take(r"\[(\^?)"):
            return rf"(?:(?!{self._brackets()})[\s\S])" if found[1] else self._brackets()
        else:
            return None
        return f"[^{members}]" if found[1].isupper() else f"[{members}]"

    def _brackets(self) -> str:
        """`re` cannot nest or intersect classes, so they become alternatives and lookaheads."""
        required, choices = "", list[str]()
        while not (choices and self._take(r"\]")):
            if choices and self._take("&&"):
                required, choices = f"{required}(?={'|'.join(choices)})", []
            elif members := self._set():
                choices.append(members)
            else:
                first = self._character()
                last = self._character() if self._take(r"-(?![\[\]])") else first
                choices.append(f"[{first}-{last}]")
        return f"(?>{required}(?:{'|'.join(choices)}))"

    def _character(self) -> str:
        if found := self._take(r"\\(?:x\{(\w+)\}|x(\w\w)|u(\w{4}))"):
            character = chr(int(found[1] or found[2] or found[3], 16))
        elif found := self._take(r"\\0([0-3][0-7]{2}|[0-7]{1,2})"):
            character = chr(int(found[1], 8))
        elif found := self._take(r"\\c(.)"):
            character = chr(ord(found[1]) ^ 64)
        elif found := self._take(r"\\([tnrfae])"):
            character = _CONTROLS[found[1]]
        elif found := self._take(r"\\([^a-zA-Z0-9])|([^\\])"):
            character = found[1] or found[2]
        else:
            escape = self._text[self._at : self._at + 2]
            raise ValueError(f"the escape {escape} is unknown" if escape else "a [ is not closed")
        return re.escape(character)
