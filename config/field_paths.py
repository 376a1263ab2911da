"""The names of fields, and the update masks, of Yandex's and Google's APIs."""

import re


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def paths_in(mask: str) -> list[str]:
    """Backticks may quote a key of a map, commas and all."""
    return [path.strip() for path in re.findall(r"(?:`[^`]*`|[^,])+", mask) if path.strip()]
