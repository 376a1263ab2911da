"""Yandex's calls, from request to reply, for both transports."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from google.protobuf.empty_pb2 import Empty
from yandex.cloud.mdb.kafka.v1 import connector_service_pb2 as calls
from yandex.cloud.mdb.kafka.v1.cluster_pb2 import Cluster as ClusterMessage
from yandex.cloud.mdb.kafka.v1.cluster_service_pb2 import (
    GetClusterRequest,
    ListClustersRequest,
    ListClustersResponse,
)
from yandex.cloud.mdb.kafka.v1.connector_pb2 import Connector
from yandex.cloud.operation.operation_pb2 import Operation
from yandex.cloud.operation.operation_service_pb2 import GetOperationRequest

from tailrace.app.cloud_errors import AlreadyExists
from tailrace.app.yandex import messages, transfers
from tailrace.config import yandex
from tailrace.config.files import Definition
from tailrace.config.yandex_specs import Config, notes_on, spec_of, without_secrets
from tailrace.config.yandex_updates import merged, require_secrets_again, updated_config
from tailrace.core.errors import InvalidConfig
from tailrace.service import operations
from tailrace.service.connectors import Conflict, Connectors, NotFound
from tailrace.service.status import connector_status
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

#: The request of each call, by the name of its method.
REQUESTS: dict[str, Any] = {
    "get": calls.GetConnectorRequest,
    "list": calls.ListConnectorsRequest,
    "create": calls.CreateConnectorRequest,
    "update": calls.UpdateConnectorRequest,
    "delete": calls.DeleteConnectorRequest,
    "pause": calls.PauseConnectorRequest,
    "resume": calls.ResumeConnectorRequest,
    "get_operation": GetOperationRequest,
    "get_cluster": GetClusterRequest,
    "list_clusters": ListClustersRequest,
    **transfers.REQUESTS,
}


class YandexService:
    def __init__(self, cluster: Cluster, *, read_only: bool) -> None:
        """`read_only` is whether the caller has that token."""
        settings = cluster.settings
        self._cluster = cluster
        self._read_only = read_only
        self._id = settings.yandex_cluster_id or settings.group
        self._name = settings.yandex_cluster_name or settings.group
        self._servers = ",".join(settings.bootstrap)

    async def call(self, method: str, request: Any, idempotency_key: str) -> Any:
        if method in transfers.REQUESTS:
            return await self._transfers().call(method, request, idempotency_key)
        if (wanted := getattr(request, "cluster_id", self._id)) != self._id:
            raise NotFound(f"cluster_id: there is no cluster {wanted[:50]!r}, only {self._id!r}")
        return await getattr(self, f"_{method}")(request, idempotency_key)

    async def _get(self, request: Any, _key: str) -> Connector:
        spec = self._cluster.specs[request.connector_name]
        if not spec.exists:
            raise NotFound(f"Connector {spec.name[:256]} not found")
        return self._connector(spec)

    async def _list(self, request: Any, _key: str) -> Any:
        specs = {spec.name: spec for spec in self._cluster.specs.existing()}
        names, token = messages.page(specs, request)
        connectors = [self._connector(specs[name]) for name in names]
        return calls.ListConnectorsResponse(connectors=connectors, next_page_token=token)

    async def _create(self, request: Any, key: str) -> Operation:
        sent = messages.as_dict(request.connector_spec)

        async def create(connectors: Connectors) -> None:
            with _blaming(sent):
                config = yandex.to_config(sent, self._servers, self._cluster.topics.brokers)
                try:
                    await connectors.create(Definition(sent["name"], config), notes_on(sent))
                except Conflict as error:
                    raise AlreadyExists(str(error)) from None

        return await self._perform("Create", request.connector_spec.name, key, create)

    async def _update(self, request: Any, key: str) -> Operation:
        name, sent = request.connector_name, messages.as_dict(request.connector_spec)
        mask = messages.mask_paths(request.update_mask.paths)
        if not mask and not request.HasField("connector_spec"):
            raise InvalidConfig({"connector_spec": "is required"})
        new: dict[str, Any] = {}

        def revise(stored: Spec) -> tuple[Config, Config]:
            old = spec_of(stored.config, stored.origin, self._servers)
            new.clear()
            new.update(merged(old, sent, mask))
            brokers = self._cluster.topics.brokers
            config = updated_config(stored.config, old, new, self._servers, brokers)
            require_secrets_again(stored.config, stored.secret_keys, config, new, sent)
            return config, notes_on(new)

        with _blaming(new):
            return await self._perform("Update", name, key, lambda c: c.update(name, revise))

    async def _delete(self, request: Any, key: str) -> Operation:
        name = request.connector_name
        return await self._perform("Delete", name, key, lambda c: c.delete(name))

    async def _pause(self, request: Any, key: str) -> Operation:
        name = request.connector_name
        return await self._perform("Pause", name, key, lambda c: c.set_state(name, "PAUSED"))

    async def _resume(self, request: Any, key: str) -> Operation:
        name = request.connector_name
        return await self._perform("Resume", name, key, lambda c: c.set_state(name, "RUNNING"))

    async def _get_operation(self, request: Any, _key: str) -> Operation:
        done = await operations.look_up(self._cluster, request.operation_id)
        if transfers.is_about_transfers(done):
            return self._transfers().operation(done)
        return self._operation(done)

    async def _get_cluster(self, _request: Any, _key: str) -> ClusterMessage:
        health = ClusterMessage.DEAD if self._cluster.outage else ClusterMessage.ALIVE
        running = ClusterMessage.RUNNING
        return ClusterMessage(id=self._id, name=self._name, status=running, health=health)

    async def _list_clusters(self, request: Any, key: str) -> ListClustersResponse:
        field, _, name = (part.strip(" \"'") for part in request.filter.partition("="))
        if field not in ("", "name"):
            raise InvalidConfig({"filter": 'must be of the form name="my-cluster"'})
        found = [await self._get_cluster(request, key)] if not field or name == self._name else []
        return ListClustersResponse(clusters=found)

    async def _perform(
        self, verb: str, name: str, key: str, change: Callable[[Connectors], Awaitable[Any]]
    ) -> Operation:
        return self._operation(await operations.perform(self._cluster, verb, name, key, change))

    def _transfers(self) -> transfers.TransferService:
        return transfers.TransferService(self._cluster, read_only=self._read_only)

    def _connector(self, stored: Spec) -> Connector:
        spec = spec_of(stored.config, stored.origin, self._servers)
        status = connector_status(self._cluster, stored)
        shown = without_secrets(spec, stored.secret_keys, read_only=self._read_only)
        return messages.connector(shown, status, self._id)

    def _operation(self, done: operations.Operation) -> Operation:
        """Its response is the connector as it is now."""
        metadata = getattr(calls, f"{done.verb}ConnectorMetadata")
        about = metadata(cluster_id=self._id, connector_name=done.connector)
        response: Any = Connector(name=done.connector, cluster_id=self._id)
        if done.verb == "Delete":
            response = Empty()
        elif (spec := self._cluster.specs[done.connector]).exists:
            response = self._connector(spec)
        return messages.operation(done, f"{done.verb} Kafka connector", about, response)


@contextmanager
def _blaming(spec: yandex.Spec) -> Iterator[None]:
    """Name fields from the top of the request."""
    try:
        yield
    except InvalidConfig as error:
        own = ("name", "tasks_max", "properties", "connector_config")
        problems = yandex.blame_fields(error, spec).problems.items()
        named = {f"connector_spec.{k}" if k.startswith(own) else k: text for k, text in problems}
        raise InvalidConfig(named) from None
