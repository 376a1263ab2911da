"""The file in `app/` that declares each verb of the `tailrace` command."""

VERB_FILES = {
    "cli": ("run", "demo", "sandbox", "settings", "completion"),
    "apply_verbs": ("apply",),
    "check_verbs": ("validate",),
    "config_verbs": ("create", "update"),
    "yc_verbs": (
        "connector",
        "connector-mirrormaker",
        "connector-s3-sink",
        "connector-iceberg-sink",
    ),
    "connector_verbs": ("list", "get", "status", "pause", "resume", "delete", "topics"),
    "worker_verbs": ("plugins", "loggers"),
    "vault_verbs": ("connection", "secret"),
    "letter_verbs": ("dead-letters", "replay"),
    "task_verbs": ("stop", "start", "restart"),
    "failover_verbs": ("failover",),
    "partition_verbs": ("lag", "holds", "resolve"),
    "offset_verbs": ("offsets",),
    "preview_verbs": ("preview",),
    "publish_verbs": ("publish",),
    "restore_verbs": ("restore",),
    "move_verbs": ("import", "cutover"),
    "takeover_verbs": ("handback", "takeover"),
}
