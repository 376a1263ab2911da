"""The calls of Yandex Data Transfer, from request to reply, for both transports."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

import orjson
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import ParseDict
from yandex.cloud.datatransfer.v1 import endpoint_service_pb2 as endpoint_calls
from yandex.cloud.datatransfer.v1 import transfer_service_pb2 as transfer_calls
from yandex.cloud.datatransfer.v1.endpoint_pb2 import Endpoint
from yandex.cloud.datatransfer.v1.transfer_pb2 import Transfer
from yandex.cloud.operation.operation_pb2 import Operation

from tailrace.app.cloud_errors import AlreadyExists
from tailrace.app.yandex import messages
from tailrace.app.yandex.masks import apply_mask
from tailrace.config.secrets import masked
from tailrace.config.vault import ENDPOINT, Name
from tailrace.config.yandex_transfers.endpoints import translate_endpoint, without_secrets
from tailrace.config.yandex_transfers.fields import Tree
from tailrace.config.yandex_transfers.flat import as_transfer
from tailrace.config.yandex_transfers.transfers import chosen_id
from tailrace.core.errors import InvalidConfig
from tailrace.service import operations
from tailrace.service.connectors import Conflict, NotFound
from tailrace.service.status import connector_status
from tailrace.service.transfers import Revise, Taken, Transfers, has_failed, is_transfer
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.transfers import TransferRecord
from tailrace.tables.vault import row_name

_CHANGES = ("Create", "Update", "Delete")
_CALLS = {
    "Endpoint": (endpoint_calls, _CHANGES),
    "Transfer": (transfer_calls, (*_CHANGES, "Activate", "Deactivate")),
}
#: By the path of each gRPC call, the name of its method here.
METHODS = {
    f"yandex.cloud.datatransfer.v1.{noun}Service/{verb}": f"{verb}_{noun}".lower()
    for noun, (_, verbs) in _CALLS.items()
    for verb in ("Get", "List", *verbs)
}
REQUESTS: dict[str, Any] = {
    f"{verb}_{noun}".lower(): getattr(calls, f"{verb}{noun}{'s' * (verb == 'List')}Request")
    for noun, (calls, verbs) in _CALLS.items()
    for verb in ("Get", "List", *verbs)
}
_DESCRIPTIVE = ("name", "description", "labels")
_OF_ENDPOINTS = (*_DESCRIPTIVE, "settings")
_OF_TRANSFERS = (
    *(*_DESCRIPTIVE, "runtime", "replication_runtime"),
    *("regular_snapshot", "transformation", "data_objects"),
)
#: The most characters, or labels.
_LIMITS = {"folder_id": 50, "name": 63, "description": 256, "labels": 64}


def is_about_transfers(done: operations.Operation) -> bool:
    return done.verb.endswith(tuple(_CALLS))


def _new_id(prefix: str, fields: Tree, key: str) -> str:
    """A retry under the same idempotency key gets the same id, and so finds its operation."""
    seed = [fields["folder_id"], fields.get("name"), ascii(key or secrets.token_hex())]
    return prefix + sha256(orjson.dumps(seed)).hexdigest()[:17]


def _checked(message: Any) -> Tree:
    fields = messages.as_dict(message)
    if "folder_id" not in fields:
        raise InvalidConfig({"folder_id": "is required; any name will do"})
    for name, most in _LIMITS.items():
        if len(fields.get(name, ())) > most:
            raise InvalidConfig({name: f"is longer than {most}"})
    return fields


def _revising(kind: Any, request: Any, changeable: Collection[str]) -> Revise:
    def revise(fields: Tree) -> Tree:
        apply_mask(stored := ParseDict(fields, kind()), request, changeable)
        return _checked(stored)

    return revise


def _refuse_unknown_fields(request: Any) -> None:
    """A newer client's parser or transformer would otherwise vanish."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() != size:
        problem = "has a field from a newer version of the API, which this release cannot honour"
        raise InvalidConfig({"request": problem})


def _without_effect(notes: Mapping[str, str]) -> Iterable[str]:
    return (f"{path} has no effect: {why}" for path, why in notes.items())


