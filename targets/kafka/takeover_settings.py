"""The keys that say where a mirror starts."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.targets.kafka.stored_by_java import read_api_reply


def _check_offsets(text: str) -> str:
    try:
        read_api_reply(text)
    except ValueError as error:
        raise ValueError(f"is not the JSON of GET /connectors/NAME/offsets: {error}") from None
    return text


class TakeoverSettings(Settings):
    filled_target: Annotated[Literal["fail", "append"], AnyCase] = key(
        "tailrace.filled.target",
        "fail",
        "What to do when a first copy from the earliest offset finds records in the target.",
    )
    takes_over: bool = key(
        "tailrace.takeover.enabled",
        True,
        "Whether a partition with no position goes on where MirrorMaker 2 stopped.",
    )
    offsets_topic: str | None = key(
        "offsets.storage.topic",
        None,
        "The topic on the target where MirrorMaker 2 kept its positions. The worker's"
        " offset.storage.topic and mm2-offsets.ALIAS.internal are searched too.",
        pattern=r"^[a-zA-Z0-9._-]+$",
    )
    java_name: str | None = key(
        "tailrace.takeover.connector",
        None,
        "The connector's name in MirrorMaker 2's positions. Default: this connector's,"
        " and else the names that the dedicated mode and Strimzi give.",
    )
    java_offsets: Annotated[str, AfterValidator(_check_offsets)] | None = key(
        "tailrace.takeover.offsets",
        None,
        "A standalone MirrorMaker 2's positions: the JSON of its GET /connectors/NAME/offsets.",
    )
    history_bytes: int = key(
        "tailrace.takeover.history.bytes",
        256 << 20,
        "How much of MirrorMaker 2's latest work a task compares with the source as it takes over,"
        " so that lagging groups translate exactly.",
        ge=0,
    )
