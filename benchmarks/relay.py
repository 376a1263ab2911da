"""`python relay.py HOST PORT FAR_PORT SECONDS`: a TCP relay that delays each direction.

It takes whatever is sent at once, so it sets no window and no bandwidth.
"""

import contextlib
import socket
import sys
import time
from queue import SimpleQueue
from threading import Thread

_CHUNK_BYTES = 1 << 20


def _carry(sender: socket.socket, receiver: socket.socket, delay: float) -> None:
    under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def take() -> None:
        with contextlib.suppress(OSError):
            while chunk := sender.recv(_CHUNK_BYTES):
                under_way.put((time.monotonic() + delay, chunk))
        under_way.put((time.monotonic() + delay, b""))

    receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    Thread(target=take).start()
    with contextlib.suppress(OSError):
        while True:
            due, chunk = under_way.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            if not chunk:
                break
            receiver.sendall(chunk)
        receiver.shutdown(socket.SHUT_WR)


def main(host: str, port: str, far_port: str, delay: str) -> None:
    listener = socket.create_server((host, int(port)))
    while True:
        near, _ = listener.accept()
        far = socket.create_connection((host, int(far_port)))
        for ends in ((near, far), (far, near)):
            Thread(target=_carry, args=(*ends, float(delay))).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
