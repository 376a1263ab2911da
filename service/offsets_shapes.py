"""Offsets in Kafka Connect's shapes: a sink's, and those of MirrorMaker 2's source connector."""

from collections.abc import Mapping
from typing import Any

from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.service.offsets_site import Scope, Site, whole_number
from tailrace.service.status import Json
from tailrace.targets.kafka import stored_by_java as java


def entries(site: Site, offsets: Mapping[TopicPartition, int]) -> list[Json]:
    """`offsets` are the next to read. A mirror shows the last that it copied, if there is one."""
    if not site.is_mirror:
        return [
            {
                "partition": {"kafka_partition": tp.partition, "kafka_topic": tp.topic},
                "offset": {"kafka_offset": offset},
            }
            for tp, offset in sorted(offsets.items())
        ]
    alias, full = site.plan.settings.source_alias, site.source.prefix.full
    return [
        java.api_entry(java.Place("", alias, tp._replace(topic=full(tp.topic))), offset - 1)
        for tp, offset in sorted(offsets.items())
        if offset
    ]


def listed(body: Mapping[str, Any]) -> list[Any]:
    """The entries of a request."""
    if not (isinstance(given := body.get("offsets"), list) and given):
        raise InvalidConfig({"offsets": "must list at least one partition and its offset"})
    members("body", body, "offsets")
    return given


def parse_entries(site: Site, given: list[Any]) -> dict[TopicPartition, int | None]:
    """The next offset to read of each partition, or None to reset it."""
    wanted: dict[TopicPartition, int | None] = {}
    for index, entry in enumerate(given):
        field = f"offsets[{index}]"
        # Strictly, since a misspelt offset would read as null, which resets.
        partition, offset = members(field, entry, "partition", "offset")
        tp = _partition(site, f"{field}.partition", partition)
        if tp in wanted:
            raise InvalidConfig({field: f"names {tp} again"})
        wanted[tp] = None if offset is None else _next_offset(site, f"{field}.offset", offset)
    return wanted


def _partition(site: Site, field: str, given: object) -> TopicPartition:
    if site.is_mirror:
        alias, topic, number = members(field, given, "cluster", "topic", "partition")
        if alias != (own := site.plan.settings.source_alias):
            raise InvalidConfig({f"{field}.cluster": f"must be the source's alias, {own}"})
    else:
        topic, number = members(field, given, "kafka_topic", "kafka_partition")
    try:
        return site.partitions(Scope.parse(topic or "", "" if number is None else number))[0]
    except InvalidConfig as error:
        start = f"{field}." if site.is_mirror else f"{field}.kafka_"
        raise InvalidConfig({start + name: text for name, text in error.problems.items()}) from None


def _next_offset(site: Site, field: str, given: object) -> int:
    name, step = ("offset", 1) if site.is_mirror else ("kafka_offset", 0)
    return whole_number(f"{field}.{name}", members(field, given, name)[0], -step) + step


def members(field: str, given: object, *names: str) -> list[Any]:
    if not isinstance(given, Mapping) or given.keys() != set(names):
        raise InvalidConfig({field: f"must be an object with just {', '.join(names)}"})
    return [given[name] for name in names]
