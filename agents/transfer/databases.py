"""The built-in targets that are databases."""

from tailrace.agents.transfer.job import database_connector
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.targets.sql.settings import GreenplumSettings, MysqlSettings, PostgresSettings

POSTGRESQL = database_connector(PostgresSettings)
GREENPLUM = database_connector(GreenplumSettings)
MYSQL = database_connector(MysqlSettings)
MONGODB = database_connector(MongoSettings)
OPENSEARCH = database_connector(OpenSearchSettings)
