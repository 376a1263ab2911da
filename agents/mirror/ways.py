"""What a mirror's settings tell of where a topic's consumers go."""

from typing import NamedTuple

from tailrace.agents.mirror.link import MirrorLink
from tailrace.targets.kafka.settings import MirrorSettings

BYPASSED = "the transforms send all its records to other topics, whose offsets are not translated"


class Way(NamedTuple):
    """What a topic of the origin is on the destination."""

    topic: str
    #: Whether the origin's topic is the copy.
    is_return: bool = False
    #: Why no group can take it.
    problem: str | None = None


def way_out(settings: MirrorSettings, link: MirrorLink, topic: str) -> Way | None:
    """None for a topic that is not copied."""
    if not link.selects(topic):
        return None
    return Way(link.home_topic(topic), problem=BYPASSED if _is_bypassed(settings, topic) else None)


def may_be_two_way(settings: MirrorSettings) -> bool:
    """Whether a copy may have a name that does not keep it from being mirrored back."""
    return settings.keeps_names or bool(settings.transforms)


def _is_bypassed(settings: MirrorSettings, topic: str) -> bool:
    """A copy that keeps the policy's name, though every record gets another, stays empty."""
    name = settings.policy_topic(topic)
    if not settings.transforms or (route := settings.route(name)).copy != name:
        return False
    routed = name
    for step in (step for step in route.steps if not step.predicate):
        if step.built_in_name == "TimestampRouter":
            return True
        if step.plugin.rename:
            routed = step.plugin.rename(step.settings, routed)
    return bool(route.merged) or routed != name
