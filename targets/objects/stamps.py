"""Which record an object holds, where the last record of a key overwrites it."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple, Self

from tailrace.core.errors import require_format
from tailrace.core.positions import TopicPartition

FORMAT = 1


def source_of(origin: TopicPartition, topic_id: str) -> str:
    """Offsets compare only within one log, and a topic that is made anew has another."""
    return blake2b(f"{origin}:{topic_id}".encode(), digest_size=8).hexdigest()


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
