"""The reference of settings, as Markdown, from the keys' declarations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tailrace.config.keys import Settings, trait
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig

INTRODUCTION = """\
# Settings

This page is the output of `tailrace settings`. A key that ends in `.*` stands for all the keys
under it. A likely typo is refused, as are the keys listed as refused. Any other key is accepted,
and reported as having no effect."""


def whole_reference() -> str:
    sections = [INTRODUCTION, reference("worker")]
    for kind in get_args(plugins.Kind):
        sections += sorted(_plugin_section(kind, names) for names in _names_by_plugin(kind))
    return "\n\n".join(sections)


def reference(name: str) -> str:
    """The section on the worker, or on the plugin that `name` names."""
    if name == "worker":
        return "\n\n".join(["## Worker", *_tables(WorkerSettings)])
    for kind, own in plugins.spellings(name):
        for spelling in (own, f"{own}$Value"):
            for entry in plugins.named(kind, spelling):
                [names] = (names for names in _names_by_plugin(kind) if entry.name in names)
                return _plugin_section(kind, names)
    raise InvalidConfig({"PLUGIN": plugins.explain_unknown("connector", name)})


def _names_by_plugin(kind: plugins.Kind) -> Iterable[list[str]]:
    """The shortest name comes first. A `$Key` and `$Value` pair counts as one plugin."""
    entries = plugins.installed(kind)
    groups = defaultdict(list)
    for name in sorted(entries, key=len):
        twin = entries.get(re.sub(r"\$Key$", "$Value", name), entries[name])
        groups[twin.value].append(name)
    return groups.values()


def _plugin_section(kind: plugins.Kind, names: list[str]) -> str:
    title = names[0].rpartition(".")[2].partition("$")[0]
    parts = [f"## {kind.capitalize()} `{title}`"]
    if others := [name for name in names if name != title]:
        parts.append(f"{'Also named' if title in names else 'Named'} {_code(others)}.")
    common = Settings
    if kind == "target":
        common = plugins.load("connector", "transfer", "Unusable").settings
        parts.append("It also takes the keys of the connector `transfer`.")
    try:
        parts += _tables(plugins.load(kind, names[0], "Unusable").settings, common)
    except InvalidConfig as error:
        parts.append(str(error))
    return "\n\n".join(parts)


def _rows(settings: type[Settings]) -> list[tuple[str, ...]]:
    fields = settings.model_fields.values()
    return [(f"`{field.alias}`", _default(field), _meaning(field)) for field in fields]


def _tables(settings: type[Settings], common: type[Settings] = Settings) -> Iterator[str]:
    """What `common` declares in the same way is left out."""
    shown = _rows(common)
    if rows := [row for row in _rows(settings) if row not in shown]:
        yield _table(("Key", "Default", "Meaning"), rows)
    for heading, table in (("Refused", "unsupported"), ("No effect", "inert")):
        known = common._table(table)
        if reasons := {k: why for k, why in settings._table(table).items() if k not in known}:
            yield _table((heading, "Why"), _by_reason(reasons))


def _by_reason(reasons: Mapping[str, str]) -> list[tuple[str, ...]]:
    patterns = defaultdict(list)
    for pattern, reason in reasons.items():
        patterns[reason].append(pattern)
    return [(_code(names), reason) for reason, names in patterns.items()]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    text = as_written(field.default)
    return f"`{text}`" if text else ""


def as_written(value: Any) -> str:
    match value:
        case None | dict():
            return ""
        case bool():
            return str(value).lower()
        case tuple():
            return ",".join(map(as_written, value))
        case re.Pattern():
            return value.pattern
        case Enum():
            return as_written(value.value)
    return str(value)


def _meaning(field: FieldInfo) -> str:
    sentences = [field.description or ""]
    if choices := choices_of(field.annotation):
        sentences.append(f"Values: {_code(choices)}.")
    if formerly := trait(field, "formerly"):
        sentences.append(f"Formerly `{formerly}`.")
    if trait(field, "secret"):
        sentences.append("Secret.")
    return " ".join(sentences)


def choices_of(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [as_written(choice) for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in choices_of(argument)]


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (cell.replace("|", r"\|").replace("<", r"\<") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join(map(line, [headings, ["---"] * len(headings), *rows]))
