"""A stand-in for AWS Glue: moto, with the check of a table's version that it lacks."""

import os
import sys
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox.downloads import import_extra
from tailrace.testing.sandbox.server import HOST, Server

_LAUNCHER = f"""
import sys
from moto.core.exceptions import JsonRESTError
from moto.glue.responses import GlueResponse
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

unchecked = GlueResponse.update_table

def update_table(self):
    database, name = self._get_param("DatabaseName"), self._get_param("TableInput")["Name"]
    version = self.glue_backend.get_table(database, name).as_dict()["VersionId"]
    if self._get_param("VersionId") not in (None, version):
        raise JsonRESTError("ConcurrentModificationException", "The table has a newer version.")
    return unchecked(self)

GlueResponse.update_table = update_table
# It has one thread, so the check and the update are one step.
make_server("{HOST}", int(sys.argv[1]), create_backend_app("glue")).serve_forever()
"""


class FakeGlue(Server):
    """It takes any credentials, and forgets its tables when it stops."""

    def __init__(self) -> None:
        super().__init__()
        self.endpoint = f"http://{HOST}:{self.port}"

    def _prepare(self) -> list[str | Path]:
        import_extra("flask")
        return [sys.executable, "-c", _LAUNCHER, str(self.port)]

    def _process_options(self) -> dict[str, Any]:
        return {"env": {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}

    def _is_ready(self) -> bool:
        return bool(self._http("GET", "/ready")[0])
