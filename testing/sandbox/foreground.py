"""Kafka and MinIO for trying things by hand."""

import contextlib
import signal
import time
from collections.abc import Iterator

from tailrace.testing.sandbox.downloads import SandboxError
from tailrace.testing.sandbox.kafka import Kafka
from tailrace.testing.sandbox.minio import Minio

BUCKET = "tailrace"


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Let SIGTERM unwind `with` blocks as Ctrl-C does, so that servers remove their data."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def serve() -> None:
    """Run both servers until Ctrl-C, then remove their data."""
    with (
        contextlib.suppress(KeyboardInterrupt),
        sigterm_as_interrupt(),
        Kafka() as kafka,
        Minio() as minio,
    ):
        minio.create_bucket(BUCKET)
        print(_directions(kafka, minio), flush=True)
        while kafka.running and minio.running:
            time.sleep(0.5)
        ended = minio if kafka.running else kafka
        raise SandboxError(f"{type(ended).__name__} exited. Its log ends:\n{ended.log_tail()}")


def _directions(kafka: Kafka, minio: Minio) -> str:
    return f"""\
Kafka  {kafka.bootstrap}
MinIO  {minio.endpoint}  (bucket: {BUCKET})

Start a worker on them, in another terminal:

  export TAILRACE_BROKER={kafka.bootstrap}
  export AWS_ENDPOINT_URL={minio.endpoint} AWS_REGION={minio.region}
  export AWS_ACCESS_KEY_ID={minio.access_key} AWS_SECRET_ACCESS_KEY={minio.secret_key}
  faust -A tailrace.app worker -p 8083

Ctrl-C stops both servers and removes their data."""
