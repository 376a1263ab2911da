"""What an export holds of a connector, or of a stored secret, connection or endpoint. No I/O.

The readable part is a list of fields that are known to hold no secret. The whole row, with its
secrets, history and unknown fields, is there only sealed under the workers' key. So a caller of
the API learns no secret, and an edited file cannot direct one to another server.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import orjson
from pydantic import BaseModel, Field

from tailrace.config.export import FORMAT
from tailrace.config.sealing import Keyring
from tailrace.config.secrets import MASK, masked, unmasked
from tailrace.config.vault import ENDPOINT
from tailrace.config.yandex_transfers.endpoints import without_secrets
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.tables.moves import Move
from tailrace.tables.specs import Spec
from tailrace.tables.transfers import TransferRecord, record_of
from tailrace.tables.vault import FIELD, entry_of, is_stored, name_of

#: The readable fields of a connector that count even if its sealed row can be opened.
EDITABLE = ("state", "stopped_tasks", "replay", "resolved")
#: A digest of a config would confirm a guess at its secrets.
DIGESTS = ("file_digest", "origin", "origin_digest")
ENTRY_FIELDS = {"format", "sealed", "type", "shown", "secrets", "version"}


class Note(BaseModel):
    """A record of the topic of positions. Its key lacks the group, which comes first there."""

    key: list[str | int] = Field(min_length=1)
    value: dict[str, Any]


class Progress(BaseModel):
    #: The ids of Tailrace's topics where the group was, which show whether they were lost.
    topics: dict[str, str] = Field(default_factory=dict)
    notes: list[Note] = Field(default_factory=list)


class Item(BaseModel):
    kind: Literal["connector", "secret", "connection", "endpoint"]
    name: str = Field(min_length=1, max_length=1000)
    spec: dict[str, Any] = Field(default_factory=dict)
    #: What `spec` leaves out or masks.
    hidden: list[str] = Field(default_factory=list)
    sealed: str = ""
    #: None for what is no connector, or if `problem` says why it could not be read.
    progress: Progress | None = None
    problem: str | None = None

    @classmethod
    def of(cls, row: Spec, keyring: Keyring) -> "Item":
        """Raises `Fatal` if a part of the row is of a later format."""
        if row.unreadable:
            raise Fatal(row.unreadable)
        item = cls._of_entry(row) if is_stored(row) else cls._of_connector(row)
        with suppress(Fatal):  # The worker has no key.
            item.sealed = keyring.seal(row.encode().decode(), item._label)
        return item

    @classmethod
    def _of_entry(cls, row: Spec) -> "Item":
        entry, hidden = entry_of(row), []
        shown = entry.model_dump(include=ENTRY_FIELDS)
        if endpoint := (entry.model_extra or {}).get(ENDPOINT):
            fields = without_secrets(endpoint["fields"], read_only=False)
            shown[ENDPOINT] = {"format": endpoint["format"], "fields": fields}
            hidden = ["password"] * (fields != endpoint["fields"])
        return cls(**name_of(row)._asdict(), spec={FIELD: shown}, hidden=hidden)

    @classmethod
    def _of_connector(cls, spec: Spec) -> "Item":
        config = masked(spec.config, spec.secret_keys)
        hidden = sorted(key for key in config if config[key] != spec.config[key])
        shown = spec.model_dump(include={*EDITABLE, *(() if hidden else DIGESTS)})
        if spec.move:
            digests = {"their_digest", "our_digest"} if hidden else set()
            shown["move"] = spec.move.model_dump(include=Move.model_fields.keys() - digests)
        if record := record_of(spec):
            known = record.model_dump(include=set(TransferRecord.model_fields))
            shown["transfer"] = without_secrets(known, read_only=False)
        return cls(kind="connector", name=spec.name, spec={"config": config} | shown, hidden=hidden)

    @property
    def row_name(self) -> str:
        return self.name if self.kind == "connector" else f"{self.kind}/{self.name}"

    @property
    def _label(self) -> str:
        return f"export/{FORMAT}/{self.kind}/{self.name}"

    def opened(self, keyring: Keyring) -> tuple[Spec, str]:
        """The row, with masks for the secrets that are lacking, and why they are.

        Raises `Fatal` or `InvalidConfig`.
        """
        is_connector = self.kind == "connector"
        names = (*EDITABLE, *DIGESTS, "config", "move", "transfer") if is_connector else (FIELD,)
        shown = self._row({name: self.spec[name] for name in names if name in self.spec})
        if is_connector and not shown.exists:
            raise InvalidConfig({"state": "should be RUNNING, PAUSED or STOPPED"})
        if not self.sealed:
            return shown, "the worker that exported it had no key to seal it with"
        try:
            text = keyring.open(self.sealed, self._label)
        except Fatal as error:
            return shown, str(error)
        whole = Spec.decode(text.encode())
        if not is_connector:
            return whole, ""
        config = unmasked(shown.config, whole.config, whole.secret_keys)
        edits = {name: getattr(shown, name) for name in EDITABLE}
        return whole.model_copy(update=edits | {"config": config}), ""

    def lacking(self, spec: Spec) -> list[str]:
        return [key for key in self.hidden if MASK in spec.config.get(key, "")]

    def _row(self, fields: Mapping[str, Any]) -> Spec:
        return Spec.decode(orjson.dumps(Spec(name=self.row_name).model_dump() | {**fields}))
