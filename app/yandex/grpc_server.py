"""Yandex's gRPC services on a port of their own, under the access rules of the HTTP API."""

import logging
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from yandex.cloud.endpoint.api_endpoint_pb2 import ApiEndpoint
from yandex.cloud.endpoint.api_endpoint_service_pb2 import (
    ListApiEndpointsRequest,
    ListApiEndpointsResponse,
)
from yandex.cloud.iam.v1.iam_token_service_pb2 import CreateIamTokenRequest, CreateIamTokenResponse

from tailrace.app.access import REFUSALS, is_read_only, judge
from tailrace.app.cloud_errors import Code, Unauthenticated, codes_of, shortened
from tailrace.app.grpc_tls import grpc_credentials
from tailrace.app.guard import Guard
from tailrace.app.yandex import transfers
from tailrace.app.yandex.service import REQUESTS, YandexService
from tailrace.config.files import MAX_CONFIG_BYTES
from tailrace.config.listeners import Listener, is_loopback
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError
from tailrace.service.connectors import Forbidden
from tailrace.tables.cluster import Cluster

KAFKA = "yandex.cloud.mdb.kafka.v1"
#: The method of `YandexService` behind each call.
METHODS = {
    **{
        f"{KAFKA}.ConnectorService/{verb}": verb.lower()
        for verb in ("Get", "List", "Create", "Update", "Delete", "Pause", "Resume")
    },
    f"{KAFKA}.ClusterService/Get": "get_cluster",
    f"{KAFKA}.ClusterService/List": "list_clusters",
    "yandex.cloud.operation.OperationService/Get": "get_operation",
    **transfers.METHODS,
}
DISCOVERED = ("datatransfer", "endpoint", "iam", "managed-kafka", "operation")
OPTIONS = {
    "grpc.max_receive_message_length": MAX_CONFIG_BYTES,
    # Only uncompressed messages, so that the limit holds before any memory is spent.
    "grpc.compression_enabled_algorithms_bitset": 1,
    # Otherwise a second server could take the same port, and some of its calls.
    "grpc.so_reuseport": 0,
}

log = logging.getLogger(__name__)


async def serve(
    cluster: Cluster, guard: Guard, listeners: list[Listener], own_host: str
) -> grpc.aio.Server:
    """On the host of the https listener, or else of the first. It ends when it is let go."""
    settings = cluster.settings
    is_https, host, _ = next((each for each in listeners if each.is_https), listeners[0])
    port = settings.grpc_port
    reached_at = settings.grpc_address or _address(host if is_loopback(host) else own_host, port)
    handlers = _Calls(cluster, guard, reached_at).handlers()
    server = grpc.aio.server(handlers=handlers, options=[*OPTIONS.items()])
    try:
        if is_https:
            server.add_secure_port(_address(host, port), grpc_credentials(settings))
        else:
            server.add_insecure_port(_address(host, port))
    except RuntimeError:
        raise Fatal(f"tailrace.grpc.port: cannot listen on {host} port {port}") from None
    await server.start()
    log.info("The gRPC API listens on %s port %d", host, port)
    return server


def _address(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _parsed(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        problem = f"is not a valid {kind.DESCRIPTOR.name}, or is nested too deeply"
        raise InvalidConfig({"request": problem}) from None


class _Calls:
    def __init__(self, cluster: Cluster, guard: Guard, reached_at: str) -> None:
        self._settings = cluster.settings
        self._guard = guard
        self._reached_at = reached_at
        self._cluster = cluster

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        calls = {
            **{path: partial(self._call, method) for path, method in METHODS.items()},
            "yandex.cloud.endpoint.ApiEndpointService/List": self._discover,
            "yandex.cloud.iam.v1.IamTokenService/Create": self._exchange_token,
        }
        services: dict[str, dict[str, grpc.RpcMethodHandler]] = defaultdict(dict)
        for path, call in calls.items():
            service, method = path.split("/")
            answer = partial(self._answer, path, call)
            services[service][method] = grpc.unary_unary_rpc_method_handler(answer)
        return [grpc.method_handlers_generic_handler(*pair) for pair in services.items()]

    async def _answer(
        self, path: str, call: Any, data: bytes, context: grpc.aio.ServicerContext
    ) -> bytes:
        try:
            return (await call(data, dict(context.invocation_metadata()))).SerializeToString()
        except TailraceError as error:
            code, message = codes_of(error)[0], str(error)
        except Exception as error:
            log.exception("%s failed", path)
            code = Code.INTERNAL
            message = f"{type(error).__name__}; the worker's log has the details"
        return await context.abort(grpc.StatusCode[code.name], shortened(message))

    async def _call(self, method: str, data: bytes, headers: dict[str, str]) -> Any:
        reads = method.startswith(("get", "list"))
        self._admit(authorization := headers.get("authorization", ""), reads=reads)
        await self._guard.require_ready(refresh=reads)
        request = _parsed(REQUESTS[method], data)
        service = YandexService(
            self._cluster, read_only=is_read_only(authorization, self._settings)
        )
        return await service.call(method, request, headers.get("idempotency-key", ""))

    async def _discover(self, data: bytes, _headers: object) -> ListApiEndpointsResponse:
        """Clients send no token here."""
        _parsed(ListApiEndpointsRequest, data)
        endpoints = [ApiEndpoint(id=service, address=self._reached_at) for service in DISCOVERED]
        return ListApiEndpointsResponse(endpoints=endpoints)

    async def _exchange_token(self, data: bytes, _headers: object) -> CreateIamTokenResponse:
        """Clients take a token of another shape than Yandex's for OAuth. It stands for itself."""
        token = _parsed(CreateIamTokenRequest, data).yandex_passport_oauth_token
        self._admit(f"Bearer {token}", reads=True)
        expiry = datetime.now(UTC) + timedelta(hours=12)
        return CreateIamTokenResponse(iam_token=token or "none", expires_at=expiry)

    def _admit(self, authorization: str, *, reads: bool) -> None:
        verdict = judge(authorization, self._settings, reads=reads)
        if verdict != "allowed":
            raise (Unauthenticated if verdict == "unknown" else Forbidden)(REFUSALS[verdict])
