"""`python relay.py HOST PORT FAR_PORT SECONDS`: a relay with a delay, in a process of its own."""

import socket
import sys

from tailrace.testing.sandbox.relay import Relay

if __name__ == "__main__":
    host, port, far_port, delay = sys.argv[1:]
    Relay(int(far_port), int(port), float(delay)).serve(socket.create_server((host, int(port))))
