"""The declarations of keys, as Kafka Connect describes them."""

from collections import Counter
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from tailrace.config.keys import Settings, key, trait
from tailrace.config.reference import as_written
from tailrace.service.status import Json

TYPES = {tuple: "LIST", bool: "BOOLEAN", int: "LONG", float: "DOUBLE"}
COMMON = "Common"
UNDECLARED: FieldInfo = key("", None, "")


def definitions(settings: type[Settings], prefix: str = "") -> dict[str, Json]:
    """By key. Sections such as `transforms.*` are left out: a form would take them for keys."""
    fields = {prefix + name: field for name, field in declared(settings).items()}
    sharing = Counter(_first_word(name) for name in fields)
    orders: Counter[str] = Counter()
    described = {}
    for name, field in fields.items():
        group = _first_word(name).capitalize() if sharing[_first_word(name)] > 1 else COMMON
        orders[group] += 1
        described[name] = definition(name, field, group, orders[group])
    return described


def declared(settings: type[Settings]) -> dict[str, FieldInfo]:
    fields = {field.alias or "": field for field in settings.model_fields.values()}
    return {name: field for name, field in fields.items() if not name.endswith(".*")}


def definition(name: str, field: FieldInfo, group: str | None = None, order: int = -1) -> Json:
    return {
        "name": name,
        "type": "PASSWORD" if trait(field, "secret") else _type(field.annotation) or "STRING",
        "required": field.is_required(),
        "default_value": default_of(field),
        "importance": "HIGH" if field.is_required() else "MEDIUM",
        "documentation": field.description,
        "group": group,
        # Kafka Connect has had both names.
        "order": order,
        "order_in_group": order,
        "width": "NONE",
        "display_name": name,
        "dependents": [],
    }


def default_of(field: FieldInfo) -> str | None:
    if field.is_required() or field.default is None or field.default == {}:
        return None
    return as_written(field.default)


def _first_word(name: str) -> str:
    return name.partition(".")[0]


def _type(annotation: Any) -> str | None:
    """Through unions and `Annotated`, whose other arguments need not be hashable."""
    outer = get_origin(annotation) or annotation
    own = (name for kind, name in TYPES.items() if outer is kind)
    inner = filter(None, map(_type, get_args(annotation)))
    return next(own, None) or next(inner, None)
