"""Between Yandex's messages and what the service layer takes and gives."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message
from yandex.cloud.mdb.kafka.v1.connector_pb2 import Connector, UpdateConnectorSpec
from yandex.cloud.operation.operation_pb2 import Operation

from tailrace.app.cloud_pages import MAX_PAGE, page_of
from tailrace.config.field_paths import snake_case
from tailrace.config.yandex_updates import CANNOT_CHANGE, IMMUTABLE
from tailrace.core.errors import InvalidConfig
from tailrace.service import operations

MAX_PATHS = 200
ONE_PROPERTY = re.compile(r"connector(?:_s|S)pec\.properties\.`?([^`]+)`?")


def as_dict(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def page(names: Iterable[str], request: Any) -> tuple[list[str], str]:
    if not 0 <= request.page_size <= MAX_PAGE:
        raise InvalidConfig({"page_size": f"must be from 0 to {MAX_PAGE}"})
    return page_of(names, request.page_size, request.page_token, "page_token")


def operation(
    done: operations.Operation, description: str, metadata: Message, response: Message
) -> Operation:
    reply = Operation(id=done.id, description=description, done=True)
    for moment in (reply.created_at, reply.modified_at):
        moment.FromMilliseconds(int(done.at * 1000))
    reply.metadata.Pack(metadata)
    reply.response.Pack(response)
    return reply


def connector(spec: dict[str, Any], status: dict[str, Any], cluster_id: str) -> Connector:
    """From a spec without secrets, and a status in Kafka Connect's shape."""
    own = status["connector"]["state"]
    has_failed = "FAILED" in (own, *(task["state"] for task in status["tasks"]))
    is_held = own in ("PAUSED", "STOPPED")
    condition = {
        "health": "DEAD" if own == "FAILED" else "ALIVE",
        "status": "PAUSED" if is_held else "ERROR" if has_failed else "RUNNING",
        "cluster_id": cluster_id,
        "name": status["name"],
    }
    return json_format.ParseDict(spec | condition, Connector())


def mask_paths(paths: Iterable[str]) -> list[str]:
    """The paths within `connector_spec`, or none if all of it is meant."""
    paths = [path.strip() for path in paths]
    if len(paths) > MAX_PATHS:
        raise InvalidConfig({"update_mask": f"has over {MAX_PATHS} paths"})
    inner = [_checked(path) for path in paths]
    return [] if "" in inner else inner


def _checked(path: str) -> str:
    if one := ONE_PROPERTY.fullmatch(path):
        return f"properties.{one[1]}"
    snake = snake_case(path := path[:300])
    first, *steps = snake.split(".")
    inner = ".".join(steps)
    if any(f"{inner}.".startswith(f"{fixed}.") for fixed in IMMUTABLE):
        raise InvalidConfig({snake: CANNOT_CHANGE})
    message = UpdateConnectorSpec.DESCRIPTOR
    for step in steps:
        if not message or step not in message.fields_by_name:
            break
        field = message.fields_by_name[step]
        is_leaf = (
            field.is_repeated or not field.message_type or field.message_type.file != message.file
        )
        message = None if is_leaf else field.message_type
    else:
        if first == "connector_spec":
            return inner
    raise InvalidConfig({"update_mask": f"{path!r} is not a field of connector_spec"})