class TransferService:
    def __init__(self, cluster: Cluster, *, read_only: bool) -> None:
        """`read_only` is whether the caller has that token."""
        self._cluster = cluster
        self._read_only = read_only
        self._stored = Transfers(cluster)

    async def call(self, method: str, request: Any, idempotency_key: str) -> Any:
        _refuse_unknown_fields(request)
        try:
            return await getattr(self, f"_{method}")(request, idempotency_key)
        except Taken as error:
            raise AlreadyExists(str(error)) from None

    def operation(self, done: operations.Operation) -> Operation:
        """Its response is the endpoint or transfer as it is now."""
        noun = next(filter(done.verb.endswith, _CALLS))
        verb = done.verb.removesuffix(noun)
        own_id = done.connector.rpartition("/")[2] if noun == "Endpoint" else done.connector
        metadata = getattr(_CALLS[noun][0], f"{done.verb}Metadata")
        response: Any = Empty()
        remarks: Iterable[str] = ()
        if verb in ("Create", "Update"):
            response = (Endpoint if noun == "Endpoint" else Transfer)(id=own_id)
            with suppress(NotFound, Conflict, InvalidConfig):
                if noun == "Transfer":
                    response = self._transfer(own_id)
                else:
                    response = self._endpoint(own_id)
                    made = translate_endpoint(self._stored.cloud, self._stored.endpoint(own_id))
                    remarks = _without_effect(made.notes)
        description = "; ".join((f"{verb} {noun.lower()}", *remarks))
        about = metadata(**{f"{noun.lower()}_id": own_id})
        return messages.operation(done, description, about, response)

    async def _get_endpoint(self, request: Any, _key: str) -> Endpoint:
        return self._endpoint(request.endpoint_id)

    async def _list_endpoint(self, request: Any, _key: str) -> Any:
        stored = self._stored
        ids = stored.endpoint_ids()
        ids = [each for each in ids if stored.endpoint(each)["folder_id"] == request.folder_id]
        page, token = messages.page(ids, request)
        found = map(self._endpoint, page)
        return endpoint_calls.ListEndpointsResponse(endpoints=found, next_page_token=token)

    async def _create_endpoint(self, request: Any, key: str) -> Operation:
        new_id = _new_id("dte", fields := _checked(request), key)
        done = await self._on_endpoint(
            "Create", new_id, key, lambda each: each.create_endpoint(new_id, fields)
        )
        return self.operation(done)

    async def _update_endpoint(self, request: Any, key: str) -> Operation:
        own_id, sent = request.endpoint_id, messages.as_dict(request)
        revise = _revising(endpoint_calls.CreateEndpointRequest, request, _OF_ENDPOINTS)
        done = await self._on_endpoint(
            "Update", own_id, key, lambda each: each.update_endpoint(own_id, revise, sent)
        )
        for user in self._stored.users(own_id):
            try:
                await self._stored.follow(user)
            except InvalidConfig as error:
                problem = f"transfer {user} cannot follow it yet: {error}"
                raise Conflict(f"Endpoint {own_id} is updated, but {problem}") from None
        return self.operation(done)

    async def _delete_endpoint(self, request: Any, key: str) -> Operation:
        own_id = request.endpoint_id
        return self.operation(
            await self._on_endpoint(
                "Delete", own_id, key, lambda each: each.delete_endpoint(own_id)
            )
        )

    async def _get_transfer(self, request: Any, _key: str) -> Transfer:
        return self._transfer(request.transfer_id)

    async def _list_transfer(self, request: Any, _key: str) -> Any:
        ids = (spec.name for spec in self._cluster.specs.existing() if is_transfer(spec))
        ids = (each for each in ids if self._folder_of(each) == request.folder_id)
        page, token = messages.page(ids, request)
        found = map(self._transfer, page)
        return transfer_calls.ListTransfersResponse(transfers=found, next_page_token=token)

    async def _create_transfer(self, request: Any, key: str) -> Operation:
        new_id = chosen_id(fields := _checked(request)) or _new_id("dtt", fields, key)
        return await self._on_transfer(
            "Create", new_id, key, lambda each: each.create_transfer(new_id, fields)
        )

    async def _update_transfer(self, request: Any, key: str) -> Operation:
        own_id = request.transfer_id
        revise = _revising(transfer_calls.CreateTransferRequest, request, _OF_TRANSFERS)
        return await self._on_transfer(
            "Update", own_id, key, lambda each: each.update_transfer(own_id, revise)
        )

    async def _delete_transfer(self, request: Any, key: str) -> Operation:
        own_id = request.transfer_id
        return await self._on_transfer("Delete", own_id, key, lambda t: t.delete_transfer(own_id))

    async def _activate_transfer(self, request: Any, key: str) -> Operation:
        own_id = request.transfer_id
        return await self._on_transfer("Activate", own_id, key, lambda t: t.activate(own_id))

    async def _deactivate_transfer(self, request: Any, key: str) -> Operation:
        own_id = request.transfer_id
        return await self._on_transfer("Deactivate", own_id, key, lambda t: t.deactivate(own_id))

    async def _on_endpoint(
        self, verb: str, endpoint_id: str, key: str, change: Callable[[Transfers], Awaitable[None]]
    ) -> operations.Operation:
        row = row_name(Name(ENDPOINT, endpoint_id))
        return await self._perform(f"{verb}Endpoint", row, key, change)

    async def _on_transfer(
        self, verb: str, transfer_id: str, key: str, change: Callable[[Transfers], Awaitable[None]]
    ) -> Operation:
        return self.operation(await self._perform(f"{verb}Transfer", transfer_id, key, change))

    async def _perform(
        self, verb: str, row: str, key: str, change: Callable[[Transfers], Awaitable[None]]
    ) -> operations.Operation:
        cluster = self._cluster
        return await operations.perform(
            cluster, verb, row, key, lambda recording: change(Transfers(cluster, recording))
        )

    def _endpoint(self, endpoint_id: str) -> Endpoint:
        return ParseDict(self._shown(self._stored.endpoint(endpoint_id)), Endpoint(id=endpoint_id))

    def _shown(self, endpoint: Tree) -> Tree:
        settings = without_secrets(endpoint["settings"], read_only=self._read_only)
        return endpoint | {"settings": settings}

    def _folder_of(self, transfer_id: str) -> str:
        record = self._stored.transfer(transfer_id)[1]
        return record.fields["folder_id"] if record else self._stored.cloud.cluster_id

    def _transfer(self, transfer_id: str) -> Transfer:
        spec, record = self._stored.transfer(transfer_id)
        transfer, warnings = self._recorded(spec, record) if record else self._flat(spec)
        status = connector_status(self._cluster, spec)
        own = status["connector"]["state"]
        if spec.state == "STOPPED":
            is_new = record and not record.was_activated
            transfer.status = "STOPPING" if own == "RUNNING" else "CREATED" if is_new else "STOPPED"
        else:
            transfer.status = "ERROR" if has_failed(status) else own
        traces = {each.get("trace", "") for each in (status["connector"], *status["tasks"])}
        transfer.warning = "\n".join((*sorted(filter(None, traces)), *warnings))
        transfer.id, transfer.folder_id = transfer_id, self._folder_of(transfer_id)
        return transfer

    def _recorded(self, spec: Spec, record: TransferRecord) -> tuple[Any, list[str]]:
        fields = dict(record.fields)
        source, target = (self._endpoint(fields.pop(f"{end}_id")) for end in ("source", "target"))
        warnings = [*_without_effect(record.notes)]
        if spec.name in self._cluster.vault.behind_endpoints():
            warnings.append("An update of an endpoint has not reached it: see the workers' logs")
        warnings += _unshown(spec.config.keys() - {"name", *record.keys})
        return ParseDict(fields, Transfer(source=source, target=target)), warnings

    def _flat(self, spec: Spec) -> tuple[Any, list[str]]:
        config = masked(spec.config, spec.secret_keys)
        fields, rest = as_transfer(config, self._stored.cloud.cluster_id, spec.tasks)
        fields |= {end: self._shown(fields[end]) for end in ("source", "target")}
        # A key may hold a provider's reference where a field takes only certain values.
        transfer = ParseDict(fields, Transfer(name=spec.name), ignore_unknown_fields=True)
        return transfer, _unshown(rest)


def _unshown(keys: Collection[str]) -> list[str]:
    return [f"It also has keys that no field shows: {', '.join(sorted(keys))}"] if keys else []
