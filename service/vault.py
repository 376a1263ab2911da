"""The verbs on stored connections and secrets. No reply holds a value or a credential."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import orjson

from tailrace.agents.commands import submit
from tailrace.agents.plan import plan_of
from tailrace.agents.vault import claim_uses, restart_users, settle_claims
from tailrace.config.named_connections import check_connection, shown
from tailrace.config.sealing import key_id_of
from tailrace.config.secrets import MASK, SHORTEST_SCRUBBED
from tailrace.config.vault import CONNECTION, SECRET, Connection, Kind, Name, names_in
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.plugins import on_plugin_thread
from tailrace.service.connectors import CHANGE_SECONDS, Conflict, NotFound, TimedOut
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.vault import Entry, StoredVault, entry_of, holding, is_stored, name_of

#: Gives a row's next entry. It is asked again if another change comes first.
Edit = Callable[[Spec], Awaitable[Entry | None]]

LEGAL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
MAX_BYTES = 64 << 10
MAX_KEYS = 100
MAX_OF_A_KIND = 1000

log = logging.getLogger(__name__)


def _existing(row: Spec) -> Entry:
    if not is_stored(row):
        raise NotFound(f"{name_of(row).kind.title()} {name_of(row).name} not found")
    return entry_of(row)


def _limit(field: str, text: str) -> str:
    if len(text.encode()) > MAX_BYTES:
        raise InvalidConfig({field: f"is over {MAX_BYTES >> 10} KiB"})
    return text


def _info(name: Name, entry: Entry, users: list[Name | str]) -> Json:
    info = {
        "name": name.name,
        "version": entry.version,
        "key_id": key_id_of(entry.sealed) or None,
        "connectors": [user for user in users if isinstance(user, str)],
    }
    if name.kind == CONNECTION:
        return info | {"type": entry.type, "config": entry.shown}
    return info | {"connections": [user.name for user in users if isinstance(user, Name)]}


async def _refusal(spec: Spec, worker: WorkerSettings) -> InvalidConfig | None:
    try:
        await on_plugin_thread(plan_of, spec, worker)
    except InvalidConfig as error:
        return error
    return None


@dataclass(frozen=True)
class _Edited:
    """What is stored, as it would be after an edit of one connection."""

    stored: StoredVault
    name: str
    edited: Connection

    def secret(self, name: str) -> str:
        return self.stored.secret(name)

    def connection(self, name: str) -> Connection:
        return self.edited if name == self.name else self.stored.connection(name)


class Vault:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._vault = cluster.vault

    def all(self, kind: Kind) -> list[Json]:
        vault, users = self._vault, self._vault.users()
        return [_info(n, entry_of(vault.row(n)), users.get(n, [])) for n in vault.names(kind)]

    def info(self, name: Name) -> Json:
        return self._info(name, _existing(self._vault.row(name)))

    async def set_secret(self, name: str, value: str) -> tuple[Json, bool]:
        """Its info with the connectors that were restarted, and whether it is new."""
        if (value := value.strip()) == MASK:
            raise InvalidConfig({"value": "is only a mask"})
        if len(value) < SHORTEST_SCRUBBED:
            problem = f"needs {SHORTEST_SCRUBBED} characters or more, to be kept out of messages"
            raise InvalidConfig({"value": problem})
        return await self._set(Name(SECRET, name), _limit("value", value), {})

    async def set_connection(
        self, name: str, type_name: str, config: Mapping[str, str]
    ) -> tuple[Json, bool]:
        """Replace it whole: a credential that was kept could be sent to a new address."""
        if len(config) > MAX_KEYS:
            raise InvalidConfig({"config": f"has over {MAX_KEYS} keys"})
        config = {key: value.strip() for key, value in sorted(config.items())}
        connection = Connection(type_name.strip().lower(), config)
        text = _limit("config", orjson.dumps([*connection]).decode())
        if masks := [key for key, value in config.items() if MASK in value]:
            raise InvalidConfig(dict.fromkeys(masks, "holds a mask: send the credential again"))
        check_connection(connection)
        secrets = [used.name for used in names_in(config, self._cluster.settings.providers)]
        fields = {"type": connection.type, "shown": shown(config), "secrets": secrets}
        hidden = text if fields["shown"] != config else None
        return await self._set(Name(CONNECTION, name), hidden, fields, connection)

    async def delete(self, name: Name) -> None:
        async def edit(row: Spec) -> None:
            _existing(row)
            await self.require_unused(row)

        async with self._changing():
            await self._change(name, edit)

    async def require_unused(self, row: Spec) -> None:
        """After this, nothing can come to use the entry without changing its row."""
        self._refuse_if_used(name_of(row))
        await settle_claims(self._cluster, row)
        self._refuse_if_used(name_of(row))

    async def rekey(self) -> Json:
        """Encrypt everything under this worker's first key. No connector restarts."""
        vault, failures = self._vault, []

        async def edit(row: Spec) -> Entry | None:
            entry = entry_of(row) if is_stored(row) else None
            if entry is None or key_id_of(entry.sealed) in ("", vault.keyring.first_id):
                return entry
            sealed = vault.seal(name_of(row), vault.open(name_of(row), entry))
            return entry.model_copy(update={"sealed": sealed})

        async def rekey_one(name: Name) -> bool:
            try:
                before, after = await self._change(name, edit)
            except Fatal as error:
                failures.append(f"{name}: {error}")
                return False
            return before != after

        async with self._changing():
            key_id = vault.keyring.first_id
            names = [*vault.names(CONNECTION), *vault.names(SECRET)]
            changed = sum(await asyncio.gather(*map(rekey_one, names)))
        if failures:
            count = f"{changed} got the key {key_id}, but {len(failures)} cannot be read"
            raise Conflict(f"{count}, such as {min(failures)}")
        return {"key_id": key_id, "changed": changed}

    async def _check_users(self, name: Name, connection: Connection) -> None:
        """Refuse an edit that would break a connector whose config works now."""
        worker = self._cluster.settings
        edited = worker.with_vault(_Edited(self._vault, name.name, connection))
        for user in self._vault.users().get(name, ()):
            spec = self._cluster.specs[str(user)]
            if (problem := await _refusal(spec, edited)) and not await _refusal(spec, worker):
                raise InvalidConfig({"config": f"would break connector {user}: {problem}"})

    async def _set(
        self,
        name: Name,
        hidden: str | None,
        fields: Mapping[str, Any],
        connection: Connection | None = None,
    ) -> tuple[Json, bool]:
        if not LEGAL_NAME.fullmatch(name.name):
            rule = "up to 128 letters, digits, '.', '_' and '-', with a letter or digit first"
            raise InvalidConfig({"name": f"must be {rule}"})
        if name.kind in self._cluster.settings.providers:
            problem = f"config.providers has the alias {name.kind}, which takes its references"
            raise Conflict(f"No connector could use {name}: {problem}")

        async def edit(row: Spec) -> Entry:
            old = entry_of(row) if is_stored(row) else None
            if old and self._holds(name, old, hidden, fields):
                return old
            new = {**fields, "sealed": "" if hidden is None else self._vault.seal(name, hidden)}
            if old is None:
                if len(self._vault.names(name.kind)) >= MAX_OF_A_KIND:
                    raise Fatal(f"a cluster holds at most {MAX_OF_A_KIND} {name.kind}s")
                return Entry(**new)
            if old.type != fields.get("type", ""):
                raise InvalidConfig({"type": f"is {old.type}, and cannot change"})
            if connection:
                await self._check_users(name, connection)
            new |= {"version": old.version + 1, "restarting": uuid4().hex[:16]}
            return old.model_copy(update=new)

        async with self._changing():
            before, after = await self._change(name, edit)
            assert after
            await restart_users(self._cluster, name)
        info = self._info(name, after)
        restarted = info["connectors"] if before and before != after else []
        return info | {"restarted": restarted}, before is None

    def _holds(self, name: Name, old: Entry, hidden: str | None, fields: Mapping[str, Any]) -> bool:
        """What this worker cannot read counts as different, so that it can be set again."""
        with suppress(Fatal):
            stored = self._vault.open(name, old) if old.sealed else None
            return stored == hidden and old.model_copy(update=fields) == old
        return False

    def _info(self, name: Name, entry: Entry) -> Json:
        return _info(name, entry, self._vault.users().get(name, []))

    def _refuse_if_used(self, name: Name) -> None:
        if users := self._vault.users().get(name):
            listed = (
                str(user) if isinstance(user, Name) else f"connector {user}" for user in users
            )
            raise Conflict(f"{name.kind.title()} {name.name} is used by {', '.join(listed)}")

    async def _change(self, name: Name, edit: Edit) -> tuple[Entry | None, Entry | None]:
        while True:
            row = self._vault.row(name)
            before, after = entry_of(row) if is_stored(row) else None, await edit(row)
            if before == after:
                return before, after
            await claim_uses(self._cluster, row, wanted := holding(row, after))
            if await submit(self._cluster, wanted):
                log.info(
                    "The %s is %s", name, f"at version {after.version}" if after else "deleted"
                )
                return before, after

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(CHANGE_SECONDS):
                await self._cluster.catch_up(self._cluster.specs)
                yield
        except Fatal as error:
            raise Conflict(str(error)) from None
        except TimeoutError:
            raise TimedOut(
                f"Request timed out after {CHANGE_SECONDS:.0f} seconds; it may still take effect"
            ) from None
