"""The names of topics."""

import re
from typing import Annotated

from pydantic import AfterValidator


def check_topic(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError(f"{name!r} is not a legal topic name")
    return name


TopicName = Annotated[str, AfterValidator(check_topic)]
