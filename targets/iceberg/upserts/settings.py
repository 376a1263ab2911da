"""The keys that turn appends into upserts."""

from collections.abc import Mapping

from tailrace.config.keys import Names, Settings, key

ENABLE_KEY = "iceberg.tables.upsert-mode-enabled"
CDC_KEY = "iceberg.tables.cdc-field"
IDS_KEY = "iceberg.tables.default-id-columns"
MAX_KEYS_KEY = "tailrace.iceberg.upsert.max.keys"
REPLAY_KEY = "tailrace.iceberg.upsert.replay.enabled"
APPENDING = f"every record is appended unless {ENABLE_KEY} or {CDC_KEY} is set"


class UpsertSettings(Settings):
    upsert_mode: bool = key(
        ENABLE_KEY,
        False,
        "A record replaces the row with its id columns, and a tombstone deletes it.",
        shapes=True,
    )
    cdc_field: str | None = key(
        CDC_KEY,
        None,
        "Upsert, but delete where the text at this dotted path starts with D.",
        shapes=True,
    )
    default_id_columns: Names = key(
        IDS_KEY,
        (),
        "The columns that identify a row, as dotted paths. Default: its identifier fields.",
        shapes=True,
    )
    max_keys: int = key(
        MAX_KEYS_KEY, 2_000_000, "A task commits early once it holds this many changes.", ge=1
    )
    may_replay: bool = key(
        REPLAY_KEY, False, "Allow a replay of dead letters, though it can undo later changes."
    )

    @property
    def upserts(self) -> bool:
        return self.upsert_mode or bool(self.cdc_field)

    def upsert_notes(self, config: Mapping[str, str]) -> dict[str, str]:
        """The keys of a config that have no effect."""
        names = (name.strip() for name in config if not self.upserts)
        ends = ("id-columns", MAX_KEYS_KEY, REPLAY_KEY)
        return {name: APPENDING for name in names if name.endswith(ends)}

    def upsert_replay_problems(self) -> dict[str, str]:
        problem = (
            "a replayed letter would undo every later change to its key, even a delete: "
            "produce those rows again, or set this to true if their keys have not changed since"
        )
        return {REPLAY_KEY: problem} if self.upserts and not self.may_replay else {}

    def upsert_problems(self, create_properties: Mapping[str, str]) -> dict[str, str]:
        if self.upserts and create_properties.get("format-version") == "1":
            return {"iceberg.tables.auto-create-props.format-version": "upserts need version 2"}
        return {}
