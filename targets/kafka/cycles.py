"""Source topics that are a mirror's own copies, come back to it. Decided from names alone."""

import re
from collections.abc import Collection, Mapping

from tailrace.config.creation import matches
from tailrace.targets.kafka.topic_settings import TopicSettings


def on_one_cluster(settings: TopicSettings, copies: Mapping[str, str | None]) -> dict[str, str]:
    """Why topics must not be copied when source and target are one cluster.

    `copies` has the name under which the mirror would read each one's copy, if it could.
    """
    start = settings.policy_topic("")
    made = set(copies.values())
    cause = "source and target are one cluster, and"
    reasons = {}
    for name, copy in copies.items():
        if copy == name:
            reasons[name] = (
                f"{cause} each would be its own copy: correct target.cluster.bootstrap.servers,"
                " or use DefaultReplicationPolicy"
            )
        elif copy and start and name.startswith(start) and copy == start + name:
            reasons[name] = (
                f"{cause} copies would be copied for ever:"
                f" add {re.escape(start)}.* to topics.exclude"
            )
        elif name in made or matches(settings.merged, name):
            reasons[name] = f"{cause} copies would be copied again: add them to topics.exclude"
    return reasons


def why_returning(settings: TopicSettings, name: str, copies: Collection[str]) -> str | None:
    """Whether a topic's name ends in one of the mirror's `copies`, and would grow once more."""
    if settings.policy_topic(name) == name or name in settings.listed:
        return None
    parts = name.split(settings.separator)
    for at in range(len(parts) - 1):
        tail = settings.separator.join(parts[at:])
        if tail.startswith(settings.source_alias + settings.separator) and tail in copies:
            # The flow that leaves the target was the first to add to the name.
            sender = parts[at - 1] if at else None
            if sender == settings.source_alias:
                fix = f"two clusters go by the alias {sender}, so give each its own"
            elif sender:
                fix = f"set target.cluster.alias={sender}, as the flow from the target calls it"
            else:
                fix = f"add {re.escape(parts[0] + settings.separator)}.* to topics.exclude"
            return (
                f"this mirror's own copies have come back, and names would grow for ever: {fix}."
                " If a topic is no such copy, list it by name in topics"
            )
    return None
