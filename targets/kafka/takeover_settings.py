"""The keys that say where a mirror starts."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from tailrace.config.keys import AnyCase, Settings, key


class TakeoverSettings(Settings):
    filled_target: Annotated[Literal["fail", "append"], AnyCase] = key(
        "tailrace.filled.target",
        "fail",
        "What to do when a first copy from the earliest offset finds records in the target.",
    )

    inert: ClassVar[Mapping[str, str]] = {
        "offsets.storage.topic": "positions are kept in a group on the target"
    }
