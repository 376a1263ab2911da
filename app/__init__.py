"""What people touch: the Faust app, the HTTP API and the command line."""

import os
from typing import Any

from tailrace.app.allocator import return_memory_promptly


def __getattr__(name: str) -> Any:
    """Build `app` when Faust asks for it, so that the command line starts without Faust."""
    if name != "app":
        raise AttributeError(name)
    return_memory_promptly()
    from tailrace.app.json_logs import begin_json_if_chosen

    begin_json_if_chosen(os.environ)
    from tailrace.app.worker import app_from_environment

    return app_from_environment()
