"""Thrift calls to a Hive Metastore, with timeouts and failover. Every call blocks."""

import getpass
import os
import re
import selectors
import socket
import struct
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from fb303 import FacebookService
from hive_metastore import ThriftHiveMetastore
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.protocol.TProtocol import TProtocolException
from thrift.Thrift import TApplicationException, TException, TMessageType
from thrift.transport.TTransport import TFileObjectTransport, TMemoryBuffer

from tailrace.core.errors import Transient

CONNECT_SECONDS = 5
#: The kernel drops a request that it cannot deliver in this time, even for a frozen process.
DELIVERY_SECONDS = 10
IDLE_SECONDS = 60
MAX_TEXT_BYTES = 64 << 20
TYPE_CHECK = "hive.metastore.disallow.incompatible.col.type.changes"

#: A method's name, then its arguments.
Call = tuple[Any, ...]


class Disconnected(Transient):
    """No reply came: the metastore may or may not have acted."""


class Refusal(Exception):
    """The metastore's answer was an error."""


class Missing(Refusal):
    pass


class Exists(Refusal):
    pass


class Invalid(Refusal):
    pass


class LockLost(Refusal):
    pass


#: Thrift's own exceptions are immutable, so they cannot pass through a context manager.
_REFUSALS: dict[str, type[Refusal]] = {
    "NoSuchObjectException": Missing,
    "UnknownDBException": Missing,
    "AlreadyExistsException": Exists,
    "InvalidObjectException": Invalid,
    "InvalidOperationException": Invalid,
    "NoSuchLockException": LockLost,
    "NoSuchTxnException": LockLost,
    "TxnAbortedException": LockLost,
}


def label(text: str) -> str:
    """The metastore pastes the names of users and hosts into SQL, unescaped."""
    return re.sub(r"[^\w.@-]", "_", text, flags=re.ASCII)[:64]


def user() -> str:
    with suppress(KeyError, OSError):
        return label(os.environ.get("HADOOP_USER_NAME") or getpass.getuser())
    return "tailrace"


def _refusal(error: TException) -> Refusal:
    kind = type(error).__name__
    # The message may go on with a stack trace.
    message = (getattr(error, "message", None) or kind).partition("\n")[0][:500]
    return _REFUSALS.get(kind, Refusal)(message)


class Connection:
    def __init__(self, address: tuple[str, int], timeout: float) -> None:
        self.name = "{}:{}".format(*address)
        self.used = time.monotonic()
        self._socket = socket.create_connection(address, min(timeout, CONNECT_SECONDS))
        self._socket.settimeout(timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Room for a whole request, and no delivery of its rest after we have given up on it.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):
            self._socket.setsockopt(socket.IPPROTO_TCP, option, DELIVERY_SECONDS * 1000)
        stream = self._socket.makefile("rb")
        self._replies = TBinaryProtocol(
            TFileObjectTransport(stream), strictRead=True, string_length_limit=MAX_TEXT_BYTES
        )
        self.close = weakref.finalize(self, _close, stream, self._socket)
        *_, version = self.pipeline(
            ("set_ugi", user(), []),
            # For this session only. Hive would refuse a new field in a struct, for one.
            ("setMetaConf", TYPE_CHECK, "false"),
            ("getVersion",),
        )
        if isinstance(version, Disconnected):
            raise version
        #: Whether it is known to check `expected_parameter_value`. Hive 2 and 3 all say 3.0.
        self.compares = bool(re.match(r"[4-9]\.(?!.*(alpha|beta))", str(version)))

    def call(self, method: str, *arguments: object) -> Any:
        (reply,) = self.pipeline((method, *arguments))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def pipeline(self, *calls: Call) -> list[Any]:
        """Send all in one write. The metastore runs them in order, and each gives a result or
        an exception, which is returned."""
        buffer = TMemoryBuffer()
        requests = TBinaryProtocol(buffer)
        for method, *arguments in calls:
            requests.writeMessageBegin(method, TMessageType.CALL, 0)
            _message(f"{method}_args")(*arguments).write(requests)
        replies = []
        try:
            self._socket.sendall(buffer.getvalue())
            for method, *_ in calls:
                replies.append(self._receive(method))
        except (OSError, EOFError, TException, ValueError) as error:
            with suppress(OSError):
                self._socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            self.close()
            cause = "it hung up" if isinstance(error, EOFError) else error
            if isinstance(error, TProtocolException):
                cause = "its reply is not Thrift"
            replies += [Disconnected(f"no answer from {self.name}: {cause}")] * len(calls)
        self.used = time.monotonic()
        return replies[: len(calls)]

    def _receive(self, method: str) -> Any:
        failed = self._replies.readMessageBegin()[1] == TMessageType.EXCEPTION
        kind = TApplicationException if failed else _message(f"{method}_result")
        reply = kind()
        reply.read(self._replies)
        if not failed:
            reply = next((value for value in vars(reply).values() if value is not None), None)
        return _refusal(reply) if isinstance(reply, TException) else reply

    def is_fresh(self) -> bool:
        """An idle connection has nothing to read, unless the metastore has closed it."""
        if not self.close.alive or time.monotonic() - self.used > IDLE_SECONDS:
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return not selector.select(0)


def _message(name: str) -> Any:
    return getattr(FacebookService, name, None) or getattr(ThriftHiveMetastore, name)


def _close(*resources: Any) -> None:
    for resource in resources:
        resource.close()


class Client:
    """Stays with one metastore until that fails. Threads may share it."""

    def __init__(self, addresses: Sequence[tuple[str, int]], timeout: float) -> None:
        self._addresses = deque(addresses)
        self._timeout = timeout
        self._idle: deque[Connection] = deque()
        #: False once the metastore has shown that its database cannot do its compare-and-swap.
        self.may_compare = True

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        connection = self._reuse() or self._connect()
        connection.compares &= self.may_compare
        try:
            yield connection
        finally:
            if connection.close.alive:
                self._idle.append(connection)
            else:
                self._idle.clear()
                self._addresses.rotate(-1)

    def call(self, method: str, *arguments: object) -> Any:
        with self.connection() as connection:
            return connection.call(method, *arguments)

    def ask(self, method: str, *arguments: object) -> Any:
        """A call that is safe to repeat, which it is if its reply is lost."""
        with self.connection() as connection, suppress(Disconnected):
            return connection.call(method, *arguments)
        return self.call(method, *arguments)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _reuse(self) -> Connection | None:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_fresh():
                connection.close()
            return connection
        return None

    def _connect(self) -> Connection:
        causes = []
        for host, port in self._addresses.copy():
            try:
                return Connection((host, port), self._timeout)
            except Disconnected as error:
                causes.append(f"{error} (one that needs Kerberos or TLS is not supported)")
            except (OSError, UnicodeError) as error:
                causes.append(f"{host}:{port}: {error}")
            self._addresses.rotate(-1)
        raise Disconnected(f"no Hive Metastore can be reached: {'; '.join(causes)}")
