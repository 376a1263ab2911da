"""The keys that say where a mirror starts."""

from typing import Annotated, Literal

from tailrace.config.keys import AnyCase, Settings, key


class TakeoverSettings(Settings):
    filled_target: Annotated[Literal["fail", "append"], AnyCase] = key(
        "tailrace.filled.target",
        "fail",
        "What to do when a first copy from the earliest offset finds records in the target.",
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
