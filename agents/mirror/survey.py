"""One look at both clusters: which of the chosen topics can be copied, and why others cannot."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from tailrace.agents import stored
from tailrace.core.compute import compute
from tailrace.targets.kafka import cycles
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topic_settings import HEARTBEATS
from tailrace.wire.cluster import Cluster
from tailrace.wire.metadata import Topic
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.topics import missing_rights


@dataclass
class Survey:
    #: Every topic of the source that the filters may choose.
    sources: dict[str, Topic]
    #: Every topic of the target, with the cluster's prefix spelt out.
    targets: dict[str, Topic]
    #: The name of the copy of each topic that can be copied.
    copies: dict[str, str] = field(default_factory=dict)
    #: Why each of the other chosen topics cannot.
    refused: dict[str, str] = field(default_factory=dict)

    def refuse(self, reasons: dict[str, str]) -> None:
        self.refused |= reasons
        self.copies = {name: copy for name, copy in self.copies.items() if name not in reasons}


async def survey(
    settings: MirrorSettings, selects: Callable[[str], bool], source: Cluster, home: Cluster
) -> Survey:
    sources, targets = await asyncio.gather(_list(settings, source), home.refresh())
    found = Survey(sources, {home.prefix.full(name): topic for name, topic in targets.items()})

    def choose() -> None:
        found.copies = {name: settings.target_topic(name) for name in sources if selects(name)}
        _refuse_loops(found, settings, source, home)

    await compute(choose)
    if extras := {name: copy for name, copy in found.copies.items() if settings.is_extra(name)}:
        # Rights that were given for the chosen topics need not cover these.
        unread, unwritten = await asyncio.gather(
            missing_rights(source, extras, "Read"),
            missing_rights(home, set(extras.values()), "Read", "Write"),
        )
        faults = {name: unread.get(name) or unwritten.get(copy) for name, copy in extras.items()}
        found.refuse({name: str(fault) for name, fault in faults.items() if fault})
    await _refuse_sharing(found, settings, home)
    return found


async def _list(settings: MirrorSettings, source: Cluster) -> dict[str, Topic]:
    if not source.prefix.full(""):
        return await source.refresh()
    # The pattern that matches decides whether a name spells the cluster's prefix out.
    return await source.find([*settings.topics, re.compile(f".*{HEARTBEATS}")])


def _refuse_loops(found: Survey, settings: MirrorSettings, source: Cluster, home: Cluster) -> None:
    if source.id == home.id:
        spellings = {source.prefix.full(name): name for name in found.copies}
        fulls = {name: home.prefix.full(copy) for name, copy in found.copies.items()}
        as_read = {
            name: spellings.get(full) or source.prefix.decode_topic(full)
            for name, full in fulls.items()
        }
        found.refuse(cycles.on_one_cluster(settings, as_read))
    made = {copy for copy in found.copies.values() if home.prefix.full(copy) in found.targets}
    # A name proves no loop, so a topic that has a copy goes on. A loop still ends at its next lap.
    found.refuse(
        {
            name: reason
            for name, copy in found.copies.items()
            if copy not in made and (reason := cycles.why_returning(settings, name, made))
        }
    )


async def _refuse_sharing(found: Survey, settings: MirrorSettings, home: Cluster) -> None:
    """Positions are kept under the copy's name, so it stays with the topic that has them."""
    by_copy = defaultdict(list)
    for name, copy in found.copies.items():
        by_copy[home.prefix.full(copy)].append(name)
    if not (shared := {copy: names for copy, names in by_copy.items() if len(names) > 1}):
        return
    with closing(GroupOffsets(home, settings.group)) as group:
        offsets = await group.read_all()
    ids = defaultdict(set)
    for tp, committed in offsets.items():
        copy = home.prefix.full(tp.topic)
        if copy in shared and (position := stored.from_metadata(tp, committed.metadata)):
            ids[copy].add(position.topic_id)
    for copy, names in shared.items():
        names.sort(key=lambda name: (settings.is_extra(name), name))
        owners = [name for name in names if found.sources[name].id in ids[copy] - {""}]
        owner = next(iter(owners if ids[copy] else names), None)
        taker = f"is the copy of {owner}" if owner else "holds the copy of one topic"
        reason = (
            f"{copy} {taker}, and topics cannot share a copy: rename them apart, leave all but"
            " one out with topics.exclude, or name it in tailrace.merged.topics"
        )
        found.refuse({name: reason for name in names if name != owner})
