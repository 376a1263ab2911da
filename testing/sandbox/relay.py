"""A TCP relay on loopback, which can delay, swallow and cut what passes."""

import contextlib
import socket
import time
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Self

from tailrace.testing.sandbox.server import HOST, free_port

_CHUNK_BYTES = 1 << 20


class Relay:
    """Inside a `with` block its port leads to `far_port`, after `delay` seconds each way.

    It takes whatever is sent at once, so it sets no window and no bandwidth.
    """

    def __init__(self, far_port: int, port: int | None = None, delay: float = 0) -> None:
        self.far_port = far_port
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._delay = delay
        self._is_cut = self._swallows_answers = False
        self._clients: set[socket.socket] = set()
        self._lock = Lock()

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, self.port), backlog=1024)
        Thread(target=self.serve, args=(self._listener,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def swallow_answers(self) -> None:
        """Requests still take effect. A stream with a hole is of no use, so `cut` must follow."""
        self._swallows_answers = True

    def cut(self) -> None:
        """Hang up on every client, and on each new one until `mend`."""
        with self._lock:
            self._is_cut = True
            for client in self._clients:
                _hang_up(client)

    def mend(self) -> None:
        self._is_cut = self._swallows_answers = False

    def serve(self, listener: socket.socket) -> None:
        """Until the listener is shut down."""
        with contextlib.suppress(OSError):
            while True:
                Thread(target=self._connect, args=(listener.accept()[0],), daemon=True).start()

    def _connect(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError):
            with self._lock:
                if self._is_cut:
                    return
                self._clients.add(near)
            try:
                with socket.create_connection((HOST, self.far_port)) as far:
                    answers = Thread(target=self._carry, args=(far, near, True), daemon=True)
                    answers.start()
                    self._carry(near, far, False)
                    answers.join()
            finally:
                with self._lock:
                    self._clients.remove(near)

    def _carry(self, sender: socket.socket, receiver: socket.socket, is_answer: bool) -> None:
        under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def take() -> None:
            with contextlib.suppress(OSError):
                while chunk := sender.recv(_CHUNK_BYTES):
                    if not (is_answer and self._swallows_answers):
                        under_way.put((time.monotonic() + self._delay, chunk))
            under_way.put((time.monotonic() + self._delay, b""))

        taker = Thread(target=take, daemon=True)
        taker.start()
        with contextlib.suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                due, chunk = under_way.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                if not chunk:
                    break
                receiver.sendall(chunk)
        _hang_up(sender)
        _hang_up(receiver)
        taker.join()


def _hang_up(end: socket.socket) -> None:
    """Unlike `close`, this wakes the threads that wait on it."""
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
