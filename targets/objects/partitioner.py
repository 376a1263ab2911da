"""Partitioners: plugins that choose a folder for each record of an object sink."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.config.keys import Settings
from tailrace.core.records import Records


@dataclass(frozen=True)
class Partitioner:
    """What a `tailrace.partitioners` entry point names."""

    #: Takes the keys under `partitioner.`, but for `class`.
    settings: type[Settings]
    #: From settings and a batch, which is not empty, to a string array with each record's folder,
    #: such as `country=de/city=Bonn`, or null for none. The sink escapes what a path cannot hold.
    #: A folder must follow from the record alone, never from a clock or from other records:
    #: an interrupted upload is finished by asking again. It must not wait on I/O.
    #: Raises `Rejected`.
    folders: Callable[[Any, Records], pa.Array]
    #: The columns that it looks at. One that csv files hold comes as bytes or strings. Any other
    #: comes as jsonl would take it: by default keys as strings, and values and headers as `JSON`.
    reads: Collection[Column] = ()
