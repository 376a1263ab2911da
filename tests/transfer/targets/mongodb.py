"""A real MongoDB, with transactions and without."""

from tests.transfer.targets.base import Target


class MongoReplicaSet(Target):
    slow = True
    server_fixture = "mongodb"

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture(self.server_fixture)
        self.client = self.server.client()
        self.database = self.client[name]
        self.config = {
            "target": "mongodb",
            "target.hosts": self.server.address,
            "target.tls": "false",
            "target.database": name,
            "target.user": self.server.user,
            "target.password": self.server.password,
            "target.auth.source": "admin",
        }

    def read(self, table):
        return list(self.database[table].find())

    def create_narrow_table(self, table):
        narrow = {"amount": {"$gte": -(2**15), "$lt": 2**15}}
        self.database.create_collection(table, validator=narrow)

    def break_target(self):
        self.server.kill()

    def close(self):
        self.client.close()


class MongoStandalone(MongoReplicaSet):
    server_fixture = "mongodb_standalone"
