"""The columns of `tailrace top`."""

from tailrace.app.figures import Json, scaled, size
from tailrace.app.partition_verbs import duration

HEADINGS = (
    *("NAME", "HEALTH", "TASKS", "RECORDS/S", "BYTES/S", "LAG", "AGE", "TIME LEFT"),
    *("SKIPPED", "COMMIT", "PROBLEM"),
)


def cells(row: Json) -> tuple[str, ...]:
    commit = row["commit_age_seconds"]
    return (
        row["name"],
        row["health"],
        "{running}/{total}".format_map(row["tasks"]),
        scaled(row["records_per_second"]),
        size(row["bytes_per_second"]),
        scaled(row["lag_records"]),
        _time(row["lag_seconds"]),
        {"none": "-", "lost": "lost"}.get(row["retention_limit"])
        or _time(row["retention_left_seconds"]),
        scaled(row["skipped_records"]),
        "-" if commit is None else duration(commit),
        row["problem"] or "",
    )


def _time(seconds: float | None) -> str:
    return "?" if seconds is None else duration(seconds)
