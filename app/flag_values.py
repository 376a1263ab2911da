"""Values of flags as the clouds' own commands take them. No message quotes a value."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import click

from tailrace.config.files import blaming, read_text
from tailrace.core.errors import InvalidConfig

KEY = r"[A-Za-z_][\w.$-]*"
OWN_SEPARATOR = re.compile(r"\^([^^]+)\^(.*)", re.DOTALL)
MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
AMOUNT = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"

FROM_FILE = click.option(
    "--from-file", multiple=True, metavar="KEY=PATH", help="A key whose value is in a file."
)
FROM_ENV = click.option(
    "--from-env", multiple=True, metavar="KEY=VARIABLE", help="A key whose value is in a variable."
)


def _wrong(flag: str, problem: str) -> click.BadParameter:
    return click.BadParameter(problem, param_hint=flag)


def _items(text: str, sign: str) -> list[str]:
    """A comma ends an item only before another key, and outside double quotes."""
    if own := OWN_SEPARATOR.fullmatch(text):
        return own[2].split(own[1])
    marks = re.finditer(rf'"[^"]*"|(,)(?=\s*{KEY}\s*{sign})', text)
    cuts = [-1, *(mark.start() for mark in marks if mark[1]), len(text)]
    return [text[start + 1 : end] for start, end in pairwise(cuts)]


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    """`k=v,k=v` or `k:v,k:v`, where a value may hold commas. `^;^` in front picks a separator."""
    found: dict[str, str] = {}
    for text in texts:
        sign = ":" if re.match(rf"\s*{KEY}:", text) else "="
        items = _items(text, sign)
        if sign == ":" and any(item.count(":") > 1 for item in items[:-1]):
            raise _wrong(flag, "write KEY=VALUE where a value holds a colon")
        for item in items:
            name, has_value, value = item.partition(sign)
            if not (has_value and re.fullmatch(KEY, name := name.strip())):
                raise _wrong(flag, "must be of the form KEY=VALUE,KEY=VALUE")
            if name in found:
                raise _wrong(flag, f"{name} is given twice")
            found[name] = value
    return found


def in_file(path: str) -> str:
    """Less the blanks and line ends that an editor or `echo` adds."""
    with blaming(Path(path)):
        if text := read_text(Path(path)).rstrip():
            return text
    raise InvalidConfig({path: "is empty"})


def in_variable(name: str) -> str:
    if not os.environ.get(name):
        raise InvalidConfig({f"${name}": "is not set"})
    return os.environ[name]


def keys_from_flags(
    flag: str, typed: Sequence[str], from_file: Sequence[str], from_env: Sequence[str]
) -> dict[str, str]:
    keys = pairs(flag, typed)
    sources = (("--from-file", from_file, in_file), ("--from-env", from_env, in_variable))
    for other, texts, read in sources:
        for name, place in pairs(other, texts).items():
            if name in keys:
                raise _wrong(other, f"{name} is given twice")
            keys[name] = read(place)
    return keys


def removed(
    flag: str, texts: Iterable[str], present: Collection[str], also_set: Collection[str]
) -> list[str]:
    """The keys to take out. One that is not there is most likely misspelt."""
    names = [name.strip() for text in texts for name in text.split(",")]
    for name in names:
        if not re.fullmatch(KEY, name):
            raise _wrong(flag, "must be of the form KEY,KEY")
        if name in also_set:
            raise _wrong(flag, f"{name} is also given a value")
        if name not in present:
            raise InvalidConfig({flag: f"the connector has no key {name}"})
    return names


def secret(name: str, typed: str | None, path: str | None, variable: str | None) -> str | None:
    """The value of `name`, `name-file` or `name-env`."""
    if sum(each is not None for each in (typed, path, variable)) > 1:
        raise click.UsageError(f"Give only one of {name}, {name}-file and {name}-env.")
    if path is not None:
        return in_file(path)
    return typed if variable is None else in_variable(variable)


def milliseconds(flag: str, text: str) -> int:
    """`90`, in seconds, or `90s`, `1h30m`, `PT1M30S`."""
    text = re.sub(r"^pt|\s", "", text.lower())
    text += "s" * text.replace(".", "", 1).isdecimal()
    if not re.fullmatch(f"(?:{AMOUNT})+", text):
        raise _wrong(flag, "must be a duration such as 90s, 30m or 1h30m")
    return round(sum(float(n) * MILLISECONDS[unit] for n, unit in re.findall(AMOUNT, text)))
