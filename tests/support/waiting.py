"""Waiting for what other processes do."""

import time


def eventually(check, timeout=60, interval=0.1):
    """Repeat `check` until its assertions hold and it returns anything but False; return that."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result is not False, f"{check.__name__} was still false after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)
