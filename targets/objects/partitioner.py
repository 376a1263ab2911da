"""Partitioners: plugins that choose a folder for each record of an object sink."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.config.keys import Settings
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records

#: Folders that a partitioner has escaped itself, so that a slash in a value starts no folder.
ESCAPED = pa.opaque(pa.string(), "escaped", "tailrace")


@dataclass(frozen=True)
class Partitioner:
    """What a `tailrace.partitioners` entry point names."""

    #: Takes the keys under `partitioner.`, but for `class`.
    settings: type[Settings]
    #: From settings and a batch, which is not empty, to a string array with each record's folder,
    #: such as `country=de/city=Bonn`, or null for none. The sink escapes what a path cannot hold.
    #: An array of type `ESCAPED` is taken as it is.
    #: A folder must follow from the record alone, never from a clock or from other records:
    #: an interrupted upload is finished by asking again. It must not wait on I/O.
    #: Raises `Rejected`.
    folders: Callable[[Any, Records], pa.Array]
    #: The columns that it looks at. One that csv files hold comes as bytes or strings. Any other
    #: comes as jsonl would take it: by default keys as strings, and values and headers as `JSON`.
    #: A function of the settings may give them.
    reads: Collection[Column] | Callable[[Any], Collection[Column]] = ()
    #: From settings and the clock reading that is stored with a cut to the folder of all its
    #: records, in which case `folders` is not asked. None if these settings do not go by the clock.
    of_clock: Callable[[Any, datetime], str | None] | None = None
    #: From settings and a batch to the time by which each record is filed, in milliseconds since
    #: the epoch. None if these settings take no time from records. Raises `Rejected`.
    times: Callable[[Any, Records], Int64s | None] | None = None

    def columns(self, settings: Any) -> Collection[Column]:
        return self.reads(settings) if callable(self.reads) else self.reads
