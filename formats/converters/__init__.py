"""Converters: how the bytes of keys, values and headers are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.config.keys import Settings
from tailrace.core.columns import Mixed


@dataclass(frozen=True)
class Converter:
    """What a `tailrace.converters` entry point names."""

    #: Takes the keys under `key.converter.`, `value.converter.` or `header.converter.`.
    settings: type[Settings]
    produces: Literal["bytes", "string", "json", "typed"]
    #: From settings and a `pa.binary()` column to `Mixed` if "typed", and else to an array.
    #: Nulls stay null. It must not wait on I/O. Raises `Rejected` or `Unready`.
    convert: Callable[[Any, pa.Array], pa.Array | Mixed]
    #: For a format that keeps a part of each key or value in a header: puts the two together.
    #: It takes the column's name, the column and the unconverted headers.
    assemble: Callable[[Column, pa.Array, pa.Array], pa.Array] | None = None


class ConverterSettings(Settings):
    inert: ClassVar[Mapping[str, str]] = {
        "converter.type": "the key's prefix already says which column is read",
    }
