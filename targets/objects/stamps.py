"""Which record an object holds, and what it replaced, where a key's last record overwrites it."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple, Self

from tailrace.core.errors import require_format
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.objects.store import Found

FORMAT = 1
MAX_SUSPECTS = 4


def source_of(origin: TopicPartition, at: Position) -> str:
    """Offsets compare only within one log, and one that is made anew or truncated is another."""
    log = f"{origin}:{at.topic_id}" + f":{at.breaks}" * bool(at.breaks)
    return blake2b(log.encode(), digest_size=8).hexdigest()


class Stamp(NamedTuple):
    timestamp: int
    source: str
    offset: int

    @classmethod
    def read(cls, url: str, metadata: Mapping[str, str]) -> Self | None:
        """None for an object that something else wrote."""
        if "tailrace-record" not in metadata:
            return None
        require_format(url, int(metadata["tailrace-format"]), FORMAT)
        timestamp, source, offset = metadata["tailrace-record"].split(":")
        return cls(int(timestamp), source, int(offset))

    @property
    def metadata(self) -> dict[str, str]:
        return {"tailrace-format": str(FORMAT), "tailrace-record": ":".join(map(str, self))}

    def follows(self, other: "Stamp") -> bool:
        """By offset within a partition, and by timestamp between two."""
        return self.offset > other.offset if self.source == other.source else self > other


class Lineage(NamedTuple):
    """On S3 a version comes back if its bytes do, and a late write that names it would succeed.

    So each new writer notes the versions that the last one may still name, and none returns.
    """

    writer: str
    replaced: str
    #: The newest first.
    suspects: list[str]

    @classmethod
    def after(cls, found: Found, writer: str) -> Self:
        last, *versions = found.metadata.get("tailrace-lineage", "").split(",")
        suspects = versions[1:] if last == writer else [_bare(found.version), *versions]
        return cls(writer, _bare(found.version), [*dict.fromkeys(suspects)][:MAX_SUSPECTS])

    @property
    def metadata(self) -> dict[str, str]:
        return {"tailrace-lineage": ",".join((self.writer, self.replaced, *self.suspects))}


def _bare(version: str) -> str:
    return version.strip('"')
