"""The syntax of paths to nested fields."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from tailrace.config.keys import AnyCase, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.transforms.settings import FieldSettings

_STEP = re.compile(r"`(?P<quoted>.*?)(?<!\\)`(?=\.|\Z)|(?!`)(?P<plain>[^.]*)", re.DOTALL)


class PathSettings(FieldSettings):
    syntax: Annotated[Literal["v1", "v2"], AnyCase] = key(
        "field.syntax.version",
        "v1",
        "With V2, dots lead into nested fields, and backticks quote a name that has dots.",
    )

    def steps(self, path: str) -> list[str]:
        if self.syntax == "v1":
            return [path]
        steps, at = [], 0
        while at <= len(path):
            if not (step := _STEP.match(path, at)):
                raise ValueError(f"the backtick at position {at} of {path!r} is not closed")
            quoted = step["quoted"]
            steps.append(step["plain"] if quoted is None else quoted.replace("\\`.", "`."))
            at = step.end() + 1
        return steps

    def check_paths(self, name: str, paths: Iterable[str]) -> None:
        try:
            for path in paths:
                self.steps(path)
        except ValueError as error:
            raise InvalidConfig({name: str(error)}) from None
