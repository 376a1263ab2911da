"""The key that lets the Iceberg sink go on after a table has lost its rows."""

from tailrace.config.keys import Settings, key

ACCEPT_KEY = "tailrace.iceberg.accept.loss.before.ms"


class CommitSettings(Settings):
    accepted_ms: int | None = key(
        ACCEPT_KEY,
        None,
        "Go on though a dropped or rolled-back table lacks rows that were committed before this "
        "time. A task that stops for that reason gives the value.",
        ge=1,
    )


def ways_out(now_ms: int) -> str:
    return (
        "Restore the table and restart the task, or accept the gap with "
        f"{ACCEPT_KEY}={now_ms}. To have the rows written again while Kafka still holds them, "
        "stop the connector and move its group's offsets back before you set that"
    )
