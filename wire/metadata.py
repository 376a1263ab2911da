"""What brokers say of their topics. A worker's connectors all ask, and share one decoded copy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tailrace.wire import apis
from tailrace.wire.schema import Reader, Type, message


class Leader(NamedTuple):
    node: int
    epoch: int
    replicas: int
    in_sync: int


@dataclass(frozen=True)
class Topic:
    #: In hex, or "" on brokers that have no topic ids.
    id: str
    internal: bool
    leaders: Mapping[int, Leader]
    #: The client's rights to it, as a bit for each operation, if they were asked for.
    rights: int = 0


@dataclass(frozen=True)
class Listing:
    #: Each topic's name, with the cluster's prefix spelt out, its error code, and the topic.
    entries: list[tuple[str, int, Topic]]
    encoded_size: int


_FIELDS = apis.METADATA.response.fields
_in_use: WeakValueDictionary[tuple[int, bytes], Listing] = WeakValueDictionary()


class _SharedListing(Type):
    """Known by its own bytes, as each response may name another broker as the controller."""

    def read(self, source: Reader) -> Listing:
        rest = Reader(source.data[source.at :], source.version, source.flexible)
        key = source.version, blake2b(rest.data).digest()
        if (listing := _in_use.get(key)) is None:
            rows = _FIELDS["topics"].read(rest)
            entries = [(row.name, row.error, _topic(row)) for row in rows if row.name]
            listing = _in_use[key] = Listing(entries, rest.at)
        source.at += listing.encoded_size
        return listing


def _topic(row: Any) -> Topic:
    leaders = {
        p.index: Leader(p.leader, p.epoch, len(p.replicas), len(p.in_sync)) for p in row.partitions
    }
    topic_id = "" if row.id == apis.NO_TOPIC_ID else row.id.hex()
    return Topic(topic_id, row.internal, leaders, row.rights)


#: Its response has a `Listing` for `topics`.
METADATA = replace(apis.METADATA, response=message(**{**_FIELDS, "topics": _SharedListing()}))
