"""What a verification is asked to look at. The keys are the command's options."""

import re
import time
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from tailrace.agents.restore.request import Selection, milliseconds
from tailrace.config.keys import key
from tailrace.core.errors import InvalidConfig

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"([0-9]{1,9})\s*([smhdw])\s*"


def _moment(text: str) -> int:
    """Kafka gives negative times other meanings."""
    if re.fullmatch(f"({_AMOUNT}){{1,5}}", text.lower()):
        ago = sum(int(count) * _UNITS[unit] for count, unit in re.findall(_AMOUNT, text.lower()))
        return max(0, round((time.time() - ago) * 1000))
    try:
        return max(0, milliseconds(text))
    except ValueError as error:
        raise ValueError(f"{error}, nor a time ago such as 90m or 2d") from None


Moment = Annotated[int, BeforeValidator(_moment)]


class Request(Selection):
    since: Moment | None = key("since", None, "Start at the first record that is as late.")
    until: Moment | None = key("until", None, "Stop before the first record that is as late.")
    max_findings: int = key("max-findings", 100, "How many findings to list.", ge=0, le=10_000)
    call_function: bool = key("call-function", False, "Whether a transfer's may be called.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until is not None and self.until <= (self.since or 0):
            raise InvalidConfig({"until": "must be later than since"})
        return self
