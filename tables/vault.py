"""The stored connections and secrets, which are rows of the specs table.

Each is kept as a deleted connector whose name no connector can have. So they need no topic or
right of their own, a worker sees them in order with the specs, and a release that does not know
them lists none and still writes them faithfully.
"""

from collections.abc import Callable, Collection
from typing import Any, cast

import orjson
from pydantic import Field

from tailrace.config.sealing import Keyring
from tailrace.config.vault import CONNECTION, NO_VAULT, SECRET, Connection, Kind, Name, names_in
from tailrace.core.errors import Fatal
from tailrace.tables.specs import Spec, Specs
from tailrace.tables.stored import FORMAT, Stored
from tailrace.tables.transfers import endpoints_of

FIELD = "entry"


class Entry(Stored):
    #: A secret's value, or a whole connection if it has credentials.
    sealed: str = ""
    #: A connection's type, and its config with the credentials masked.
    type: str = ""
    shown: dict[str, str] = Field(default_factory=dict)
    #: The secrets that a connection uses.
    secrets: list[str] = Field(default_factory=list)
    #: Counts the changes of what it holds.
    version: int = 1
    #: The rows that may be about to use it, each with the revision that the change starts from.
    claims: dict[str, int] = Field(default_factory=dict)
    #: The id of an edit whose users have not all been restarted.
    restarting: str = ""


def row_name(name: Name) -> str:
    return f"{name.kind}/{name.name}"


def name_of(row: Spec) -> Name:
    kind, _, name = row.name.partition("/")
    return Name(cast(Kind, kind), name)


def is_stored(row: Spec) -> bool:
    return _fields(row) is not None


def entry_of(row: Spec) -> Entry:
    """Raises `Fatal` if there is none, or it is of a later format."""
    if not is_stored(row):
        raise Fatal(row.unreadable or f"there is no {name_of(row)}")
    return Entry.decode(orjson.dumps(_fields(row)))


def holding(row: Spec, entry: Entry | None) -> Spec:
    return row.model_copy(update={FIELD: entry and entry.model_dump()})


def _fields(row: Spec) -> dict[str, Any] | None:
    return (row.model_extra or {}).get(FIELD)


class StoredVault:
    def __init__(
        self,
        specs: Specs,
        keys: str | None,
        providers: Collection[str],
        is_ready: Callable[[], object],
    ) -> None:
        self._specs = specs
        self._providers = providers
        self._is_ready = is_ready
        self.keyring = Keyring(keys)

    def row(self, name: Name) -> Spec:
        return self._specs[row_name(name)]

    def names(self, kind: Kind) -> list[Name]:
        return sorted(name for name in map(name_of, self._rows()) if name.kind == kind)

    def unsettled(self) -> dict[Name, str]:
        """The id of each edit whose users may not all have been restarted."""
        edits = ((row, (_fields(row) or {}).get("restarting")) for row in self._rows())
        return {name_of(row): edit for row, edit in edits if edit}

    def secret(self, name: str) -> str:
        return self.open(Name(SECRET, name), self._entry(Name(SECRET, name)))

    def connection(self, name: str) -> Connection:
        entry = self._entry(Name(CONNECTION, name))
        if not entry.sealed:
            return Connection(entry.type, entry.shown)
        return Connection(*orjson.loads(self.open(Name(CONNECTION, name), entry)))

    def seal(self, name: Name, text: str) -> str:
        return self.keyring.seal(text, f"{FORMAT}/{row_name(name)}")

    def open(self, name: Name, entry: Entry) -> str:
        return self.keyring.open(entry.sealed, f"{entry.format}/{row_name(name)}")

    def uses(self, row: Spec) -> dict[Name, str]:
        """What a connector or a connection names itself, each with a key that does."""
        secrets = (_fields(row) or {}).get("secrets", ())
        stored = (*(Name(SECRET, name) for name in secrets), *endpoints_of(row))
        return names_in(row.config, self._providers) | dict.fromkeys(stored, "config")

    def behind_endpoints(self) -> set[str]:
        """The transfers whose config was made before the last update of an endpoint."""
        return {
            spec.name
            for spec in self._specs.with_deleted()
            if spec.transfer
            for name, version in endpoints_of(spec).items()
            if version < (_fields(self.row(name)) or {}).get("version", 0)
        }

    def users(self) -> dict[Name, list[Name | str]]:
        """By what they use: connections, and the names of connectors, be it through those."""
        users: dict[Name, list[Name | str]] = {}
        through = {name: self.uses(self.row(name)) for name in self.names(CONNECTION)}
        for connection, secrets in through.items():
            for secret in secrets:
                users.setdefault(secret, []).append(connection)
        for spec in self._specs.existing():
            direct = self.uses(spec)
            for used in {*direct, *(secret for each in direct for secret in through.get(each, ()))}:
                users.setdefault(used, []).append(spec.name)
        return users

    def _rows(self) -> list[Spec]:
        return [*filter(is_stored, self._specs.with_deleted())]

    def _entry(self, name: Name) -> Entry:
        if not self._is_ready():
            raise Fatal(NO_VAULT)
        return entry_of(self.row(name))
