"""The targets that the delivery suite runs on."""

#: As `module:Class`, under this package.
ADAPTERS = [
    "files:Iceberg",
    "files:ObjectStorage",
    "streams:DataStreams",
    "streams:Kafka",
    "memory:Memory",
    "columns:ClickHouse",
    "columns:Ydb",
    "columns:Ytsaurus",
    "mongodb:MongoReplicaSet",
    "mongodb:MongoStandalone",
    "opensearch:OpenSearch",
    "sql:Postgresql",
    "sql:Greenplum",
    "sql:Mysql",
]
