"""An S3-compatible store."""

import os
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.server import HOST, Server


class Minio(Server):
    region = "us-east-1"
    # A worker masks this wherever it occurs, so it must not be a word of its messages.
    access_key = "SANDBOXACCESSKEY"

    def __init__(self) -> None:
        super().__init__()
        self.endpoint = f"http://{HOST}:{self.port}"
        self.secret_key = secrets.token_hex(16)

    def client(self) -> Any:
        """A botocore S3 client for this store."""
        return botocore.session.Session().create_client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=Config(proxies={}, s3={"addressing_style": "path"}),
        )

    def create_bucket(self, name: str) -> None:
        self._own_client.create_bucket(Bucket=name)

    @cached_property
    def _own_client(self) -> Any:
        return self.client()

    def _prepare(self) -> list[str | Path]:
        return [
            conda.installed("minio-server", "2025.01.20") / "bin" / "minio",
            *("server", self.folder / "data"),
            *("--address", f"{HOST}:{self.port}"),
            *("--certs-dir", self.folder / "certs"),
        ]

    def _process_options(self) -> dict[str, Any]:
        return {
            "env": {
                "PATH": os.defpath,
                "HOME": str(self.folder),
                "MINIO_ROOT_USER": self.access_key,
                "MINIO_ROOT_PASSWORD": self.secret_key,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
            }
        }

    def _is_ready(self) -> bool:
        return self._http("GET", "/minio/health/cluster")[0] == 200
