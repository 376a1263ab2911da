"""The verbs on Yandex's endpoints and transfers. What they take and give holds secrets."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tailrace.config.clients import worker_client
from tailrace.config.secrets import masked
from tailrace.config.vault import CONNECTION, ENDPOINT, Connection, Name
from tailrace.config.yandex_transfers import endpoints
from tailrace.config.yandex_transfers.access import Cloud
from tailrace.config.yandex_transfers.fields import Translation, Tree
from tailrace.config.yandex_transfers.transfers import ID_FIELD, translate_transfer
from tailrace.core.errors import Fatal, InvalidConfig, require_format
from tailrace.service.connectors import Conflict, Connectors, NotFound
from tailrace.service.runs import restart_all, stop_only
from tailrace.service.status import connector_status
from tailrace.service.validation import check
from tailrace.service.vault import MAX_OF_A_KIND, Vault
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.transfers import TransferRecord, record_of
from tailrace.tables.vault import FIELD, Entry, entry_of, is_stored, row_name

#: Gives the next fields from the stored ones. It is asked again if another change comes first.
Revise = Callable[[Tree], Tree]
Changed = Mapping[str, Any]

ENDPOINT_FORMAT = 1

log = logging.getLogger(__name__)


class Taken(Conflict):
    """An id or a name is."""


def is_transfer(spec: Spec) -> bool:
    return spec.exists and spec.config.get("connector.class", "").strip().lower() == "transfer"


def has_failed(status: Mapping[str, Any]) -> bool:
    return any(each["state"] == "FAILED" for each in (status["connector"], *status["tasks"]))


@contextmanager
def _as_conflict() -> Iterator[None]:
    try:
        yield
    except Fatal as error:
        raise Conflict(str(error)) from None


class Transfers:
    def __init__(self, cluster: Cluster, connectors: Connectors | None = None) -> None:
        """Each verb makes one change through `connectors`, which may record it."""
        settings = cluster.settings
        self._cluster = cluster
        self._connectors = connectors or Connectors(cluster)
        has_login = worker_client(settings).login is not None
        self.cloud = Cloud(
            settings.yandex_cluster_id or settings.group, has_login, self._connection
        )

    def endpoint_ids(self) -> list[str]:
        return [name.name for name in self._cluster.vault.names(ENDPOINT)]

    def endpoint(self, endpoint_id: str) -> Tree:
        stored = (self._entry(endpoint_id).model_extra or {})[ENDPOINT]
        with _as_conflict():
            require_format(f"endpoint {endpoint_id}", stored["format"], ENDPOINT_FORMAT)
        return stored["fields"]

    def transfer(self, transfer_id: str) -> tuple[Spec, TransferRecord | None]:
        """It has no record if it was created as flat keys."""
        if not is_transfer(spec := self._cluster.specs[transfer_id]):
            raise NotFound(f"Transfer {transfer_id[:50]} not found")
        with _as_conflict():
            return spec, record_of(spec)

    async def create_endpoint(self, endpoint_id: str, fields: Tree) -> None:
        async def edit(row: Spec) -> Changed:
            if is_stored(row):
                raise Taken(f"Endpoint {endpoint_id} already exists")
            if len(self.endpoint_ids()) >= MAX_OF_A_KIND:
                raise Conflict(f"A cluster holds at most {MAX_OF_A_KIND} endpoints")
            await self._check_endpoint(endpoint_id, fields)
            return _holding(Entry(), fields)

        await self._change_endpoint(endpoint_id, edit)

    async def update_endpoint(self, endpoint_id: str, revise: Revise, sent: Tree) -> None:
        """Its transfers then have to `follow`. It is refused if one of them could not."""

        async def edit(_: Spec) -> Changed:
            new = revise(old := self.endpoint(endpoint_id))
            if endpoints.kind_of(new) != (kind := endpoints.kind_of(old)):
                raise InvalidConfig({"settings": f"must stay a {kind}: create another endpoint"})
            made = await self._check_endpoint(endpoint_id, new)
            try:
                was = endpoints.translate_endpoint(self.cloud, old)
            except InvalidConfig:
                was = Translation()
            endpoints.require_secrets_again(was, made, new, sent)
            for user in self.users(endpoint_id):
                await self._check_user(user, {endpoint_id: new})
            entry = self._entry(endpoint_id)
            return _holding(entry.model_copy(update={"version": entry.version + 1}), new)

        await self._change_endpoint(endpoint_id, edit)

    async def delete_endpoint(self, endpoint_id: str) -> None:
        async def edit(row: Spec) -> Changed:
            self._entry(endpoint_id)
            await Vault(self._cluster).require_unused(row)
            return {FIELD: None}

        await self._change_endpoint(endpoint_id, edit)

    def users(self, endpoint_id: str) -> list[str]:
        return [*map(str, self._cluster.vault.users().get(Name(ENDPOINT, endpoint_id), ()))]

    async def create_transfer(self, transfer_id: str, fields: Tree) -> None:
        """It does not run until it is activated."""

        def start(spec: Spec) -> TransferRecord:
            if spec.exists:
                raise Taken(f"A transfer or connector {transfer_id} already exists")
            for other in self._cluster.specs.existing():
                groups = map(other.config.get, ("transfer.id", "consumer.override.group.id"))
                if transfer_id in groups:
                    raise Taken(f"{ID_FIELD}: connector {other.name} reads as that group")
            return TransferRecord(fields=fields)

        await self._write_transfer(transfer_id, start, {"state": "STOPPED"})

    async def update_transfer(self, transfer_id: str, revise: Revise) -> None:
        def revised(_: Spec) -> TransferRecord:
            if not (record := self.transfer(transfer_id)[1]):
                raise Conflict(f"Transfer {transfer_id} has no endpoints: change it as a connector")
            return record.model_copy(update={"fields": revise(record.fields)})

        await self._write_transfer(transfer_id, revised, {})

    async def follow(self, transfer_id: str) -> None:
        """Make its config again from its endpoints. Any number of workers may do so at once."""
        try:
            await self.update_transfer(transfer_id, lambda fields: fields)
        except NotFound:
            log.info("Transfer %s was deleted before it could follow its endpoint", transfer_id)

    async def delete_transfer(self, transfer_id: str) -> None:
        await self._connectors.delete(transfer_id, lambda _: self.transfer(transfer_id))

    async def activate(self, transfer_id: str) -> None:
        """Failed tasks start again. Positions and tables stay as they are."""

        async def edit(spec: Spec) -> Changed:
            record = self.transfer(transfer_id)[1]
            fields = {"state": "RUNNING"} | stop_only(spec, ())
            if record:
                fields["transfer"] = record.model_dump() | {"was_activated": True}
            failed = has_failed(connector_status(self._cluster, spec))
            return fields | (restart_all() if failed else {})

        await self._connectors.amend(transfer_id, edit)

    async def deactivate(self, transfer_id: str) -> None:
        async def edit(spec: Spec) -> Changed:
            record = self.transfer(transfer_id)[1]
            if spec.state == "STOPPED":
                return {}
            has_run = {"transfer": record.model_dump() | {"was_activated": True}} if record else {}
            return {"state": "STOPPED"} | has_run | restart_all()

        await self._connectors.amend(transfer_id, edit)

    async def _write_transfer(
        self, transfer_id: str, next_record: Callable[[Spec], TransferRecord], also: Changed
    ) -> None:
        made = Translation()

        async def edit(spec: Spec) -> Changed:
            nonlocal made
            record = next_record(spec)
            made = self._translate(transfer_id, record, {})
            ids = (record.fields["source_id"], record.fields["target_id"])
            versions = {each: self._entry(each).version for each in ids}
            facts = {"endpoints": versions, "keys": sorted(made.keys), "notes": made.notes}
            config = _config(spec, record, made)
            return {"config": config, "transfer": record.model_dump() | facts, **also}

        try:
            await self._connectors.amend(transfer_id, edit)
        except InvalidConfig as error:
            raise made.blame(error) from None

    def _translate(
        self, transfer_id: str, record: TransferRecord, edited: Mapping[str, Tree]
    ) -> Translation:
        if unset := [name for name in ("source_id", "target_id") if name not in record.fields]:
            raise InvalidConfig(dict.fromkeys(unset, "is required"))
        ids = (record.fields["source_id"], record.fields["target_id"])
        source, target = (edited.get(each) or self.endpoint(each) for each in ids)
        return translate_transfer(self.cloud, transfer_id, record.fields, source, target)

    async def _check_user(self, transfer_id: str, edited: Mapping[str, Tree]) -> None:
        spec, made = self._cluster.specs[transfer_id], Translation()
        with _as_conflict():
            if not (record := record_of(spec)):
                return
        try:
            made = self._translate(transfer_id, record, edited)
            await self._connectors.dry_run(transfer_id, _config(spec, record, made))
        except InvalidConfig as error:
            problem = f"would break transfer {transfer_id}: {made.blame(error)}"
            raise InvalidConfig({"settings": problem}) from None

    async def _check_endpoint(self, endpoint_id: str, fields: Tree) -> Translation:
        made = endpoints.translate_endpoint(self.cloud, fields)
        try:
            await check(endpoints.trial_config(endpoint_id, made), self._cluster.settings)
        except InvalidConfig as error:
            raise made.blame(error) from None
        for path, why in made.notes.items():
            log.warning("Endpoint %s: %s has no effect: %s", endpoint_id, path, why)
        return made

    async def _change_endpoint(
        self, endpoint_id: str, edit: Callable[[Spec], Awaitable[Changed]]
    ) -> None:
        await self._connectors.amend(row_name(Name(ENDPOINT, endpoint_id)), edit)
        log.info("Endpoint %s has changed", endpoint_id)

    def _entry(self, endpoint_id: str) -> Entry:
        if not is_stored(row := self._cluster.vault.row(Name(ENDPOINT, endpoint_id))):
            raise NotFound(f"Endpoint {endpoint_id[:50]} not found")
        with _as_conflict():
            return entry_of(row)

    def _connection(self, name: str) -> Connection | None:
        vault = self._cluster.vault
        with _as_conflict():
            return vault.connection(name) if is_stored(vault.row(Name(CONNECTION, name))) else None


def _holding(entry: Entry, fields: Tree) -> Changed:
    stored = entry.model_dump()
    endpoint = stored.get(ENDPOINT, {}) | {"format": ENDPOINT_FORMAT, "fields": fields}
    return {FIELD: stored | {ENDPOINT: endpoint}}


def _config(spec: Spec, record: TransferRecord, made: Translation) -> dict[str, str]:
    """Keys that other interfaces have added stay. Masked, their secrets follow no new address."""
    shown = masked(spec.config, spec.secret_keys)
    others = {key: text for key, text in shown.items() if key not in record.keys}
    endpoints.require_known_addresses(spec.config, others, made)
    return others | made.keys
