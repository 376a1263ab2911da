"""How long a source will keep the records that have not been copied.

A broker deletes whole segments, oldest first, and no client can see where they end. So each rule
takes the worst case: a segment that ends with the first uncopied batch.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

BY_AGE, BY_SIZE, TOMBSTONES = "retention.ms", "retention.bytes", "delete.retention.ms"
KEYS = ("cleanup.policy", "remote.storage.enable", BY_AGE, BY_SIZE, TOMBSTONES)
#: Growth is averaged over no less than this, or one fresh record would read as a flood.
SHORTEST_AVERAGE = 60.0


class Backlog(NamedTuple):
    #: Seconds since the newest timestamp of the first uncopied batch, if it has one.
    age: float | None
    offsets: int
    #: Of the first uncopied batches.
    bytes_per_offset: float
    log_offsets: int
    log_bytes: int | None
    #: Offsets a second, just now.
    growth: float


class Outlook(NamedTuple):
    #: None if it is not known, and infinite if nothing limits it.
    seconds: float | None
    #: The topic config that sets it, or why it is not known.
    reason: str = ""


def limits_size(configs: Mapping[str, str]) -> bool:
    return _limit(configs, "delete", BY_SIZE) is not None


def outlook(configs: Mapping[str, str], backlog: Backlog) -> Outlook:
    limits = [Outlook(math.inf)]
    for policy, key in (("delete", BY_AGE), ("compact", TOMBSTONES)):
        if (limit := _limit(configs, policy, key)) is not None:
            if backlog.age is None:
                return Outlook(None, "its records have no timestamps")
            # A cleaner goes by its own clock: a timestamp in the future gains a tombstone nothing.
            age = backlog.age if key == BY_AGE else max(0.0, backlog.age)
            limits.append(Outlook(max(0.0, limit / 1000 - age), key))
    if (limit := _limit(configs, "delete", BY_SIZE)) is not None:
        if backlog.log_bytes is None:
            return Outlook(None, f"{BY_SIZE} is set, and log sizes need Describe on the cluster")
        per_offset = max(backlog.bytes_per_offset, backlog.log_bytes / backlog.log_offsets)
        # A broker reports only the part of a tiered log that is on its disks.
        is_tiered = configs.get("remote.storage.enable") == "true"
        uncopied = min(per_offset * backlog.offsets, math.inf if is_tiered else backlog.log_bytes)
        growth = max(backlog.growth, backlog.offsets / max(backlog.age or 0, SHORTEST_AVERAGE))
        limits.append(Outlook(max(0.0, limit - uncopied) / (growth * per_offset), BY_SIZE))
    return min(limits)


def _limit(configs: Mapping[str, str], policy: str, key: str) -> int | None:
    value = int(configs.get(key) or -1)
    return value if value >= 0 and policy in configs.get("cleanup.policy", "delete") else None
