"""Applying an update mask to a message. Protobuf's own merge would switch a `oneof` to a member
that the mask names only to reset it, as Terraform's masks do."""

from collections.abc import Collection, Sequence
from typing import Any

from tailrace.app.yandex.messages import MAX_PATHS
from tailrace.config.field_paths import snake_case
from tailrace.core.errors import InvalidConfig


def apply_mask(stored: Any, request: Any, changeable: Collection[str]) -> None:
    """The two messages share the fields in `changeable`. With no mask, those are all replaced."""
    if len(paths := request.update_mask.paths) > MAX_PATHS:
        raise InvalidConfig({"update_mask": f"has over {MAX_PATHS} paths"})
    for path in paths or changeable:
        steps = snake_case(path.strip()[:300]).split(".")
        if steps[0] not in changeable or not _is_field(request.DESCRIPTOR, steps):
            raise InvalidConfig({"update_mask": f"{path[:300]!r} is not a field that can change"})
        _copy(stored, request, steps)


def _is_field(message: Any, steps: Sequence[str]) -> bool:
    for step in steps:
        if not (field := message and message.fields_by_name.get(step)):
            return False
        message = None if field.is_repeated else field.message_type
    return True


def _copy(into: Any, sent: Any, steps: Sequence[str]) -> None:
    name, *rest = steps
    field, value = sent.DESCRIPTOR.fields_by_name[name], getattr(sent, name)
    is_sent = sent.HasField(name) if field.has_presence else bool(value)
    if rest:
        if is_sent:
            getattr(into, name).SetInParent()
        if into.HasField(name):
            _copy(getattr(into, name), value, rest)
        return
    into.ClearField(name)
    if is_sent and field.is_repeated:
        getattr(into, name).MergeFrom(value)
    elif is_sent and field.message_type:
        getattr(into, name).SetInParent()
        getattr(into, name).MergeFrom(value)
    elif is_sent:
        setattr(into, name, value)
