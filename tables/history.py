"""A connector's latest configs, packed into its spec so that both change as one. No I/O.

Each revision is a whole config. A release that keeps no history may change the config in between,
which would break a chain of differences.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import orjson
import zstandard
from pydantic import BaseModel, ConfigDict, Field

from tailrace.config.secrets import Scrubber
from tailrace.core.errors import Fatal
from tailrace.tables.stored import Stored

MAX_REVISIONS = 20
#: The largest config fits, whatever it holds, and small changes to it add little.
MAX_PACKED_BYTES = 320 << 10


class Revision(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    number: int
    #: None if a release that keeps no history made it.
    time: float | None = None
    config: dict[str, str]
    secret_keys: list[str] = Field(default_factory=list)


class History(Stored):
    #: The number of the newest revision.
    last: int = 0
    #: The revisions, oldest first: JSON, in zstd, in base64.
    packed: str = ""

    @classmethod
    def of(cls, fields: Mapping[str, Any] | None) -> "History":
        """Raises `Fatal` if it is of a later format."""
        return cls.decode(orjson.dumps(fields)) if fields else cls()

    def revisions(self) -> list[Revision]:
        try:
            rows = orjson.loads(zstandard.decompress(b64decode(self.packed))) if self.packed else []
            return [*map(Revision.model_validate, rows)]
        except (ValueError, TypeError, zstandard.ZstdError):
            raise Fatal("a stored History is malformed") from None

    def up_to(self, config: Mapping[str, str], secret_keys: list[str]) -> list[Revision]:
        """Its revisions, and the present config as one more if nobody has recorded that."""
        known = self.revisions()
        if known and known[-1].config == config:
            return known
        return [*known, Revision(number=self.last + 1, config={**config}, secret_keys=secret_keys)]

    def holding(self, revisions: list[Revision], room: int) -> "History":
        """With the newest of them that fit."""
        rows = [revision.model_dump() for revision in revisions[-MAX_REVISIONS:]]
        for start in range(len(rows)):
            packed = b64encode(zstandard.compress(orjson.dumps(rows[start:]))).decode()
            if len(packed) <= min(room, MAX_PACKED_BYTES):
                return self.model_copy(update={"last": revisions[-1].number, "packed": packed})
        return self.model_copy(update={"last": revisions[-1].number - 1, "packed": ""})

    def teach(self, scrubber: Scrubber) -> None:
        """The secrets that its revisions have had and lost."""
        for old, new in pairwise(self.revisions()):
            scrubber.learn(dict(old.config.items() - new.config.items()), old.secret_keys)
