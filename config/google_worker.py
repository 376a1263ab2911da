"""The worker's settings for the API of Google's Managed Service for Apache Kafka."""

from tailrace.config.keys import Settings, key


class WorkerGoogle(Settings):
    google_cluster_id: str | None = key(
        "tailrace.google.cluster.id",
        None,
        "The Connect cluster's id in Google's API. Default: tailrace.group.",
        pattern=r"^[a-zA-Z0-9._-]{1,63}$",
    )
