"""What trying a connector's connections and rights has found."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tailrace.core.errors import TailraceError

Result = Literal["ok", "warning", "failed", "not_checkable"]

#: The name of the checks of the config itself.
CONFIG = "config"
DEFAULT_SECONDS, MAX_SECONDS = 20, 60


@dataclass
class Check:
    name: str
    tried: str
    result: Result = "ok"
    cause: str = ""
    fix: str = ""

    @property
    def is_ok(self) -> bool:
        return self.result == "ok"

    def end(self, result: Result, cause: str, fix: str = "") -> None:
        self.result, self.cause, self.fix = result, cause, fix


class Checklist(list[Check]):
    @contextmanager
    def trying(
        self, name: str, tried: str, fix: str = "", *, optional: bool = False
    ) -> Iterator[Check]:
        """An exception inside ends here, and fails the check; an `optional` one only warns."""
        check = Check(name, tried)
        self.append(check)
        bad: Result = "warning" if optional else "failed"
        try:
            yield check
        except asyncio.CancelledError:
            check.end(bad, "there was no answer in time", "check the address and the network")
            raise
        except TailraceError as error:
            check.end(bad, str(error), fix)
        except Exception as error:
            check.end(bad, f"{type(error).__name__}: {error}", fix)

    def skip(self, name: str, why: str, fix: str = "") -> None:
        self.append(Check(name, "nothing", "not_checkable", why, fix))
