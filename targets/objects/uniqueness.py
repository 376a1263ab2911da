"""Whether a template gives each file a name of its own."""

from collections.abc import Collection
from itertools import permutations
from string import digits

from tailrace.targets.objects.names import PADDING, Template


def check_unique(template: Template, topics: Collection[str]) -> None:
    """Raise `ValueError` unless it does. `topics` is empty where they are not known."""
    used = {variable.partition(":")[0] for variable in template.variables}
    if template.keeps_last:
        if "timestamp" in used:
            raise ValueError("with {{key}} and a timestamp, must hold {{start_offset}}")
    elif missing := {"topic", "partition", "start_offset"} - used:
        raise ValueError("must hold " + " and ".join(f"{{{{{name}}}}}" for name in sorted(missing)))
    _check_separators(template.pieces, topics)
    if {"key", "topic"} <= used and _key_may_pass_for_topic(template, topics):
        raise ValueError(
            "needs a slash between {{topic}} and {{key}}, or a key could get the name "
            "of another topic's key"
        )


def _check_separators(pieces: tuple[str, ...], topics: Collection[str]) -> None:
    ragged = {name + padding for name in ("partition", "start_offset") for padding in PADDING[1:]}
    ragged.add("key")
    if not topics or len({topic.strip(digits) for topic in topics}) < len(set(topics)):
        ragged.add("topic")
    unended = None
    for literal, variable in zip(pieces[::2], pieces[1::2], strict=False):
        if literal.strip(digits):
            unended = None
        if variable in ragged:
            if unended:
                raise ValueError(
                    f"needs a separator between {{{{{unended}}}}} and {{{{{variable}}}}}, "
                    "or two files could get one name"
                )
            unended = variable


def _key_may_pass_for_topic(template: Template, topics: Collection[str]) -> bool:
    """As in `a-b-c`, from the topic `a` and the key `b-c`, or from `a-b` and `c`."""
    pieces = template.pieces
    topic, key = (2 * template.variables.index(name) + 1 for name in ("topic", "key"))
    between = pieces[min(topic, key) + 1 : max(topic, key)]
    # Only files that are overwritten could mix in silence. Others would need one offset as well.
    if "/" in "".join(between) or (len(between) > 1 and not template.keeps_last):
        return False
    if topic < key:
        shown = {name + between[0] for name in topics}
    else:
        shown = {(between[-1] + name)[::-1] for name in topics}
    return not topics or any(one.startswith(other) for one, other in permutations(shown, 2))
