"""The servers that the jobs need. Workers reach each through a relay, and the drill directly."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import TypeVar

from tailrace.testing.drill.background import Background
from tailrace.testing.sandbox import Kafka, Minio, Postgres
from tailrace.testing.sandbox.relay import Relay
from tailrace.testing.sandbox.server import Server, free_port
from tailrace.testing.sandbox.store_proxy import StoreProxy

S = TypeVar("S", bound=Server)

BUCKET = "drill"
SOURCE, TARGET, STORE, DATABASE = "source", "target", "store", "database"

_BROKER_SETTINGS = {
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT",
    # A killed broker is let in again only when its old session has run out.
    "broker.session.timeout.ms": 2000,
}


class Servers:
    """Those that are asked for start side by side, and all end with the `stack`."""

    def __init__(self, stack: ExitStack, background: Background) -> None:
        self.background = background
        self.by_name: dict[str, Server] = {}
        self.relays: dict[str, Relay] = {}
        self._stack = stack

    def add(self, name: str, server: S) -> S:
        self._stack.callback(server.close)
        self.by_name[name] = server
        return server

    def start(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.start(wait=False), self.by_name.values()))
        for server in self.by_name.values():
            server.wait_until_ready()
        if STORE in self.by_name:
            self.store.create_bucket(BUCKET)

    @cached_property
    def source(self) -> Kafka:
        return self._broker(SOURCE)

    @cached_property
    def target(self) -> Kafka:
        return self._broker(TARGET)

    @cached_property
    def store(self) -> Minio:
        return self.add(STORE, Minio())

    @cached_property
    def store_proxy(self) -> StoreProxy:
        serving = StoreProxy(self.store.endpoint).serving()
        return self._stack.enter_context(self.background.within(serving))

    @cached_property
    def database(self) -> Postgres:
        postgres = self.add(DATABASE, Postgres())
        self._relay(DATABASE, postgres.port)
        return postgres

    def _broker(self, name: str) -> Kafka:
        broker, relay = Kafka(_BROKER_SETTINGS), self._relay(name, free_port())
        broker.add_listener("RELAYED", relay.far_port, relay.address)
        return self.add(name, broker)

    def _relay(self, name: str, far_port: int) -> Relay:
        self.relays[name] = self._stack.enter_context(Relay(far_port))
        return self.relays[name]
