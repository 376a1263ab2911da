"""Each kind of target: the connector that fills it, its progress, and a count of what it holds."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.rig import Broker, Rig

_BYTES_CONVERTER = "org.apache.kafka.connect.converters.ByteArrayConverter"

BYTES = {"key.converter": _BYTES_CONVERTER, "value.converter": _BYTES_CONVERTER}
JSON = {
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}


class Contents(NamedTuple):
    records: int
    size: int


class Output(ABC):
    """`name` is that of the connector, its source topic and whatever it writes to."""

    def __init__(self, rig: Rig, name: str) -> None:
        self.rig = rig
        self.name = name
        #: How many of a partition's first records will never arrive.
        self.bad_among: Callable[[int], int] = lambda _: 0
        self.is_peers = False

    @property
    def worker_broker(self) -> Broker:
        return self.rig.source

    @abstractmethod
    def connector(self, interval_ms: int) -> dict[str, str]:
        """The config that both sides are given."""

    def java_keys(self) -> dict[str, str]:
        """What a Java connector needs besides, to do the same."""
        return {}

    @abstractmethod
    def has_reached(self, counts: list[int]) -> bool:
        """Whether so many records of each source partition are durable and visible. Cheap."""

    def reached_at(self) -> float:
        """The time at which `has_reached`, which was just called, became true."""
        return time.time()

    @abstractmethod
    def read_back(self) -> Contents: ...

    @abstractmethod
    def remove(self) -> None: ...
