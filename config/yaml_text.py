"""YAML in which every value stays the text that was typed: `no`, `007`, `1e3`, a date."""

from collections.abc import Iterator
from typing import Any

import yaml

from tailrace.core.errors import InvalidConfig

#: A saved reply has its tasks at depth 3.
MAX_DEPTH = 3
NULLS = ("null", "Null", "NULL", "~")
#: Any other tag, like an anchor, is most often the start of a password that lacks its quotes.
TAGS = (None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool")))
QUOTES = "put quotes around a value that starts with one of {[*&!%@` or holds ': '"


def parse_yaml(text: str) -> dict[str, Any]:
    """One mapping. No message quotes a value, which may be secret."""
    events = yaml.parse(text, yaml.BaseLoader)
    try:
        documents = [
            _node(next(events), events, 1)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        advice = f"check the indents, and {QUOTES}"
        if "\t" in text or "\N{NO-BREAK SPACE}" in text:
            advice = f"use plain spaces in place of tabs and no-break spaces, {advice}"
        raise _refusal(error.problem_mark, f"is not YAML: {advice}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InvalidConfig({"YAML": "holds a control character, or a wrong escape"}) from None
    documents = [each for each in documents if each != ""]
    if len(documents) > 1:
        raise InvalidConfig({"YAML": "holds several documents: give each a file of its own"})
    if not (documents and isinstance(documents[0], dict)):
        raise InvalidConfig({"YAML": "must be lines of `key: value`"})
    return documents[0]


def _refusal(mark: Any, problem: str) -> InvalidConfig:
    return InvalidConfig({f"line {mark.line + 1}": problem})


def _node(event: Any, events: Iterator[Any], depth: int) -> Any:
    if event.anchor or event.tag not in TAGS:
        raise _refusal(event.start_mark, f"anchors, aliases and tags are not read: {QUOTES}")
    if isinstance(event, yaml.ScalarEvent):
        return None if event.value in NULLS and not (event.style or event.tag) else event.value
    if depth > MAX_DEPTH:
        raise _refusal(event.start_mark, "is nested too deeply: a config is flat")
    if isinstance(event, yaml.SequenceStartEvent):
        return [_node(item, events, depth + 1) for item in _members(events)]
    mapping: dict[str, Any] = {}
    for key in _members(events):
        if not isinstance(key, yaml.ScalarEvent):
            raise _refusal(key.start_mark, f"has a key that is not text: {QUOTES}")
        if (name := key.value.strip()) in mapping:
            raise _refusal(key.start_mark, f"{name} is given twice")
        mapping[name] = _node(next(events), events, depth + 1)
    return mapping


def _members(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event
