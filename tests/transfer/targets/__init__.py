"""The targets that the delivery suite runs on."""

#: As `module:Class`, under this package.
ADAPTERS = [
    "memory:Memory",
    "mongodb:MongoReplicaSet",
    "mongodb:MongoStandalone",
    "opensearch:OpenSearch",
    "sql:Postgresql",
    "sql:Greenplum",
    "sql:Mysql",
]
