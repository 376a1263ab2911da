"""Transforms and predicates: Kafka Connect's, over whole columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.config.connector import Column
from tailrace.config.keys import Settings
from tailrace.core.kernels import Flags
from tailrace.core.parts import Part


@dataclass(frozen=True)
class Transform:
    """What a `tailrace.transforms` entry point names."""

    #: Takes the keys under `transforms.<alias>.`, but for `type`, `predicate` and `negate`.
    settings: type[Settings]
    #: From settings and a part, which is not empty, to what becomes of it. A record that is in
    #: none of the results is dropped. Raises `Rejected`, by place in the part, or `Unready`.
    apply: Callable[[Any, Part], Part | Sequence[Part]]
    #: The columns that it looks at, and those that it may change.
    reads: Collection[Column] = ()
    writes: Collection[Column] = ()
    #: If all that it does is to give a topic another name: from settings and the name to the new.
    rename: Callable[[Any, str], str] | None = None


@dataclass(frozen=True)
class Predicate:
    """What a `tailrace.predicates` entry point names."""

    #: Takes the keys under `predicates.<alias>.`, but for `type`.
    settings: type[Settings]
    test: Callable[[Any, Part], Flags]
    reads: Collection[Column] = ()
    #: If the topic's name alone decides: the same test, of a name.
    test_topic: Callable[[Any, str], bool] | None = None
