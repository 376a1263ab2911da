"""The form of what workers tell each other through Kafka."""

from typing import ClassVar, Self

import orjson
from pydantic import BaseModel, ConfigDict

from tailrace.core.errors import Fatal, require_format

FORMAT = 1


class Stored(BaseModel):
    """JSON with a format version. Fields that a newer release added are kept."""

    model_config = ConfigDict(frozen=True, extra="allow")

    #: The fields that have a format of their own, and without which it cannot be used.
    parts: ClassVar[tuple[str, ...]] = ()

    format: int = FORMAT

    def encode(self) -> bytes:
        return orjson.dumps(self.model_dump())

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `Fatal`, which never quotes the data."""
        what = f"a stored {cls.__name__}"
        try:
            fields = orjson.loads(data)
            require_format(what, fields["format"], FORMAT)
            for name in cls.parts:
                if part := fields.get(name):
                    require_format(f"the {name} of {what}", part["format"], FORMAT)
            return cls.model_validate(fields)
        except (ValueError, TypeError, KeyError):
            raise Fatal(f"{what} is malformed") from None
