"""The keys that point a connector at the sandbox's servers."""

from pathlib import Path

from tailrace.testing.sandbox import Minio

_JSON_VALUES = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}


def mirror_keys(source: str, target: str) -> dict[str, str]:
    """A copy is named `primary.` and its topic."""
    return {
        "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
        "source.cluster.alias": "primary",
        "source.cluster.bootstrap.servers": source,
        "target.cluster.bootstrap.servers": target,
        "replication.factor": "1",
    }


def archive_keys(minio: Minio, endpoint: str, bucket: str) -> dict[str, str]:
    """For files of JSON lines, in gzip."""
    return {
        **_JSON_VALUES,
        "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
        "aws.s3.bucket.name": bucket,
        "aws.s3.endpoint": endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
        "format.output.type": "jsonl",
        "file.compression.type": "gzip",
    }


def warehouse(minio: Minio, endpoint: str, bucket: str) -> dict[str, str]:
    """The properties of a catalog whose tables are in this bucket."""
    return {
        "warehouse": f"s3://{bucket}/warehouse",
        "s3.endpoint": endpoint,
        "s3.access-key-id": minio.access_key,
        "s3.secret-access-key": minio.secret_key,
        "client.region": minio.region,
    }


def iceberg_keys(catalog: Path, properties: dict[str, str]) -> dict[str, str]:
    """For a SQLite catalog, with tables that the sink creates and commits each second."""
    return {
        **_JSON_VALUES,
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "iceberg.catalog.type": "jdbc",
        "iceberg.catalog.uri": f"jdbc:sqlite:{catalog}",
        "iceberg.catalog.s3.path-style-access": "true",
        **{f"iceberg.catalog.{name}": value for name, value in properties.items()},
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.control.commit.interval-ms": "1000",
    }
