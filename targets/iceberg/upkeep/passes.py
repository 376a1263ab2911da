"""One pass of upkeep over one table."""

import math
from dataclasses import dataclass

from tailrace.targets.iceberg.upkeep.compaction import compact
from tailrace.targets.iceberg.upkeep.expiry import expire
from tailrace.targets.iceberg.upkeep.orphans import remove_orphans
from tailrace.targets.iceberg.upkeep.removal import remove_expired
from tailrace.targets.iceberg.upkeep.site import Site, Steps, insisting

HOUR, DAY = 3600, 86_400


@dataclass
class Agenda:
    """When a table next needs each kind of work, in seconds since the epoch."""

    orphans: float
    compaction: float = -math.inf
    expiry: float = -math.inf
    #: The last round of compaction left work undone.
    is_behind: bool = False
    #: While the table has no commit of ours, nothing is due before this.
    paused_until: float = -math.inf

    def is_due(self, now: float) -> bool:
        return max(self.paused_until, min(self.compaction, self.expiry, self.orphans)) <= now

    def note_commit(self) -> None:
        self.compaction = self.paused_until = -math.inf


def tend(site: Site, agenda: Agenda) -> Steps:
    """Do what is due. Work that fails stays due, and its fault is raised after the rest."""
    settings, now = site.settings, site.clock()
    faults = []
    for work in (_compaction, _expiry, _orphans):
        try:
            yield from work(site, agenda, now)
        except Exception as fault:
            faults.append(fault)
    if settings.retention_ms is None:
        agenda.expiry = agenda.orphans = math.inf
    if faults:
        raise faults[0]


def _compaction(site: Site, agenda: Agenda, now: float) -> Steps:
    if agenda.compaction <= now:
        # A commit during the round makes it due again.
        agenda.compaction, agenda.is_behind = math.inf, True
        try:
            agenda.is_behind = site.settings.compaction and (yield from compact(site))
        finally:
            if agenda.is_behind:
                agenda.compaction = now


def _expiry(site: Site, agenda: Agenda, now: float) -> Steps:
    settings = site.settings
    if settings.retention_ms is not None and agenda.expiry <= now:
        yield from insisting(lambda: expire(site))
        yield from remove_expired(site)
        # Often enough for a short retention, and seldom enough for few to await their grace time.
        period = max(min(settings.retention_ms / 1000 / 10, HOUR), settings.grace_ms / 1000 / 24)
        agenda.expiry = now + period


def _orphans(site: Site, agenda: Agenda, now: float) -> Steps:
    if site.settings.retention_ms is not None and agenda.orphans <= now:
        yield from remove_orphans(site)
        agenda.orphans = now + DAY
