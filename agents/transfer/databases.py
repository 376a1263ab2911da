"""The built-in targets that are databases."""

from tailrace.agents.transfer.job import database_connector
from tailrace.targets.clickhouse.settings import ClickHouseSettings
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.opensearch.settings import OpenSearchSettings
from tailrace.targets.sql.settings import GreenplumSettings, MysqlSettings, PostgresSettings
from tailrace.targets.ydb.settings import YdbSettings
from tailrace.targets.ytsaurus.settings import YtsaurusSettings

POSTGRESQL = database_connector(PostgresSettings)
GREENPLUM = database_connector(GreenplumSettings)
MYSQL = database_connector(MysqlSettings)
MONGODB = database_connector(MongoSettings)
OPENSEARCH = database_connector(OpenSearchSettings)
CLICKHOUSE = database_connector(ClickHouseSettings)
YDB = database_connector(YdbSettings)
YTSAURUS = database_connector(YtsaurusSettings)
