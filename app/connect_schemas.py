"""The schemas that a route may refer to by name."""

from tailrace.app.schemas import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    OBJECT,
    TEXT,
    Schema,
    choice,
    either,
    list_of,
    map_of,
    or_null,
    record,
)

STATE = choice("RUNNING", "PAUSED", "STOPPED", "FAILED", "RESTARTING", "UNASSIGNED")
STANDING = {"state": STATE, "worker_id": TEXT, "trace?": TEXT, "version?": TEXT}
ADVICE = {"warnings?": list_of(TEXT), "notes?": list_of(TEXT)}
TASK_ID = record({"connector": TEXT, "task": INTEGER})

CONFIG = Schema("Config", map_of(TEXT))
CHANGES = Schema("Changes", map_of(or_null(either(TEXT, NUMBER, BOOLEAN))))
INFO = Schema(
    "Info",
    record({"name": TEXT, "config": CONFIG, "tasks": list_of(TASK_ID), "type": TEXT, **ADVICE}),
)
CHANGE = record({"key": TEXT, "old": or_null(TEXT), "new": or_null(TEXT)})
DIFFERENCE = Schema(
    "Difference",
    record(
        {
            "name": TEXT,
            "action": choice("create", "update", "none"),
            "changes": list_of(CHANGE),
            **ADVICE,
        }
    ),
)
STALE = Schema("Stale", record({"since": NUMBER, "reason": TEXT}))
LAG_FIELDS = {
    "lag_records": or_null(INTEGER),
    "lag_seconds": or_null(NUMBER),
    "retention_left_seconds": or_null(INTEGER),
    "retention_limit": TEXT,
    "lag_note": or_null(TEXT),
}
TASK = Schema("Task", record({"id": INTEGER, **STANDING, "restart?": OBJECT}))
STATUS = Schema(
    "Status",
    record(
        {
            "name": TEXT,
            "connector": record(STANDING),
            "tasks": list_of(TASK),
            "type": TEXT,
            "tables?": list_of(OBJECT),
            "stale?": STALE,
            **{f"{name}?": shape for name, shape in LAG_FIELDS.items()},
        }
    ),
)
ERROR = Schema("Error", record({"error_code": INTEGER, "message": TEXT}))
INITIAL_STATE = choice("RUNNING", "PAUSED", "STOPPED")
HEALTH = choice("healthy", "starting", "stopping", "unhealthy")

BY_NAME = {
    schema.name: schema
    for schema in (
        *(CONFIG, CHANGES, INFO, DIFFERENCE, TASK, STATUS, ERROR),
        Schema("Object", {"type": "object"}),
        Schema("Text", {"type": "string"}, "text/plain"),
        Schema("Lines", {"type": "string"}, "application/x-ndjson"),
        Schema(
            "Version", record({"version": TEXT, "commit": TEXT, "kafka_cluster_id": or_null(TEXT)})
        ),
        Schema("Health", record({"status": HEALTH, "message": TEXT})),
        Schema(
            "Definition", record({"name": TEXT, "config": CHANGES, "initial_state?": INITIAL_STATE})
        ),
        Schema("InfoOrDifference", either(INFO, DIFFERENCE)),
        Schema(
            "Listing", either(list_of(TEXT), map_of(record({"status?": STATUS, "info?": INFO})))
        ),
        Schema("Tasks", list_of(record({"id": TASK_ID, "config": CONFIG}))),
    )
}
