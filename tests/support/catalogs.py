"""Each kind of catalog on its own server, with pyiceberg's client of it as another engine."""

import contextlib
import secrets
import socket

from pyiceberg.catalog import load_catalog
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table.snapshots import Operation

from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support import hive, iceberg
from tests.support.iceberg_local import SCHEMA

GLUE_KEYS = {
    "iceberg.catalog.client.credentials-provider.access-key-id": "GLUEACCESSKEY",
    "iceberg.catalog.client.credentials-provider.secret-access-key": "glue-secret",
}


def prefixed(keys):
    return {
        name if name.startswith(("tailrace.", "iceberg.")) else f"iceberg.catalog.{name}": value
        for name, value in keys.items()
    }


def store_keys(minio):
    return {
        "client.region": minio.region,
        "s3.endpoint": minio.endpoint,
        "s3.access-key-id": minio.access_key,
        "s3.secret-access-key": minio.secret_key,
    }


def settings(keys):
    return CatalogSettings.parse(prefixed(keys))[0]


def opened(keys):
    return open_catalog(settings(keys))


def new_table(catalog, namespace="", schema=SCHEMA, **properties):
    name = f"{namespace or f'db_{secrets.token_hex(4)}'}.t"
    catalog.create(name, schema, UNPARTITIONED_PARTITION_SPEC, properties)
    return name


def stamp(catalog, table, mark, branch="main"):
    """Commit a snapshot with no files."""
    return commit_change(catalog, table, branch, Change(Operation.APPEND, stamp={"mark": mark}))


class Line(hive.Relay):
    """The network to a catalog, which can go down or lose the reply to one request."""

    def __init__(self, port):
        self._is_down, self._clients = False, []
        super().__init__(port)
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def spoil(self, fault, request_with):
        self._faults[request_with] = fault

    @property
    def is_spent(self):
        return not self._faults

    @contextlib.contextmanager
    def down(self):
        self._is_down = True
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._is_down = False

    def finish_request(self, client, address):
        if not self._is_down:
            self._clients.append(client)
            super().finish_request(client, address)


class Site:
    """`config` reaches the catalog over `line`. `commit_request` is in each commit's request."""

    def __init__(self, kind, server, line, minio, bucket):
        self.kind, self.line, self.minio = kind, line, minio
        self.namespace = f"db_{secrets.token_hex(4)}"
        self.name = f"{self.namespace}.t"
        store = store_keys(minio)
        keys = {"type": kind, "warehouse": f"s3a://{bucket}/warehouse", **store}
        if kind == "jdbc":
            keys["uri"] = f"jdbc:postgresql://{line.address}/{server.database}"
            keys |= {"jdbc.user": server.user, "jdbc.password": server.password}
            self.commit_request = b"UPDATE iceberg_tables"
        elif kind == "rest":
            keys["uri"] = f"http://{line.address}"
            self.commit_request = b'"requirements"'
        elif kind == "glue":
            keys |= {"glue.endpoint": f"http://{line.address}", **GLUE_KEYS}
            self.commit_request = b"AWSGlue.UpdateTable"
        else:
            keys["uri"] = line.uri
            keys["iceberg.hadoop.hive.metastore.client.socket.timeout"] = "2min"
            keys[hive.LOCK_TIMEOUT] = "120000"
            self.commit_request = hive.called(hive.ALTER)
        self.config = prefixed(keys)
        self._theirs = {"type": kind, "uri": keys.get("uri", ""), **store}

    def open(self):
        return opened(self.config)

    def other_engine(self):
        if self.kind == "jdbc":
            url = settings(self.config).database_url().render_as_string(hide_password=False)
            self._theirs |= {"type": "sql", "uri": url}
        elif self.kind == "glue":
            self._theirs |= {f"glue.{name.split('.')[-1]}": key for name, key in GLUE_KEYS.items()}
            self._theirs["glue.endpoint"] = self.config["iceberg.catalog.glue.endpoint"]
        return load_catalog("iceberg", **self._theirs, **{"s3.region": self.minio.region})

    def rows_by_duckdb(self, location):
        return iceberg.query(self.minio, "SELECT * FROM iceberg_scan(?) ORDER BY id", location)
