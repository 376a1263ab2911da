"""Discarding the parts that a killed worker left in a store, which are billed."""

from typing import NamedTuple

SWEEP_KEY = "tailrace.sweep.uploads"


class Unfinished(NamedTuple):
    name: str
    id: str
