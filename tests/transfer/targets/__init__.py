"""The targets that the delivery suite runs on."""

#: As `module:Class`, under this package.
ADAPTERS = [
    "memory:Memory",
    "sql:Postgresql",
    "sql:Greenplum",
    "sql:Mysql",
]
