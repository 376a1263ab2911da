"""Writers of one table in a real Hive Metastore, some behind a relay that can stall them."""

import contextlib
import secrets
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

from hive_metastore import ttypes
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table.update import SetPropertiesUpdate

from tailrace.targets.iceberg import metadata_files
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.hive_client import Client
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tests.support.iceberg_local import SCHEMA

ALTER = "alter_table_with_environment_context"
LOCK_TIMEOUT = "iceberg.hadoop.iceberg.hive.lock-timeout-ms"
STALE = "tailrace.iceberg.hive.lock.stale.ms"


def called(method):
    """A method's name as it is on the wire."""
    return b"\x80\x01\x00\x01" + len(method).to_bytes(4) + method.encode()


class Relay(socketserver.ThreadingTCPServer):
    """To the metastore, a write that is held here is one that its sender froze just before."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.uri = f"thrift://127.0.0.1:{self.server_address[1]}"
        self.reached, self.resume = threading.Event(), threading.Event()
        #: Bytes to replace in requests.
        self.edits = {}
        self._port = port
        self._faults = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def once(self, fault, method):
        """`fault` is hold, lose-request or lose-reply, for the next write with this call."""
        self._faults[called(method)] = fault

    def finish_request(self, client, _):
        deaf = threading.Event()
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=_answer, args=(server, client, deaf), daemon=True).start()
            with contextlib.suppress(OSError):
                while data := client.recv(1 << 20):
                    call = next((call for call in list(self._faults) if call in data), None)
                    match self._faults.pop(call, None):
                        case "hold":
                            self.reached.set()
                            self.resume.wait()
                        case "lose-request":
                            break
                        case "lose-reply":
                            deaf.set()
                    for old, new in self.edits.items():
                        data = data.replace(old, new)
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)


def _answer(server, client, deaf):
    with contextlib.suppress(OSError):
        while data := server.recv(1 << 20):
            if deaf.is_set():
                # The metastore finishes what it was sent, and then hangs up too.
                server.shutdown(socket.SHUT_WR)
                while server.recv(1 << 20):
                    pass
                break
            client.sendall(data)
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


class Site:
    """A table in its own database. Each commit sets one property, which shows if it is kept."""

    def __init__(self, server, minio, bucket, relay):
        self.server, self.relay = server, relay
        self.database = f"db_{secrets.token_hex(4)}"
        self.name = f"{self.database}.events"
        self.client = Client([("127.0.0.1", server.port)], 60)
        self.config = {
            "iceberg.catalog.uri": server.uri,
            "iceberg.catalog.warehouse": f"s3a://{bucket}/warehouse",
            "iceberg.catalog.s3.endpoint": minio.endpoint,
            "iceberg.catalog.s3.access-key-id": minio.access_key,
            "iceberg.catalog.s3.secret-access-key": minio.secret_key,
            "iceberg.catalog.client.region": minio.region,
            "iceberg.hadoop.hive.metastore.client.socket.timeout": "2min",
        }
        self.catalog = self.open()
        self.catalog.create(self.name, SCHEMA, UNPARTITIONED_PARTITION_SPEC, {})

    def open(self, keys=None):
        return open_catalog(CatalogSettings.parse(self.config | (keys or {}))[0])

    def relayed(self, keys=None):
        return self.open({"iceberg.catalog.uri": self.relay.uri} | (keys or {}))

    def heir(self):
        return self.open({STALE: "1000", LOCK_TIMEOUT: "60000"})

    def commit(self, catalog, mark):
        update = SetPropertiesUpdate(updates={f"mark.{mark}": "set"})
        return catalog.commit(self.catalog.find(self.name), (), [update])

    def frozen_at(self, method, mark, keys=None):
        """The future of a commit that stands still until the relay resumes."""
        catalog, thread = self.relayed(keys), ThreadPoolExecutor(1)
        self.relay.once("hold", method)
        future = thread.submit(self.commit, catalog, mark)
        thread.shutdown(wait=False)
        assert self.relay.reached.wait(60), future.exception(0)
        return future

    def marks(self):
        names = self.catalog.find(self.name).properties
        return {name.removeprefix("mark.") for name in names if name.startswith("mark.")}

    def entry(self):
        request = ttypes.GetTableRequest(self.database, "events")
        return self.client.call("get_table_req", request).table

    def locks(self):
        return self.client.call("show_locks", ttypes.ShowLocksRequest(self.database)).locks

    def lock_as(self, agent):
        """Ask for the lock as Java's writer does."""
        kind, level = ttypes.LockType.EXCLUSIVE, ttypes.LockLevel.TABLE
        table = ttypes.LockComponent(kind, level, self.database, "events")
        return self.client.call("lock", ttypes.LockRequest([table], None, "ann", "etl-7", agent))

    def unlock(self, lock):
        self.client.call("unlock", ttypes.UnlockRequest(lock.lockid))

    def expire(self, lock):
        """What the metastore's housekeeper does to a silent lock."""
        if lock.txnid:
            self.client.call("abort_txn", ttypes.AbortTxnRequest(lock.txnid))
        else:
            self.unlock(lock)

    def prepare_as_java(self, mark):
        """Read the table now. The result stores a change to it, with no comparison."""
        entry, io = self.entry(), self.catalog.warehouse
        old = entry.parameters["metadata_location"]
        update = SetPropertiesUpdate(updates={f"mark.{mark}": "set"})
        new = metadata_files.write(io, metadata_files.read(io, old).updated([update], old), old)
        entry.parameters |= {"metadata_location": new, "previous_metadata_location": old}
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
        return lambda: self.client.call(ALTER, self.database, "events", entry, context)
