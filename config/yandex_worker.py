"""The worker's settings for the API of Yandex Managed Kafka."""

from tailrace.config.keys import Settings, key


class WorkerYandex(Settings):
    grpc_port: int | None = key(
        "tailrace.grpc.port", None, "The port of Yandex's gRPC API. Default: none.", ge=1, le=65535
    )
    grpc_address: str | None = key(
        "tailrace.grpc.advertised.address",
        None,
        "The host:port that clients of that API are sent to. Default: this worker's.",
        pattern=r"^[^\s/]+:[0-9]{1,5}$",
    )
    yandex_cluster_id: str | None = key(
        "tailrace.yandex.cluster.id",
        None,
        "The cluster's id in Yandex's API. Default: tailrace.group.",
        pattern=r"^[a-zA-Z0-9._-]{1,50}$",
    )
    yandex_cluster_name: str | None = key(
        "tailrace.yandex.cluster.name", None, "Its name there. Default: tailrace.group."
    )
